"""The commands about runs and pushed flows, and the answers that only services read.

Most go to the orchestrator. Those at the end go to spawners.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Generic

from pydantic import ConfigDict, PositiveInt

from relay_proto import subjects
from relay_proto.content import Content
from relay_proto.faults import Fault
from relay_proto.fields import Dollars
from relay_proto.model import Model, Slug
from relay_proto.runs.events import FlowPushed
from relay_proto.runs.values import (
    Assignment,
    AttemptOutcome,
    AttemptRef,
    Claimant,
    Depth,
    EnvSource,
    Fork,
    KeptOutput,
    RunOptions,
    StepFileUsage,
    ValidatorsRef,
)
from relay_proto.runs.views import ForkPlan, RunReceipt, StoredRun
from relay_proto.spend import Spend
from relay_proto.streams import AnswerT, Command, Done

VALIDATOR_SECONDS = 60
"""How long importing a flow and validating one value may take."""


def _subject(name: str) -> str:
    return subjects.command("orchestrator", name)


class RunCommand(Command[AnswerT], Generic[AnswerT]):
    """A command about one run."""

    run_id: Slug


# From callers to the orchestrator


class StartRun(RunCommand[RunReceipt]):
    """Start a run of a compiled flow. A fork starts this way too."""

    subject = _subject("start_run")
    flow: Content
    bundle: Content | None = None
    input: Content
    input_validated: bool = False
    """The caller has put the input through the flow's Pydantic type, so no spawner needs to."""
    options: RunOptions
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    depth: Depth = 0
    traceparent: str
    fork: Fork | None = None
    pushed_as: str | None = None
    triggers: tuple[str, ...] = ()

    def attachments(self) -> Sequence[Content]:
        if self.fork:
            return self.flow, self.input, self.fork.keepsake
        return self.flow, self.input


class CancelRun(RunCommand[RunReceipt]):
    """Stop a run, and its running attempts."""

    subject = _subject("cancel_run")
    reason: str | None = None
    """Why, if it is Relay that cancels the run."""


class ResumeRun(RunCommand[RunReceipt]):
    """Go on with a run that has stopped, with a new environment and perhaps a new budget."""

    subject = _subject("resume_run")
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    depth: Depth = 0
    max_budget_usd: Dollars | None = None


class AnswerStep(RunCommand[RunReceipt]):
    """Answer the questions of an `ask` step."""

    subject = _subject("answer_step")
    step: str | None = None
    """The step. It may be left out while only one step asks."""
    answers: Content


class GetRun(RunCommand[StoredRun]):
    """Get a run's details."""

    subject = _subject("get_run")
    at: PositiveInt | None = None
    """Gives the run as it was after this many events."""


class PlanFork(RunCommand[ForkPlan]):
    """Work out which results a fork from `step` can keep. This changes nothing."""

    subject = _subject("plan_fork")
    step: str
    flow: Content | None = None
    """The edited flow, with its `bundle`."""
    bundle: Content | None = None
    input: Content | None = None
    input_validated: bool = False
    """The caller has put the input through the flow's Pydantic type, so no spawner needs to."""
    env_source: EnvSource = "spawner"
    """The environment for the validators of the input."""
    files: dict[str, StepFileUsage] = {}
    """The files that each step uses, by its path. The sender compares the two bundles for this."""
    provider: Slug | None = None
    max_budget_usd: Dollars | None = None

    def start(
        self,
        plan: ForkPlan,
        run_id: str,
        env_source: EnvSource,
        traceparent: str,
        depth: int = 0,
        env_names: tuple[str, ...] = (),
    ) -> StartRun:
        """Build the command that starts the planned fork.

        The kept steps become a new blob, which the caller must store.
        """
        kept_steps = Content.blob_of(plan.keepsake.encode())
        return StartRun(
            run_id=run_id,
            flow=plan.flow,
            bundle=plan.bundle,
            input=plan.input,
            input_validated=True,
            options=plan.options,
            env_source=env_source,
            env_names=env_names,
            depth=depth,
            traceparent=traceparent,
            fork=Fork(
                parent=self.run_id, step=self.step, lineage=plan.lineage, keepsake=kept_steps
            ),
        )


class OutputLocation(Model):
    """Where an attempt's output is: on its spawner while it runs, and then in its report."""

    node: str | None = None
    kept: KeptOutput | None = None


