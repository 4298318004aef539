"""Takes one attempt of a step from its assignment to its outcome.

This is what all kinds of step have in common: the worktree, the timeout, stopping, and turning any
error into an outcome that can be stored. The work itself is done by the module of the step's kind.
The spawner and the driver of local runs each make one `AttemptExecution` for an attempt.
"""

import asyncio
import pkgutil
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, Literal

from pydantic import ValidationError

from relay_harness import steps
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.steps.attempts.context import (
    AttemptContext,
    ExitCodeError,
    RunAgent,
    StepOutputs,
    ValidateInProcess,
    execute_step,
)
from relay_harness.steps.attempts.run_context import RunContext
from relay_harness.steps.attempts.spend import Accounting, SpendMonitor
from relay_harness.steps.attempts.transcript import AttemptTranscript
from relay_harness.steps.attempts.validators import require_validators
from relay_harness.steps.attempts.worktrees import worktree_for
from relay_host.git.worktree import EnteredWorktree
from relay_host.processes.deadline import Deadline
from relay_host.processes.guardian import Guardian
from relay_host.processes.launcher import Launcher
from relay_host.processes.step_lock import Superseded
from relay_proto.errors import NoProvider, RelayError
from relay_proto.faults import faults_of
from relay_proto.runs.failures import Failure, FailureCode, StepFailureError
from relay_proto.runs.flow import WorkStep
from relay_proto.runs.values import Assignment, AttemptEndStatus, AttemptOutcome, KeptOutput
from relay_proto.spend import UNKNOWN_SPEND, Spend

# Importing the module of a kind of step registers its function with `execute_step`.
for _module in pkgutil.iter_modules(steps.__path__):
    import_module(f"{steps.__name__}.{_module.name}")


async def _always_wanted() -> None:
    pass


