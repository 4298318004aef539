"""The facts of a run."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from relay_proto.content import Content
from relay_proto.runs.failures import Failure
from relay_proto.runs.step_options import Question
from relay_proto.runs.values import (
    AttemptEndStatus,
    CreatedWorktree,
    Depth,
    EndStatus,
    EnvSource,
    Fork,
    KeptOutput,
    RunOptions,
    WorktreeRef,
)
from relay_proto.spend import Spend
from relay_proto.streams import Event


class RunStarted(Event):
    """Pins the run to a compiled flow and a bundle of its folder."""

    type = "relay.run.started"
    run_id: str
    flow_name: str
    flow_version: str
    step_count: int
    flow: Content
    bundle: Content | None = None
    input: Content
    options: RunOptions
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    """The variables that it was given by name. Their values are outside the log."""
    depth: Depth = 0
    traceparent: str
    fork: Fork | None = None
    pushed_as: str | None = None
    triggers: tuple[str, ...] = ()
    """The trigger that started it, after those that started the runs which led to that."""

    def contents(self) -> Sequence[Content | None]:
        return *self.attachments(), self.bundle, self.input

    def attachments(self) -> Sequence[Content]:
        return (self.flow, self.fork.keepsake) if self.fork else (self.flow,)


class RunPaused(Event):
    """Nothing runs or is due, and a step waits for an answer or an event."""

    type = "relay.run.paused"


class RunUnpaused(Event):
    type = "relay.run.unpaused"


class RunStopping(Event):
    """Nothing new starts. The run ends this way once no attempt is running."""

    type = "relay.run.stopping"
    status: EndStatus
    error: Failure | None = None
    message: str | None = None
    exit_code: int | None = None
    """Of the terminal step that stopped it."""


class RunEnded(RunStopping):
    type = "relay.run.ended"
    flow_name: str | None = None
    """For triggers and webhooks, which see only this event."""


class RunResumed(Event):
    type = "relay.run.resumed"
    reopened: tuple[str, ...]
    """Failed branches that run again, and what they skipped. Steps that halted run again too."""
    retried: tuple[str, ...] = ()
    """The steps that had failed and halted, for readers that do not fold the run."""
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    depth: Depth = 0
    max_budget_usd: float | None = None
    """Replaces the run's budget."""


class StepQueued(Event):
    """An attempt is due, and a spawner of the pool may claim it."""

    type = "relay.step.queued"
    step: str
    pool: str


class StepDelayed(Event):
    """The step waits out a backoff or a rate limit, and holds no slot."""

    type = "relay.step.delayed"
    step: str
    until: datetime


class StepFannedOut(Event):
    """The first half of a parallel step: its branches run, or are passed over."""

    type = "relay.step.forked"
    step: str
    taken: bool


class StepOpened(Event):
    """A loop or a map begins. A step of its body is then named like `fix[0].review`."""

    type = "relay.step.opened"
    step: str
    size: int
    """How many items it has, or how many iterations it may take."""
    items: Content | None = None
    worktrees: Content | None = None
    """A list with a `WorktreeRef` for each item."""

    def contents(self) -> Sequence[Content | None]:
        return self.items, self.worktrees


class BodyStarted(Event):
    """An iteration of a loop, or an item of a map."""

    type = "relay.body.started"
    step: str
    index: int
    item: Content | None = None
    worktree: WorktreeRef | None = None

    def contents(self) -> Sequence[Content | None]:
        return (self.item,)


class StepAsked(Event):
    type = "relay.step.asked"
    step: str
    message: str | None = None
    questions: tuple[Question, ...]
    until: datetime | None = None


class StepAnswered(Event):
    type = "relay.step.answered"
    step: str
    answers: Content

    def contents(self) -> Sequence[Content | None]:
        return (self.answers,)


class StepWaiting(Event):
    type = "relay.step.waiting"
    step: str
    until: datetime


class StepAwaitingEvent(Event):
    type = "relay.step.listening"
    step: str
    event: str
    match: dict[str, str] = {}
    """With its references looked up, and each value as text."""
    until: datetime | None = None


class StepEventMatched(Event):
    type = "relay.step.heard"
    step: str
    key: str
    """Stands for the event, which no other step of the run can now take."""
    unchecked: Content | None = None
    """The whole event, if checking it against the step's schema is slow, and comes afterwards."""

    def contents(self) -> Sequence[Content | None]:
        return (self.unchecked,)


class StepEnded(Event):
    """The checkpoint: a step's result, and the way that the run takes from it."""

    type = "relay.step.ended"
    step: str
    status: Literal[EndStatus, "skipped"]
    continued: bool = False
    """Its dependents may run."""
    route: str | None = None
    halts: bool = False
    """It settles nothing: the run stops here, and a resume runs the step again."""
    fails_body: bool = False
    """Its failure fails the item or the iteration that it is in, and not the run."""
    error: Failure | None = None
    exit_code: int | None = None
    """Of a command that did not exit with 0, and whose `on_exit` let the run go on."""
    handoff: Content | None = None
    artifact: Content | None = None
    absent: tuple[str, ...] = ()
    """The handoffs that a loop does not hand on, because their last writer failed."""
    kept_from: str | None = None
    """The run that it was copied from, by a fork."""

    def contents(self) -> Sequence[Content | None]:
        return self.handoff, self.artifact


class AttemptStarted(Event):
    """The one claim that won."""

    type = "relay.attempt.started"
    step: str
    attempt: int
    node: str
    holder: str


class AttemptProgressed(Event):
    """What a running attempt has spent in all so far. It counts towards the budgets at once."""

    type = "relay.attempt.progressed"
    step: str
    attempt: int
    spend: tuple[Spend, ...] = ()
    session_id: str | None = None


class AttemptLost(Event):
    """Its spawner's lease ended. A report may still come."""

    type = "relay.attempt.lost"
    step: str
    attempt: int
    spend: tuple[Spend, ...] = ()
    """What it was known to have spent, and a spend of unknown cost. The report replaces both."""


class AttemptEnded(Event):
    """Its spawner's report."""

    type = "relay.attempt.ended"
    step: str
    attempt: int
    status: AttemptEndStatus
    error: Failure | None = None
    exit_code: int | None = None
    output: KeptOutput | None = None
    spend: tuple[Spend, ...] = ()
    session_id: str | None = None
    worktree: CreatedWorktree | None = None
    spend_when_lost: tuple[Spend, ...] = ()
    """Of a report that came late: the part of `spend` that `AttemptLost` has told already."""

    def contents(self) -> Sequence[Content | None]:
        return (self.output.content,) if self.output else ()


class FlowPushed(Event):
    """It replaces the flow of that name. Runs under way keep the one that they started with."""

    type = "relay.flow.pushed"
    name: str
    version: str
    description: str
    flow: Content
    bundle: Content | None = None
    options: RunOptions

    def contents(self) -> Sequence[Content | None]:
        return self.flow, self.bundle

    def options_with(self, overrides: dict[str, Any]) -> RunOptions:
        return self.options.model_copy(update=overrides)


class FlowRemoved(Event):
    type = "relay.flow.removed"
    name: str