class FindOutput(RunCommand[OutputLocation], AttemptRef):
    """Ask where an attempt's output is."""

    subject = _subject("find_output")


class PushFlow(Command[FlowPushed]):
    """Keep a flow under a name."""

    subject = subjects.command("orchestrator", "push_flow")
    name: str | None = None
    flow: Content
    bundle: Content | None = None
    options: RunOptions


class RemoveFlow(Command[Done]):
    """Remove a pushed flow."""

    subject = subjects.command("orchestrator", "remove_flow")
    name: str


# From spawners to the orchestrator


class ClaimResult(Model):
    """The attempt that the spawner is now to run, if it got one."""

    assignment: Assignment | None = None


class ClaimAttempt(RunCommand[ClaimResult], AttemptRef):
    """Claim an offered attempt. Only one spawner's claim wins."""

    subject = _subject("claim_attempt")
    claimant: Claimant


class ReportAttempt(RunCommand[ClaimResult], AttemptRef):
    """Report how an attempt has ended."""

    subject = _subject("report_attempt")
    outcome: AttemptOutcome
    next_for: Claimant | None = None
    """Claims a step that is due in the same commit, which spares it the queue."""

    def contents(self) -> Sequence[Content | None]:
        return self.outcome.contents()


class ReportProgress(RunCommand[Done], AttemptRef):
    """Report what a running attempt has spent in all so far, and the conversation that it is in."""

    subject = _subject("report_progress")
    spend: tuple[Spend, ...] = ()
    session_id: str | None = None


class AttemptConfirmation(Model):
    """Whether the run still wants the attempt."""

    wanted: bool


class ConfirmAttempt(RunCommand[AttemptConfirmation], AttemptRef):
    """Ask whether this attempt's success could still count."""

    subject = _subject("confirm_attempt")


class HandoffList(Model):
    """Handoffs with their names, in the order in which they were written."""

    written: list[tuple[str, Content]]
    """A later handoff of a name replaces an earlier one."""


class ListHandoffs(RunCommand[HandoffList]):
    """List the handoffs that a step can see. The first `after` may be left out."""

    subject = _subject("list_handoffs")
    step: str
    after: int


# Within the orchestrator, so they have no subject


class LoseAttempts(RunCommand[Done]):
    """Give up the attempts that ran under leases which have ended."""

    holders: frozenset[str]


class EventOfferResult(Model):
    """Whether a step took the offered event."""

    taken: bool
    unheard: tuple[str, ...]
    """Those of the steps that a later event could still end."""


class OfferEvent(RunCommand[EventOfferResult]):
    """Offer an event to a run's `wait` steps. The first step that the event matches takes it."""

    steps: tuple[str, ...]
    key: str
    received_at: datetime
    event: Content
    """The whole CloudEvent."""


class CloseWaits(RunCommand[Done]):
    """Time out the `wait` steps whose deadline has passed.

    A wake-up alone times no such step out, since its event may still be on its way.
    """

    as_of: datetime
    """Every event that was stored by then has been offered."""


# To spawners


class AttemptOffer(AttemptRef):
    """An attempt that may be claimed, as it is offered on the work queue."""

    workspace: Slug
    traceparent: str
    depth: Depth = 0


class StopAttempt(Command[Done], AttemptRef):
    """Stop a running attempt."""

    subject = subjects.node("{node}", "stop")
    over_budget: bool = False
    """The run has overspent its budget. Otherwise it has been cancelled."""


class OutputChunk(Model):
    """A piece of a running attempt's output."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes
    next_offset: int


class ReadOutput(Command[OutputChunk], AttemptRef):
    """Read a running attempt's output, from an offset."""

    subject = subjects.node("{node}", "output")
    offset: int


class ValidationResult(Model):
    """What a flow's validators made of a value."""

    faults: tuple[Fault, ...] = ()
    """Why the value is refused."""
    input: str | None = None
    """For the flow's input: the JSON that the type makes of the value."""
    problem: str | None = None
    """Why the validators reached no verdict."""


class RunValidators(Command[ValidationResult]):
    """Run a flow's validators on a value, on any spawner of the pool.

    They get the origin's sealed environment, or else the run's.
    """

    subject = subjects.command("spawner", "validate.{node}")
    timeout_seconds = VALIDATOR_SECONDS + 10
    validators: ValidatorsRef
    value: str | None = None
    """The value, as JSON. With none, the spawner only checks that the type can be imported."""
