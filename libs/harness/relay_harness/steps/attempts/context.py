"""What the executors of both kinds of step are given, and what they share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay_flows.references import resolve_text
from relay_harness.steps.attempts.run_context import RunContext
from relay_harness.steps.attempts.secrets import secrets_in
from relay_harness.steps.attempts.transcript import AttemptTranscript
from relay_host.git.worktree import EnteredWorktree
from relay_host.processes.launcher import Launcher
from relay_proto.runs.commands import RunValidators, ValidationResult
from relay_proto.runs.flow import WorkStep
from relay_proto.runs.values import DEPTH_VARIABLE, Assignment

ValidateInProcess = Callable[[RunValidators], Awaitable[ValidationResult]]
"""Takes the place of a child process, for a run in the caller's own process."""


@dataclass(frozen=True)
class AttemptContext:
    assignment: Assignment
    run_context: RunContext
    values: dict[str, Any]
    launcher: Launcher
    transcript: AttemptTranscript
    begin: Callable[[], Awaitable[None]]
    """Awaited last before the work starts: during any earlier wait it may have been replaced."""
    worktree: EnteredWorktree | None = None
    validate_in_process: ValidateInProcess | None = None

    def cwd(self, step: WorkStep) -> Path:
        folder = self.worktree.cwd if self.worktree else self.run_context.cwd
        return folder / step.cwd if step.cwd else folder

    def step_env(self, step: WorkStep) -> dict[str, str]:
        """The step's own variables. What is not a string arrives as JSON."""
        found = {
            name: resolve_text(f"env.{name}", given, self.values)
            for name, given in step.env.items()
        }
        env = {name: text for name, text in found.items() if text is not None}
        self.transcript.hide(self.run_context.secrets + secrets_in(env))
        return env | {DEPTH_VARIABLE: str(self.assignment.depth + 1)}
