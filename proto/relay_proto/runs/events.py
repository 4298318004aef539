"""The facts of a run."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from relay_proto.content import Content
from relay_proto.failures import Failure
from relay_proto.messages import Event
from relay_proto.runs.terms import AttemptEnding, Ending, EnvSource, KeptOutput, RunOptions
from relay_proto.spend import Spend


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
    traceparent: str

    def contents(self) -> Sequence[Content | None]:
        return self.flow, self.bundle, self.input

    def attachments(self) -> Sequence[Content]:
        return (self.flow,)


class RunStopping(Event):
    """Nothing new starts. The run ends this way once no attempt is running."""

    type = "relay.run.stopping"
    status: Ending
    error: Failure | None = None
    message: str | None = None
    exit_code: int | None = None
    """Of the terminal step that stopped it."""


class RunEnded(RunStopping):
    type = "relay.run.ended"


class RunResumed(Event):
    type = "relay.run.resumed"
    reopened: tuple[str, ...]
    """Failed branches that run again, and what they skipped. Steps that halted run again too."""
    env_source: EnvSource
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


class StepForked(Event):
    """The first half of a parallel step: its branches run, or are passed over."""

    type = "relay.step.forked"
    step: str
    taken: bool


class StepEnded(Event):
    """The checkpoint: a step's result, and the way that the run takes from it."""

    type = "relay.step.ended"
    step: str
    status: Literal[Ending, "skipped"]
    continued: bool = False
    """Its dependents may run."""
    route: str | None = None
    halts: bool = False
    """It settles nothing: the run stops here, and a resume runs the step again."""
    error: Failure | None = None
    handoff: Content | None = None
    artifact: Content | None = None

    def contents(self) -> Sequence[Content | None]:
        return self.handoff, self.artifact


class AttemptStarted(Event):
    """The one claim that won."""

    type = "relay.attempt.started"
    step: str
    attempt: int
    node: str
    holder: str


class AttemptLost(Event):
    """Its spawner's lease ended. A report may still come."""

    type = "relay.attempt.lost"
    step: str
    attempt: int
    spend: tuple[Spend, ...] = ()
    """For a prompt step, a spend of unknown cost, which the report replaces."""


class AttemptEnded(Event):
    """Its spawner's report."""

    type = "relay.attempt.ended"
    step: str
    attempt: int
    status: AttemptEnding
    error: Failure | None = None
    exit_code: int | None = None
    output: KeptOutput | None = None
    spend: tuple[Spend, ...] = ()
    session_id: str | None = None

    def contents(self) -> Sequence[Content | None]:
        return (self.output.content,) if self.output else ()
