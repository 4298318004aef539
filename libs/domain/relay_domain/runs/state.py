"""The state of a run. It is plain data, so that it can be saved as a snapshot.

Steps and scopes are keyed by the ids that `relay_flows.ids` describes.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from relay_flows import ids
from relay_flows.compiled import CompiledFlow, read_flow
from relay_proto.content import Content
from relay_proto.errors import NotFound
from relay_proto.runs.events import (
    AttemptEnded,
    RunEnded,
    RunStarted,
    RunStopping,
    StepAsked,
    StepAwaitingEvent,
    StepEnded,
)
from relay_proto.runs.flow import WorkStep
from relay_proto.runs.values import (
    AttemptEndStatus,
    AttemptRef,
    EnvSource,
    RunStatus,
    StepStatus,
    WorktreeRef,
)
from relay_proto.runs.views import KeptSteps
from relay_proto.spend import Spend

_NOTHING_KEPT = KeptSteps.model_construct()


@dataclass(slots=True)
class Attempt:
    """One try of a step on a spawner."""

    number: int
    node: str
    """The id of the spawner."""
    holder: str
    """The lease that the spawner held."""
    started_at: datetime
    status: Literal["running", AttemptEndStatus] = "running"
    ended_at: datetime | None = None
    spend: tuple[Spend, ...] = ()
    report: AttemptEnded | None = None
    session_id: str | None = None
    """The vendor's conversation id, as the attempt reported it while it ran."""


@dataclass(slots=True)
class StepState:
    """The progress of one step."""

    status: StepStatus = "pending"
    attempts: list[Attempt] = field(default_factory=list)
    ending: StepEnded | None = None
    """The event that ended the step, which is its checkpoint."""
    failures: int = 0
    """How many attempts have failed and used up a retry."""
    losses: int = 0
    """How many attempts were lost with their spawner."""
    rate_limited_since: datetime | None = None
    call: int | None = None
    """The number of the current call among the steps of this name, until it has a result.

    The scripted provider chooses its reply by this number.
    """
    deadline: datetime | None = None
    waiting_since: datetime | None = None
    """When the step last began to wait: for a slot, a spawner, its session, or a time."""

    @property
    def spend(self) -> list[Spend]:
        """What all its attempts have spent."""
        return [spend for attempt in self.attempts for spend in attempt.spend]


@dataclass(slots=True)
class Scope:
    """The state of the flow's own steps, or of one iteration or item."""

    unended: int = 0
    """How many of its steps have not ended."""
    handoffs: dict[str, Content] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    """The names in `handoffs`, in the order of writing. A loop may write a name again."""
    absent: set[str] = field(default_factory=set)
    """The handoffs that a loop has ended without. They hide older values of the same name."""
    item: Content | None = None
    worktree: WorktreeRef | None = None
    failed_by: str | None = None
    """The step whose failure failed this item or iteration. No further step starts here."""

    def write(self, handoffs: Mapping[str, Content]) -> None:
        """Store handoffs, replacing any of the same names."""
        self.handoffs.update(handoffs)
        self.written += handoffs
        self.absent.difference_update(handoffs)

    def withhold(self, name: str) -> None:
        """Drop a handoff that a loop ended without, and hide its older values."""
        self.handoffs.pop(name, None)
        self.absent.add(name)


@dataclass(slots=True)
class Expansion:
    """How far a loop or a map has got."""

    size: int
    """The number of items, or the most iterations."""
    items: Content | None = None
    worktrees: Content | None = None
    started: int = 0
    """How many bodies have started."""
    active: int = 0
    """How many bodies have started and not ended."""


@dataclass(frozen=True, slots=True)
class Upstream:
    """What an ended node passes to its successors about earlier failures. See `blocking`."""

    failures: frozenset[str] = frozenset()
    """The failed steps that block what depends on this node."""
    followed: frozenset[str] = frozenset()
    """The steps that can lift a block, and from which the run came to this node."""


