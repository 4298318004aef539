"""What can be asked of a run: of the orchestrator, and of the spawner that has an attempt."""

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


def _subject(name: str) -> str:
    return subjects.command("orchestrator", name)


class RunCommand(Command[AnswerT], Generic[AnswerT]):
    run_id: Slug


class ClaimResult(Model):
    assignment: Assignment | None = None


class StartRun(RunCommand[RunReceipt]):
    subject = _subject("start_run")
    flow: Content
    bundle: Content | None = None
    input: Content
    input_validated: bool = False
    """The caller has put the input through the flow's Pydantic type, so no spawner need."""
    options: RunOptions
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    depth: Depth = 0
    traceparent: str
    fork: Fork | None = None
    pushed_as: str | None = None
    triggers: tuple[str, ...] = ()

    def attachments(self) -> Sequence[Content]:
        return self.flow, self.input, *([self.fork.keepsake] if self.fork else [])


class CancelRun(RunCommand[RunReceipt]):
    subject = _subject("cancel_run")
    reason: str | None = None
    """Why, when it is Relay that cancels it."""


class ResumeRun(RunCommand[RunReceipt]):
    subject = _subject("resume_run")
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    depth: Depth = 0
    max_budget_usd: Dollars | None = None


class AnswerStep(RunCommand[RunReceipt]):
    subject = _subject("answer_step")
    step: str | None = None
    """It may be left out while only one asks."""
    answers: Content


class ClaimAttempt(RunCommand[ClaimResult], AttemptRef):
    subject = _subject("claim_attempt")
    claimant: Claimant


class ReportAttempt(RunCommand[ClaimResult], AttemptRef):
    subject = _subject("report_attempt")
    outcome: AttemptOutcome
    next_for: Claimant | None = None
    """Claims a step that is due in the same commit, which spares it the queue."""

    def contents(self) -> Sequence[Content | None]:
        return self.outcome.contents()


class ReportProgress(RunCommand[Done], AttemptRef):
    """What a running attempt has spent in all so far, and the conversation that it is in."""

    subject = _subject("report_progress")
    spend: tuple[Spend, ...] = ()
    session_id: str | None = None


class LoseAttempts(RunCommand[Done]):
    """The orchestrator's own, when leases have ended."""

    holders: frozenset[str]


class EventOfferResult(Model):
    taken: bool
    unheard: tuple[str, ...]
    """Those of the steps that a later event could still end."""


class OfferEvent(RunCommand[EventOfferResult]):
    """The orchestrator's own. The first of the steps that the event fits takes it."""

    steps: tuple[str, ...]
    key: str
    received_at: datetime
    event: Content
    """The whole CloudEvent."""


class CloseWaits(RunCommand[Done]):
    """The orchestrator's own. A wake-up alone times no wait out: its event may be on its way."""

    as_of: datetime
    """Every event that was stored by then has been offered."""


class GetRun(RunCommand[StoredRun]):
    subject = _subject("get_run")
    at: PositiveInt | None = None
    """As it was after this many events."""


class PlanFork(RunCommand[ForkPlan]):
    subject = _subject("plan_fork")
    step: str
    flow: Content | None = None
    """The edited flow, with its `bundle`."""
    bundle: Content | None = None
    input: Content | None = None
    input_validated: bool = False
    """The caller has put the input through the flow's Pydantic type, so no spawner need."""
    env_source: EnvSource = "spawner"
    """For the validators of the input."""
    files: dict[str, StepFileUsage] = {}
    """By the path of a step. Whoever asks works it out from the two bundles."""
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
        """Its keepsake is a blob that is not stored yet."""
        keepsake = Content.blob_of(plan.keepsake.encode())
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
            fork=Fork(parent=self.run_id, step=self.step, lineage=plan.lineage, keepsake=keepsake),
        )


class AttemptConfirmation(Model):
    wanted: bool


class ConfirmAttempt(RunCommand[AttemptConfirmation], AttemptRef):
    """Could this attempt's success still count?"""

    subject = _subject("confirm_attempt")


class HandoffList(Model):
    written: list[tuple[str, Content]]
    """A later one of a name replaces an earlier one."""


class ListHandoffs(RunCommand[HandoffList]):
    """Those that a step can see. The first `after` may be left out, as its spawner has them."""

    subject = _subject("list_handoffs")
    step: str
    after: int


class OutputLocation(Model):
    """A running attempt's output is on its spawner; an ended one's is in its report."""

    node: str | None = None
    kept: KeptOutput | None = None


class FindOutput(RunCommand[OutputLocation], AttemptRef):
    subject = _subject("find_output")


class AttemptOffer(AttemptRef):
    """On the work queue: an attempt that may be claimed."""

    workspace: Slug
    traceparent: str
    depth: Depth = 0


class StopAttempt(Command[Done], AttemptRef):
    subject = subjects.node("{node}", "stop")
    over_budget: bool = False
    """The run has overspent its budget. Otherwise it has been cancelled."""


class OutputChunk(Model):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes
    next_offset: int


class ReadOutput(Command[OutputChunk], AttemptRef):
    subject = subjects.node("{node}", "output")
    offset: int


VALIDATOR_SECONDS = 60
"""How long importing a flow and validating one value may take."""


class ValidationResult(Model):
    faults: tuple[Fault, ...] = ()
    """Why the value is refused."""
    input: str | None = None
    """For the flow's input: the JSON that the type makes of the value."""
    problem: str | None = None
    """Why the validators reached no verdict."""


class RunValidators(Command[ValidationResult]):
    """For any spawner of the pool. They get the origin's sealed environment, or else the run's."""

    subject = subjects.command("spawner", "validate.{node}")
    timeout_seconds = VALIDATOR_SECONDS + 10
    validators: ValidatorsRef
    value: str | None = None
    """As JSON. With none, it only checks that the type can be imported."""


class PushFlow(Command[FlowPushed]):
    subject = subjects.command("orchestrator", "push_flow")
    name: str | None = None
    flow: Content
    bundle: Content | None = None
    options: RunOptions


class RemoveFlow(Command[Done]):
    subject = subjects.command("orchestrator", "remove_flow")
    name: str
