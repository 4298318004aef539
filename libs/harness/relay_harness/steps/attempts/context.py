"""The contract between an attempt and the module that does the work of its kind of step.

Such a module registers a function with `execute_step`. The function is given the step and an
`AttemptContext`, and returns `StepOutputs` or raises `StepFailureError`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path
from typing import Any, NamedTuple

from relay_flows.references import resolve_text
from relay_harness.providers.base import Meter
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.steps.attempts.run_context import RunContext
from relay_harness.steps.attempts.secrets import secrets_in
from relay_harness.steps.attempts.spend import SpendMonitor
from relay_harness.steps.attempts.transcript import AttemptTranscript
from relay_host.git.repository import without_git_redirects
from relay_host.git.worktree import EnteredWorktree
from relay_host.processes.launcher import Launcher
from relay_proto.content import Content
from relay_proto.runs.commands import RunValidators, ValidationResult
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import AgentStep, WorkStep
from relay_proto.runs.values import DEPTH_VARIABLE, Assignment


class StepOutputs(NamedTuple):
    """What a successful attempt has produced. `outputs.build_outputs` makes one."""

    handoff: Content | None = None
    artifact: Content | None = None
    exit_code: int | None = None


class ExitCodeError(StepFailureError):
    """A step's command has exited with a code that the step does not route."""

    def __init__(self, code: int, cause: str | None, last_lines: str) -> None:
        message = f"It exited with code {code}."
        if cause:
            message += f" {cause}"
        if last_lines:
            message += f" Its output ended:\n{last_lines}"
        super().__init__(message, reason="exit-code")
        self.exit_code = code


RunAgent = Callable[[AgentStep, "AttemptContext", Meter], Awaitable[StepOutputs]]
"""Spawns the agent of an `agent` step, and waits for its result."""
ValidateInProcess = Callable[[RunValidators], Awaitable[ValidationResult]]
"""Runs a flow's validators with no child process, for a run in the caller's own process."""


@dataclass(frozen=True)
class AttemptContext:
    """Everything that the work of one attempt needs, apart from the step itself."""

    assignment: Assignment
    run_context: RunContext
    values: dict[str, Any]
    """What the step's references and templates can read: the input, the item and handoffs."""
    launcher: Launcher
    """Starts processes that end with the attempt."""
    transcript: AttemptTranscript
    """Takes what the step prints."""
    begin: Callable[[], Awaitable[None]]
    """Checks that the attempt is still wanted, and starts the step's timeout.

    Await it last before the work starts, because another attempt may have replaced this one during
    any earlier wait.
    """
    providers: ProviderRegistry
    spend_monitor: SpendMonitor
    """A step that costs money does its work inside `spend_monitor.watching()`."""
    worktree: EnteredWorktree | None = None
    run_agent: RunAgent | None = None
    """None for a run in the caller's own process, which cannot host agents."""
    validate_in_process: ValidateInProcess | None = None

    def cwd(self, step: WorkStep) -> Path:
        """Return the step's working directory, which is inside its worktree if it has one."""
        folder = self.worktree.cwd if self.worktree else self.run_context.cwd
        return folder / step.cwd if step.cwd else folder

    def inherited_env(self) -> dict[str, str]:
        """Return the run's environment, without the variables that lead git out of a worktree."""
        env = self.run_context.env
        return without_git_redirects(env) if self.worktree else env

    def step_env(self, step: WorkStep) -> dict[str, str]:
        """Return the step's own variables, and mask their secrets and the run's from now on.

        A reference to a value that is not a string is given as JSON.
        """
        resolved = {
            name: resolve_text(f"env.{name}", given, self.values)
            for name, given in step.env.items()
        }
        env = {name: text for name, text in resolved.items() if text is not None}
        self.transcript.hide(self.run_context.secrets + secrets_in(env))
        return env | {DEPTH_VARIABLE: str(self.assignment.depth + 1)}


@singledispatch
async def execute_step(step: WorkStep, attempt: AttemptContext) -> StepOutputs:
    """Do a step's work, with the function that is registered for the step's model."""
    raise StepFailureError(
        f"No module in relay_harness.steps runs {step.kind!r} steps. "
        f"Add one, with a function for {type(step).__name__} under `@execute_step.register`."
    )
