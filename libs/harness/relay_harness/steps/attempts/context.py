"""What the executors of both kinds of step are given, and what they share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from relay_domain.runs.replies import asks_for_text
from relay_flows.references import text_of
from relay_harness.steps.attempts.run_context import Workbench
from relay_harness.steps.attempts.secrets import secrets_in
from relay_harness.steps.attempts.transcript import Transcript
from relay_harness.steps.attempts.worktrees import Entered
from relay_host.processes.launcher import Launcher
from relay_proto.content import Content
from relay_proto.limits import limits
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import WorkStep
from relay_proto.runs.validators import RunValidators, Validated
from relay_proto.runs.values import DEPTH_VARIABLE, Assignment

ValidateInProcess = Callable[[RunValidators], Awaitable[Validated]]
"""Takes the place of a child process, for a run in the caller's own process."""


class Products(NamedTuple):
    handoff: Content | None = None
    artifact: Content | None = None
    exit_code: int | None = None


@dataclass(frozen=True)
class Job:
    assignment: Assignment
    bench: Workbench
    values: dict[str, Any]
    launcher: Launcher
    transcript: Transcript
    begin: Callable[[], Awaitable[None]]
    """Awaited last before the work starts: during any earlier wait it may have been replaced."""
    worktree: Entered | None = None
    validate_in_process: ValidateInProcess | None = None

    def cwd(self, step: WorkStep) -> Path:
        folder = self.worktree.cwd if self.worktree else self.bench.cwd
        return folder / step.cwd if step.cwd else folder

    def step_env(self, step: WorkStep) -> dict[str, str]:
        """The step's own variables. What is not a string arrives as JSON."""
        found = {
            name: text_of(f"env.{name}", given, self.values) for name, given in step.env.items()
        }
        env = {name: text for name, text in found.items() if text is not None}
        self.transcript.hide(self.bench.secrets + secrets_in(env))
        return env | {DEPTH_VARIABLE: str(self.assignment.depth + 1)}


def products(step: WorkStep, raw: bytes, json_text: str | None) -> Products:
    """With a schema, the artifact is the JSON that passed it. Any other text stays as it came."""
    handoff = artifact = None
    if step.output.handoff and json_text is not None:
        handoff = Content.of(within_limit("handoff", json_text.encode()))
    if step.output.artifact:
        schema = step.output.json_schema
        data = raw
        if schema is not None and json_text and not asks_for_text(schema):
            data = json_text.encode()
        artifact = Content.blob_of(within_limit("artifact", data))
    return Products(handoff, artifact)


def wants_json(step: WorkStep) -> bool:
    return bool(step.output.handoff) or step.output.json_schema is not None


def within_limit(kind: str, data: bytes) -> bytes:
    check_size(kind, len(data))
    return data


def check_size(kind: str, size: int) -> None:
    if size > getattr(limits(), f"{kind}_bytes"):
        raise StepFailureError(
            f"Its {kind} is over {limits().cite(f'{kind}_bytes')}. "
            "Write the data to a file, and pass on its path.",
            FailureCode.LIMIT_EXCEEDED,
        )