class AttemptExecution:
    """One attempt of a step. Call `run` once.

    `confirm` must raise `Superseded` if another attempt may have taken this one's place. It is
    awaited just before the work starts.
    """

    def __init__(
        self,
        assignment: Assignment,
        guardian: Guardian,
        providers: ProviderRegistry,
        accounting: Accounting,
        run_agent: RunAgent | None = None,
        confirm: Callable[[], Awaitable[None]] = _always_wanted,
        validate_in_process: ValidateInProcess | None = None,
    ) -> None:
        self.assignment = assignment
        self.transcript = AttemptTranscript()
        self._guardian = guardian
        self._providers = providers
        self._run_agent = run_agent
        self._confirm = confirm
        self._validate_in_process = validate_in_process
        self._spend_monitor = SpendMonitor(assignment, accounting, self._stop_with_failure)
        self._meter = self._spend_monitor.meter
        self._stop_failure: Failure | None = None
        self._stop_status: Literal["cancelled", "lost"] | None = None
        self._deadline: Deadline | None = None
        self._timeout: float | None = None
        self._worktree: EnteredWorktree | None = None

    def stop(self, status: Literal["cancelled", "lost"]) -> None:
        """End the attempt's processes. `run` then returns `status`, unless the work was done."""
        self._stop_status = self._stop_status or status
        if self._deadline:
            self._deadline.restart(0)

    def stop_spending(self) -> None:
        """Fail the attempt as over its run's budget, unless its model has given its last reply."""
        self._spend_monitor.note_run_over_budget()

    def _stop_with_failure(self, failure: Failure) -> None:
        if self._deadline and self._deadline.expired():
            return
        self._stop_failure = self._stop_failure or failure
        if self._deadline:
            self._deadline.restart(0)

    def outcome_if_lost(self) -> AttemptOutcome:
        """Return the outcome to report should this process die now. The spawner spools it."""
        try:
            outcome = self._outcome("lost", self.transcript.recent(), cut_off=True)
            outcome.encode()  # Find out now whether it can be stored.
        except Exception as error:
            return self._fallback_outcome("lost", error)
        return outcome

    async def run(self, open_run_context: Callable[[], Awaitable[RunContext]]) -> AttemptOutcome:
        """Do the attempt, and return its outcome. An error becomes a failed outcome."""
        if self._stop_status:
            return AttemptOutcome(status=self._stop_status)
        if self._stop_failure:
            return AttemptOutcome(status="failed", error=self._stop_failure)
        try:
            outcome = await self._run(open_run_context)
            if self._worktree:
                outcome = outcome.model_copy(update={"worktree": await self._worktree.leave()})
            outcome.encode()  # An outcome that cannot be stored would never be reported.
        except Exception as error:
            return self._fallback_outcome("failed", error)
        return outcome

    async def _run(self, open_run_context: Callable[[], Awaitable[RunContext]]) -> AttemptOutcome:
        deadline = Deadline()
        try:
            async with deadline as self._deadline:
                outputs = await self._prepare_and_execute(await open_run_context(), deadline)
        except Superseded:
            return self._outcome("lost", self.transcript.kept(), cut_off=True)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # The caller cancelled this task. No provider raised the error.
            return self._outcome_of_error(error, cut_off=deadline.expired())
        finally:
            self._deadline = None
        return self._outcome("succeeded", self.transcript.kept(), **outputs._asdict())

    async def _prepare_and_execute(
        self, run_context: RunContext, deadline: Deadline
    ) -> StepOutputs:
        assignment = self.assignment
        step = run_context.flow.step(assignment.step)
        assert isinstance(step, WorkStep)
        launcher = Launcher(self._guardian, run_context.folder, assignment.step, assignment.attempt)
        values = await run_context.values(assignment)
        self._timeout = step.timeout
        begin = partial(self._begin, deadline)
        wanted = worktree_for(step, assignment, values)
        if wanted or assignment.options.worktree:
            # Making the worktree gets the step's whole timeout, and so does the work afterwards.
            await begin()
            self._worktree = await run_context.worktrees.enter(assignment, wanted, launcher)
            self._restart_deadline(deadline, None)
        attempt = AttemptContext(
            assignment=assignment,
            run_context=run_context,
            values=values,
            launcher=launcher,
            transcript=self.transcript,
            begin=begin,
            providers=self._providers,
            spend_monitor=self._spend_monitor,
            worktree=self._worktree,
            run_agent=self._run_agent,
            validate_in_process=self._validate_in_process,
        )
        await require_validators(step, attempt)
        return await execute_step(step, attempt)

    async def _begin(self, deadline: Deadline) -> None:
        """Confirm the attempt, and only then start its timeout, so that an outage uses none."""
        await self._confirm()
        self._restart_deadline(deadline, self._timeout)

    def _restart_deadline(self, deadline: Deadline, seconds: float | None) -> None:
        """Allow `seconds` from now, unless the attempt is being stopped through its deadline."""
        if not (self._stop_status or self._stop_failure):
            deadline.restart(seconds or None)

    def _outcome_of_error(self, error: BaseException, cut_off: bool) -> AttemptOutcome:
        """Build the outcome of work that raised. `cut_off` means that the deadline ended it."""
        if cut_off and self._stop_status:
            return self._outcome(self._stop_status, self.transcript.kept(), cut_off=True)
        if cut_off and self._stop_failure:
            failure = self._stop_failure
        elif cut_off:
            message = f"It ran past its timeout of {self._timeout:g} s, and was ended."
            failure = Failure(code=FailureCode.TIMEOUT, message=message)
        else:
            failure = self._failure_from(error)
        masked = self.transcript.mask(failure.message.encode()).decode(errors="replace")
        return self._outcome(
            "failed",
            self.transcript.kept(),
            cut_off,
            error=failure.model_copy(update={"message": masked}),
            exit_code=error.exit_code if isinstance(error, ExitCodeError) else None,
        )

    def _failure_from(self, error: BaseException) -> Failure:
        """Describe an error. For an unexpected one, add the traceback to the transcript."""
        match error:
            case StepFailureError():
                return error.failure
            case NoProvider():
                return Failure(code=FailureCode.NO_PROVIDER, message=str(error))
            case RelayError() | OSError():
                return Failure(code=FailureCode.STEP_FAILED, message=str(error))
        self.transcript.write("".join(traceback.format_exception(error)).encode(errors="replace"))
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = (
            f"It raised {type(error).__name__}: {error} ({frame.filename}, line {frame.lineno}). "
            "The step's output has the traceback."
        )
        return Failure(code=FailureCode.STEP_FAILED, message=message)

    def _outcome(
        self,
        status: AttemptEndStatus,
        output: KeptOutput | None,
        cut_off: bool = False,
        **fields: Any,
    ) -> AttemptOutcome:
        spend = self._spend_monitor.spend
        if cut_off and self._meter.invoked and not spend:
            spend = (UNKNOWN_SPEND,)
        return AttemptOutcome(
            status=status,
            output=output,
            spend=spend,
            session_id=self._meter.session_id,
            worktree=self._worktree.made if self._worktree else None,
            **fields,
        )

    def _fallback_outcome(self, status: AttemptEndStatus, error: Exception) -> AttemptOutcome:
        """Build an outcome without the provider's values, which have spoilt the real one.

        The spend is kept if it is valid.
        """
        spend: tuple[Spend, ...] = (UNKNOWN_SPEND,) if self._meter.invoked else ()
        with suppress(Exception):
            spend = AttemptOutcome(status=status, spend=self._spend_monitor.spend).spend or spend
        faults = faults_of(error) if isinstance(error, ValidationError) else [error]
        cause = self.transcript.mask(" ".join(map(str, faults)).encode(errors="replace"))
        message = (
            f"Its outcome cannot be built. Mend its provider. {cause.decode(errors='replace')}"
        )
        failed = status == "failed"
        return AttemptOutcome(
            status=status,
            error=Failure(code=FailureCode.STEP_FAILED, message=message) if failed else None,
            output=self.transcript.kept() if failed else self.transcript.recent(),
            spend=spend,
            worktree=self._worktree.made if self._worktree else None,
        )
