"""Each pinned CLI, in both runtimes, tells of its usage limit and of a turn's spend so far."""

import time

import pytest

from relay_proto.spend import SpendTotal
from tests.support.agent_clis import AGENT_PROGRAMS
from tests.support.limits import claude_limit_headers, limit_rule
from tests.support.stories import turn

pytestmark = pytest.mark.timeout(400)

WAIT_SECONDS = 7200


def subscribe(stage):
    for env in (stage.env, stage.options["env"]):
        del env["ANTHROPIC_API_KEY"]
    stage.env["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy"


def assert_resets_in_time(report, began):
    """A CLI may show only the minute."""
    assert began - 1 <= report.limit.resets_at.timestamp() - WAIT_SECONDS <= time.time() + 61


@pytest.mark.parametrize("name", AGENT_PROGRAMS)
async def test_a_limit_has_its_reset_time_and_a_turn_its_spend_so_far(stage_for, name):
    stage = stage_for(name)
    if name == "claude":
        subscribe(stage)
    async with stage.life(permission_mode="read-only") as agent:
        began = time.time()
        stage.model.set_rules([limit_rule(name, "LIMIT", WAIT_SECONDS)])
        assert_resets_in_time(await turn(agent, "LIMIT"), began)
        stage.model.set_rules([])
        assert (await turn(agent, "Again")).limit is None

        stalls = {"contains": "", "delay": 300}
        stage.model.set_rules([stage.support.command_rule("WORK", "true"), stalls])
        if name in ("gemini", "opencode"):  # Read-only, they are offered no shell.
            tool, key = ("read_file", "file_path") if name == "gemini" else ("read", "filePath")
            reads = {"tool": tool, "arguments": {key: str(stage.project / "note.txt")}}
            stage.model.set_rules([{"contains": "WORK", **reads}, stalls])
        assert await agent.send("WORK") == "confirmed"
        await agent.until(
            lambda: SpendTotal.of(agent.session.spent_in_turn()).usage.input_tokens == 100
        )


@pytest.mark.parametrize("is_allowed", [False, True])
async def test_claudes_extra_usage_is_a_limit_unless_it_is_allowed(stage_for, is_allowed):
    subscribe(stage := stage_for("claude"))
    async with stage.life(allow_overage=is_allowed, permission_mode="read-only") as agent:
        began = time.time()
        headers = claude_limit_headers(WAIT_SECONDS, **{"overage-status": "allowed"})
        goes_on = stage.support.command_rule("WORK", "true") | {"headers": headers}
        stage.model.set_rules([goes_on, {"delay": 0 if is_allowed else 300, "headers": headers}])
        report = await turn(agent, "WORK")
    if is_allowed:
        assert (report.status, report.limit) == ("completed", None)
    else:
        assert report.status == "interrupted"
        assert_resets_in_time(report, began)
