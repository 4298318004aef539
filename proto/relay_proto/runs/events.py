"""The events of a run's stream, and at the end those of a pushed flow's."""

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
    """A run has started. It is pinned to a compiled flow, and a bundle of the flow's folder."""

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
    """The variables that the run was given by name. Their values are outside the log."""
    depth: Depth = 0
    traceparent: str
    fork: Fork | None = None
    pushed_as: str | None = None
    triggers: tuple[str, ...] = ()
    """The trigger that started the run, after those that started the runs which led to it."""

    def contents(self) -> Sequence[Content | None]:
        return *self.attachments(), self.bundle, self.input

    def attachments(self) -> Sequence[Content]:
        return (self.flow, self.fork.keepsake) if self.fork else (self.flow,)


class RunPaused(Event):
    """Nothing runs or is due, and a step waits for an answer or an event."""

    type = "relay.run.paused"


class RunUnpaused(Event):
    """A paused run goes on."""

    type = "relay.run.unpaused"


class RunStopping(Event):
    """The run starts nothing new, and ends with this status once no attempt is running."""

    type = "relay.run.stopping"
    status: EndStatus
    error: Failure | None = None
    message: str | None = None
    exit_code: int | None = None
    """The exit code of the terminal step that stopped the run."""


class RunEnded(RunStopping):
    """The run has ended."""

    type = "relay.run.ended"
    flow_name: str | None = None
    """The flow's name, for triggers and webhooks, which see only this event."""


class RunResumed(Event):
    """A run that had stopped goes on."""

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
    """A parallel step has begun: its branches run or, if it is not `taken`, are skipped."""

    type = "relay.step.forked"
    step: str
    taken: bool


class StepOpened(Event):
    """A loop or a map begins. A step of its body is then named like `fix[0].review`."""

    type = "relay.step.opened"
    step: str
    size: int
    """How many items the map has, or how many iterations the loop may take."""
    items: Content | None = None
    worktrees: Content | None = None
    """A list with a `WorktreeRef` for each item."""

    def contents(self) -> Sequence[Content | None]:
        return self.items, self.worktrees


class BodyStarted(Event):
    """An iteration of a loop, or an item of a map, has started."""

    type = "relay.body.started"
    step: str
    index: int
    item: Content | None = None
    worktree: WorktreeRef | None = None

    def contents(self) -> Sequence[Content | None]:
        return (self.item,)


class StepAsked(Event):
    """An `ask` step waits for answers to its questions."""

    type = "relay.step.asked"
    step: str
    message: str | None = None
    questions: tuple[Question, ...]
    until: datetime | None = None


class StepAnswered(Event):
    """A person has answered an `ask` step."""

    type = "relay.step.answered"
    step: str
    answers: Content

    def contents(self) -> Sequence[Content | None]:
        return (self.answers,)


class StepWaiting(Event):
    """A `wait` step lets time pass."""

    type = "relay.step.waiting"
    step: str
    until: datetime


class StepAwaitingEvent(Event):
    """A `wait` step waits for an event."""

    type = "relay.step.listening"
    step: str
    event: str
    match: dict[str, str] = {}
    """The step's `match`, with its references looked up, and each value as text."""
    until: datetime | None = None


class StepEventMatched(Event):
    """A `wait` step has taken an event."""

    type = "relay.step.heard"
    step: str
    key: str
    """Identifies the event, which no other step of the run can now take."""
    unchecked: Content | None = None
    """The whole event, if checking it against the step's schema is slow, and comes afterwards."""

    def contents(self) -> Sequence[Content | None]:
        return (self.unchecked,)


class StepEnded(Event):
    """A step has ended. This is its checkpoint: its result, and where the run goes from it."""

    type = "relay.step.ended"
    step: str
    status: Literal[EndStatus, "skipped"]
    continued: bool = False
    """The steps that depend on this one may run."""
    route: str | None = None
    """The step to which this one has routed the run."""
    halts: bool = False
    """The step has not settled: the run stops here, and a resume runs the step again."""
    fails_body: bool = False
    """The failure fails the item or the iteration that the step is in, and not the run."""
    error: Failure | None = None
    exit_code: int | None = None
    """The exit code of a command, if it was not 0 and `on_exit` let the run go on."""
    handoff: Content | None = None
    artifact: Content | None = None
    absent: tuple[str, ...] = ()
    """The handoffs that a loop does not hand on, because their last writer failed."""
    kept_from: str | None = None
    """The run from which a fork has copied this result."""

    def contents(self) -> Sequence[Content | None]:
        return self.handoff, self.artifact


class AttemptStarted(Event):
    """A spawner has won the claim to an attempt, under the lease `holder`."""

    type = "relay.attempt.started"
    step: str
    attempt: int
    node: str
    holder: str


class AttemptProgressed(Event):
    """A running attempt has spent this in all so far, which counts towards the budgets at once."""

    type = "relay.attempt.progressed"
    step: str
    attempt: int
    spend: tuple[Spend, ...] = ()
    session_id: str | None = None


class AttemptLost(Event):
    """The lease of an attempt's spawner has ended. Its report may still come."""

    type = "relay.attempt.lost"
    step: str
    attempt: int
    spend: tuple[Spend, ...] = ()
    """What the attempt was known to have spent, and a spend of unknown cost.

    A report replaces both.
    """


class AttemptEnded(Event):
    """A spawner has reported how an attempt ended."""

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
    """In a report that came late, the part of `spend` that `AttemptLost` has told already."""

    def contents(self) -> Sequence[Content | None]:
        return (self.output.content,) if self.output else ()


class FlowPushed(Event):
    """A flow replaces any other of its name. Runs under way keep the one they started with."""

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
        """Return the pushed options, with `overrides` laid over them."""
        return self.options.model_copy(update=overrides)


class FlowRemoved(Event):
    """A pushed flow was removed."""

    type = "relay.flow.removed"
    name: str
