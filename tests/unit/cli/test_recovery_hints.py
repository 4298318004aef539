from types import SimpleNamespace

import pytest

from relay_cli.commands.runs.results import recovery_hints
from relay_proto.runs.failures import Failure

LOGS, RESUME = "relay logs r 'm[0].a'", "relay resume r"
INPUT = "relay fork r --from 'm[0].a' --input JSON"
EDIT = "relay fork r --from 'm[0].a' --flow FLOW"


@pytest.mark.parametrize(
    ("code", "reason", "status", "attempts", "commands"),
    [
        ("STEP_FAILED", None, "failed", 1, [LOGS, RESUME, EDIT]),
        ("HANDOFF_SCHEMA", None, "failed", 2, [LOGS, RESUME, EDIT]),
        ("AUTHENTICATION", None, "failed", 1, [LOGS, RESUME]),
        ("BUDGET", "run", "pending", 0, [f"{RESUME} --max-budget-usd MORE"]),
        ("BUDGET", "step", "succeeded", 1, [LOGS, RESUME]),
        ("BUDGET", "step", "failed", 1, [LOGS, EDIT]),
        ("LIMIT_EXCEEDED", None, "failed", 0, [EDIT, INPUT]),
        ("LIMIT_EXCEEDED", None, "failed", 1, [LOGS, RESUME]),
        ("LIMIT_EXCEEDED", "map-output", "failed", 0, [RESUME]),
        ("INVALID_VALUE", None, "failed", 0, [EDIT, INPUT]),
        ("AGENTS_RESOLUTION", "frontmatter-parse-error", "failed", 1, [LOGS, RESUME, EDIT]),
    ],
)
def test_only_commands_that_can_help_are_offered(code, reason, status, attempts, commands):
    run = SimpleNamespace(
        run_id="r",
        exit_code=None,
        error=Failure(code=code, message="It broke.", step="m[0].a", reason=reason),
        steps={"m[0].a": SimpleNamespace(status=status, attempts=attempts)},
    )
    assert [line.partition(":")[2].strip() for line in recovery_hints(run)] == commands