@dataclass
class Run:
    """Everything that is known of a run.

    A node starts in `unsettled`, until its predecessors have settled: ended, or been skipped. A
    node that needs no spawner then passes through `instant`. Any other goes through `ready`,
    `queued` and `running`, and through `delayed` before a retry. Because of these queues, a rule
    visits all the steps only at a run's start, its end and a resume.
    """

    started: RunStarted
    started_at: datetime
    updated_at: datetime
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    depth: int = 0
    budget_usd: float | None = None
    spent_usd: float = 0.0
    """The known spend, including what running attempts have reported so far."""
    status: RunStatus = "running"
    stop: RunStopping | None = None
    """Set once the run is to end. It ends when no attempt is running."""
    ended_at: datetime | None = None
    version: int = 0
    epoch: int = 0
    """How many times the run has been resumed."""
    steps: dict[str, StepState] = field(default_factory=dict)
    fanned_out: dict[str, bool] = field(default_factory=dict)
    """For each parallel step that was reached, whether it started its branches."""
    scopes: dict[str, Scope] = field(default_factory=dict)
    expansions: dict[str, Expansion] = field(default_factory=dict)
    artifacts: dict[str, Content] = field(default_factory=dict)
    worktrees: dict[str, str] = field(default_factory=dict)
    """The branch of each worktree, by its path."""
    calls: dict[str, int] = field(default_factory=dict)
    """How many calls have been numbered, by the name of their step."""
    sessions: dict[str, str] = field(default_factory=dict)
    """The vendor's id of each conversation."""
    reopened: set[str] = field(default_factory=set)
    """The steps that a resume runs again, even if a fork had kept them."""

    unsettled: dict[str, int] = field(default_factory=dict)
    """For each waiting node, how many of its predecessors have not settled."""
    enabled: set[str] = field(default_factory=set)
    """The waiting nodes that a route or a predecessor has led to."""
    upstream: dict[str, Upstream] = field(default_factory=dict)
    """What each settled node passes on about failures. It is empty in a run with no failure."""
    instant: OrderedDict[str, bool] = field(default_factory=OrderedDict)
    """The nodes that need no spawner, and whether each runs or is skipped."""
    ready: OrderedDict[str, None] = field(default_factory=OrderedDict)
    """The steps that wait for a slot."""
    queued: dict[str, str] = field(default_factory=dict)
    """The steps that wait for a claim, with their pools."""
    running: dict[str, str] = field(default_factory=dict)
    """The steps that have an attempt under way, with the lease that each is under."""
    delayed: dict[str, datetime] = field(default_factory=dict)
    """The steps that wait for a retry, with the time of each."""
    delays: list[tuple[datetime, str]] = field(default_factory=list)
    """The entries of `delayed`, the earliest first."""
    session_queues: dict[str, list[str]] = field(default_factory=dict)
    """For each conversation, the step that is using it, and then the steps that wait."""
    asking: dict[str, StepAsked] = field(default_factory=dict)
    """The steps whose questions are open."""
    listening: dict[str, StepAwaitingEvent] = field(default_factory=dict)
    """The steps that wait for an event."""
    listening_until: list[tuple[datetime, str]] = field(default_factory=list)
    """The timeouts of the steps in `listening`, the earliest first."""
    heard: set[str] = field(default_factory=set)
    """The keys of the events that the run's waits have taken."""
    unchecked_events: dict[str, Content] = field(default_factory=dict)
    """The event that each `wait` step has taken, until its schema has been checked."""
    sleeping: set[str] = field(default_factory=set)
    """The steps that wait for time to pass."""
    deadlines: list[tuple[datetime, str]] = field(default_factory=list)
    """The deadlines of the steps that ask or sleep, the earliest first."""

    @cached_property
    def flow(self) -> CompiledFlow:
        return read_flow(self.started.flow.data)

    @cached_property
    def kept_steps(self) -> KeptSteps:
        """The results that this run, if it is a fork, keeps from its parent."""
        fork = self.started.fork
        return KeptSteps.model_validate_json(fork.keepsake.data) if fork else _NOTHING_KEPT

    @cached_property
    def parsed_blobs(self) -> dict[str, Any]:
        """A cache of parsed blobs, by digest. Snapshots leave it out."""
        return {}

    @property
    def lineage(self) -> str:
        """The id of the first run in this run's chain of forks."""
        return self.started.fork.lineage if self.started.fork else self.started.run_id

    @property
    def slots(self) -> int:
        """How many attempts may be queued or running at once."""
        return self.started.options.parallelism or self.flow.spec.parallelism

    @property
    def ended(self) -> bool:
        return self.ended_at is not None

    @property
    def cancelling(self) -> bool:
        """Whether the run is stopping, or has stopped, because of a cancel."""
        return self.stop is not None and self.stop.status == "cancelled"

    @property
    def waits_for_input(self) -> bool:
        """Whether a step waits for a person's answer or for an event."""
        return bool(self.asking or self.listening)

    def ended_event(self, stop: RunStopping) -> RunEnded:
        """Return the event that ends the run for the given reason."""
        return RunEnded(**dict(stop), flow_name=self.started.flow_name)

    def has_overdue_waits(self, now: datetime) -> bool:
        """Return whether a wait for an event has passed its timeout."""
        return bool(self.listening_until) and self.listening_until[0][0] <= now and not self.stop

    def work_step(self, id: str) -> WorkStep:
        """Return the definition of a step that a spawner runs."""
        step = self.flow.step(id)
        assert isinstance(step, WorkStep), f"{id} has no attempts"
        return step

    def kept(self, id: str) -> StepEnded | None:
        """Return the ending that this fork keeps for a step, if any."""
        return None if id in self.reopened else self.kept_steps.endings.get(id)

    def body_scopes(self, id: str) -> Iterator[str]:
        """Yield the started scopes of a loop or a map. Any other step has none."""
        started = self.expansions[id].started if id in self.expansions else 0
        return (ids.body_scope(id, index) for index in range(started))

    def absent_handoffs(self, scope: str) -> tuple[str, ...]:
        """Return the handoffs that a scope does not see, though older values may exist."""
        absent: set[str] = set()
        for key in reversed(list(ids.enclosing_scopes(scope))):
            level = self.scopes[key]
            absent = {name for name in absent if name not in level.handoffs} | level.absent
        return tuple(sorted(absent))

    def enclosing_failure(self, scope: str) -> str | None:
        """Return the step that failed this item or iteration, or any scope around it."""
        return next(
            filter(None, (self.scopes[key].failed_by for key in ids.enclosing_scopes(scope))), None
        )

    def attempt(self, ref: AttemptRef) -> Attempt:
        """Return the attempt that `ref` names, or raise `NotFound`."""
        attempts = self.steps[ref.step].attempts if ref.step in self.steps else []
        if not 1 <= ref.attempt <= len(attempts):
            raise NotFound(f"Run {ref.run_id} has no attempt {ref.attempt} of {ref.step!r}.")
        return attempts[ref.attempt - 1]

    def can_still_succeed(self, ref: AttemptRef) -> bool:
        """Return whether an attempt's success would count.

        It counts while the attempt runs, and after it was lost until its replacement is claimed.
        """
        step = self.steps[ref.step]
        is_latest = ref.attempt == len(step.attempts) and not self.attempt(ref).report
        return is_latest and step.status in ("running", "pending") and not self.ended
