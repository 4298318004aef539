"""One attempt, from its assignment to its outcome."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, assert_never

from pydantic import ValidationError

from relay_harness.providers.base import Meter
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.steps.attempts.context import AttemptContext, ValidateInProcess
from relay_harness.steps.attempts.outputs import StepOutputs
from relay_harness.steps.attempts.run_context import RunContext
from relay_harness.steps.attempts.spend import Accounting, SpendMonitor
from relay_harness.steps.attempts.transcript import AttemptTranscript
from relay_harness.steps.attempts.validators import require_validators
from relay_harness.steps.attempts.worktrees import checkout_for
from relay_harness.steps.command import BadExit, run_command
from relay_harness.steps.prompt import run_prompt
from relay_host.git.worktree import EnteredWorktree
from relay_host.processes.deadline import Deadline
from relay_host.processes.guardian import Guardian
from relay_host.processes.launcher import Launcher, Superseded
from relay_proto.errors import NoProvider, RelayError
from relay_proto.faults import faults_of
from relay_proto.runs.failures import Failure, FailureCode, StepFailureError
from relay_proto.runs.flow import AgentStep, CommandStep, PromptStep, WorkStep
from relay_proto.runs.values import Assignment, AttemptEndStatus, AttemptOutcome, KeptOutput
from relay_proto.spend import UNKNOWN_SPEND, Spend

RunAgent = Callable[[AgentStep, AttemptContext, Meter], Awaitable[StepOutputs]]


async def _no_agents(step: AgentStep, job: AttemptContext, meter: Meter) -> StepOutputs:
    raise NoProvider("An `agent` step needs the services. Leave out `providers` and `run_dir`.")


async def _always_wanted() -> None:
    pass


class AttemptExecution:
    """`confirm` raises `Superseded` if another attempt may have taken this one's place."""

    def __init__(
        self,
        assignment: Assignment,
        guardian: Guardian,
        providers: ProviderRegistry,
        accounting: Accounting,
        run_agent: RunAgent = _no_agents,
        confirm: Callable[[], Awaitable[None]] = _always_wanted,
        validate_in_process: ValidateInProcess | None = None,
    ) -> None:
        self.assignment = assignment
        self.transcript = AttemptTranscript()
        self._guardian, self._providers, self._run_agent = guardian, providers, run_agent
        self._confirm = confirm
        self._validate_in_process = validate_in_process
        self._metering = SpendMonitor(assignment, accounting, self._fail)
        self._meter = self._metering.meter
        self._stopped_for: Failure | None = None
        self._stopped_as: Literal["cancelled", "lost"] | None = None
        self._deadline: Deadline | None = None
        self._timeout: float | None = None
        self._worktree: EnteredWorktree | None = None

    def stop(self, status: Literal["cancelled", "lost"]) -> None:
        """End its processes. `run` then returns `status`, unless the work was done already."""
        self._stopped_as = self._stopped_as or status
        if self._deadline:
            self._deadline.restart(0)

    def stop_spending(self) -> None:
        """Fail it because its run is over budget, unless its model has given its last reply."""
        self._metering.run_is_over_budget()

    def _fail(self, failure: Failure) -> None:
        if self._deadline and self._deadline.expired():
            return
        self._stopped_for = self._stopped_for or failure
        if self._deadline:
            self._deadline.restart(0)

    def outcome_if_lost(self) -> AttemptOutcome:
        """What to report should this process die now."""
        try:
            outcome = self._outcome("lost", self.transcript.recent(), cut_off=True)
            outcome.encode()
        except Exception as error:
            return self._without_the_providers_facts("lost", error)
        return outcome

    async def run(self, open_bench: Callable[[], Awaitable[RunContext]]) -> AttemptOutcome:
        if self._stopped_as:
            return AttemptOutcome(status=self._stopped_as)
        if self._stopped_for:
            return AttemptOutcome(status="failed", error=self._stopped_for)
        try:
            outcome = await self._run(open_bench)
            if self._worktree:
                outcome = outcome.model_copy(update={"worktree": await self._worktree.leave()})
            outcome.encode()  # One that cannot be stored would never be reported.
        except Exception as error:
            return self._without_the_providers_facts("failed", error)
        return outcome

    async def _run(self, open_bench: Callable[[], Awaitable[RunContext]]) -> AttemptOutcome:
        deadline = Deadline()
        try:
            async with deadline as self._deadline:
                made = await self._perform(await open_bench(), deadline)
        except Superseded:
            return self._outcome("lost", self.transcript.kept(), cut_off=True)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # The cancellation is the caller's, and no accident of a provider's.
            return self._failed(error, cut_off=deadline.expired())
        finally:
            self._deadline = None
        return self._outcome("succeeded", self.transcript.kept(), **made._asdict())

    async def _perform(self, bench: RunContext, deadline: Deadline) -> StepOutputs:
        assignment = self.assignment
        step = bench.flow.step(assignment.step)
        assert isinstance(step, WorkStep)
        launcher = Launcher(self._guardian, bench.folder, assignment.step, assignment.attempt)
        values = await bench.values(assignment)
        self._timeout = step.timeout
        begin = partial(self._begin, deadline)
        if (wanted := checkout_for(step, assignment, values)) or assignment.options.worktree:
            await begin()
            self._worktree = await bench.worktrees.enter(assignment, wanted, launcher)
            self._allow(deadline, None)
        job = AttemptContext(
            assignment, bench, values, launcher, self.transcript, begin, self._worktree
        )
        job = replace(job, validate_in_process=self._validate_in_process)
        await require_validators(step, job)
        match step:
            case CommandStep():
                return await run_command(step, job)
            case AgentStep():
                async with self._metering.watching():
                    await begin()
                    return await self._run_agent(step, job, self._meter)
            case PromptStep():
                provider = self._providers.get(step.provider or assignment.options.provider or "")
                async with self._metering.watching() as costs:
                    return await run_prompt(step, job, provider, self._meter, costs)
        assert_never(step)

    async def _begin(self, deadline: Deadline) -> None:
        """The clock starts only here, so that waiting out an outage times no step out."""
        await self._confirm()
        self._allow(deadline, self._timeout)

    def _allow(self, deadline: Deadline, seconds: float | None) -> None:
        if not (self._stopped_as or self._stopped_for):
            deadline.restart(seconds or None)

    def _failed(self, error: BaseException, cut_off: bool) -> AttemptOutcome:
        if cut_off and self._stopped_as:
            return self._outcome(self._stopped_as, self.transcript.kept(), cut_off=True)
        if cut_off and self._stopped_for:
            failure = self._stopped_for
        elif cut_off:
            message = f"It ran past its timeout of {self._timeout:g} s, and was ended."
            failure = Failure(code=FailureCode.TIMEOUT, message=message)
        else:
            failure = self._failure(error)
        masked = self.transcript.mask(failure.message.encode()).decode(errors="replace")
        return self._outcome(
            "failed",
            self.transcript.kept(),
            cut_off,
            error=failure.model_copy(update={"message": masked}),
            exit_code=error.exit_code if isinstance(error, BadExit) else None,
        )

    def _failure(self, error: BaseException) -> Failure:
        match error:
            case StepFailureError():
                return error.failure
            case NoProvider():
                return Failure(code=FailureCode.NO_PROVIDER, message=str(error))
            case RelayError() | OSError():
                return Failure(code=FailureCode.STEP_FAILED, message=str(error))
        self.transcript.write("".join(traceback.format_exception(error)).encode(errors="replace"))
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = (
            f"It raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno}). "
            "The step's output has the traceback."
        )
        return Failure(code=FailureCode.STEP_FAILED, message=message)

    def _outcome(
        self,
        status: AttemptEndStatus,
        output: KeptOutput | None,
        cut_off: bool = False,
        **more: Any,
    ) -> AttemptOutcome:
        spend = self._metering.spend
        if cut_off and self._meter.invoked and not spend:
            spend = (UNKNOWN_SPEND,)
        return AttemptOutcome(
            status=status,
            output=output,
            spend=spend,
            session_id=self._meter.session_id,
            worktree=self._worktree.made if self._worktree else None,
            **more,
        )

    def _without_the_providers_facts(
        self, status: AttemptEndStatus, error: Exception
    ) -> AttemptOutcome:
        """Build the outcome when a provider's own values have spoilt it. Keep a sound cost."""
        spend: tuple[Spend, ...] = (UNKNOWN_SPEND,) if self._meter.invoked else ()
        with suppress(Exception):
            spend = AttemptOutcome(status=status, spend=self._metering.spend).spend or spend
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
