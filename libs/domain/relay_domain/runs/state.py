"""What is known of a run. It is plain data, so that it can be saved as a snapshot."""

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
    number: int
    node: str
    holder: str
    started_at: datetime
    status: Literal["running", AttemptEndStatus] = "running"
    ended_at: datetime | None = None
    spend: tuple[Spend, ...] = ()
    report: AttemptEnded | None = None
    session_id: str | None = None
    """The conversation that it named while it ran."""


@dataclass(slots=True)
class StepState:
    status: StepStatus = "pending"
    attempts: list[Attempt] = field(default_factory=list)
    ending: StepEnded | None = None
    failures: int = 0
    losses: int = 0
    rate_limited_since: datetime | None = None
    call: int | None = None
    """The number of the call that it is making, from when that is due until it has a result."""
    deadline: datetime | None = None
    waiting_since: datetime | None = None
    """When it last began to wait: for a slot, a spawner, its session's turn, or a time."""

    @property
    def spend(self) -> list[Spend]:
        return [spend for attempt in self.attempts for spend in attempt.spend]


@dataclass(slots=True)
class Scope:
    """The flow's own steps, or those of one iteration or item."""

    unended: int = 0
    """How many of its steps have not settled."""
    handoffs: dict[str, Content] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    """The names in `handoffs`, in order. A loop may write one of them again."""
    absent: set[str] = field(default_factory=set)
    """The handoffs that a loop has ended without. They hide older values of the same name."""
    item: Content | None = None
    worktree: WorktreeRef | None = None
    failed_by: str | None = None
    """The step whose failure failed this item or iteration. Nothing new starts in it."""

    def write(self, handoffs: Mapping[str, Content]) -> None:
        self.handoffs.update(handoffs)
        self.written += handoffs
        self.absent.difference_update(handoffs)

    def withhold(self, name: str) -> None:
        self.handoffs.pop(name, None)
        self.absent.add(name)


@dataclass(slots=True)
class Expansion:
    """How far a loop or a map has got."""

    size: int
    items: Content | None = None
    worktrees: Content | None = None
    started: int = 0
    active: int = 0


@dataclass(frozen=True, slots=True)
class Upstream:
    """What a settled node tells its successors about the failures before them."""

    failures: frozenset[str] = frozenset()
    """The failed steps that block what depends on this node."""
    followed: frozenset[str] = frozenset()
    """The steps that can lift a block, and from which the run came to this node."""


@dataclass
class Run:
    """A node waits in `unsettled`, then passes through `instant`, or `ready` and what follows it.

    No rule walks over all the steps, but at a run's start, its end and a resume.
    """

    started: RunStarted
    started_at: datetime
    updated_at: datetime
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    depth: int = 0
    budget_usd: float | None = None
    spent_usd: float = 0.0
    """With what the running attempts have reported so far."""
    status: RunStatus = "running"
    stop: RunStopping | None = None
    ended_at: datetime | None = None
    version: int = 0
    epoch: int = 0
    steps: dict[str, StepState] = field(default_factory=dict)
    forks: dict[str, bool] = field(default_factory=dict)
    scopes: dict[str, Scope] = field(default_factory=dict)
    expansions: dict[str, Expansion] = field(default_factory=dict)
    artifacts: dict[str, Content] = field(default_factory=dict)
    worktrees: dict[str, str] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)
    """How many calls have been numbered, by the name of their step."""
    sessions: dict[str, str] = field(default_factory=dict)
    """The vendor's id of each conversation."""
    reopened: set[str] = field(default_factory=set)
    """The steps that a resume runs again, even if a fork had kept them."""

    unsettled: dict[str, int] = field(default_factory=dict)
    """For each node that still waits, how many of its predecessors are not settled."""
    enabled: set[str] = field(default_factory=set)
    """The waiting nodes that a route or a predecessor has led to."""
    upstream: dict[str, Upstream] = field(default_factory=dict)
    """By settled node. It is empty in a run with no failure."""
    instant: OrderedDict[str, bool] = field(default_factory=OrderedDict)
    """The nodes that need no spawner, and whether each runs or is skipped."""
    ready: OrderedDict[str, None] = field(default_factory=OrderedDict)
    """The steps that wait for a slot."""
    queued: dict[str, str] = field(default_factory=dict)
    """The steps that wait for a claim, with their pools."""
    running: dict[str, str] = field(default_factory=dict)
    """The steps that have an attempt under way, with the lease that each is under."""
    delayed: dict[str, datetime] = field(default_factory=dict)
    delays: list[tuple[datetime, str]] = field(default_factory=list)
    """The same, the nearest first."""
    session_queues: dict[str, list[str]] = field(default_factory=dict)
    """By conversation: the step whose turn it is, then those that wait for theirs."""
    asking: dict[str, StepAsked] = field(default_factory=dict)
    listening: dict[str, StepAwaitingEvent] = field(default_factory=dict)
    listening_until: list[tuple[datetime, str]] = field(default_factory=list)
    """The nearest first."""
    heard: set[str] = field(default_factory=set)
    """The keys of the events that its steps have taken."""
    unchecked_events: dict[str, Content] = field(default_factory=dict)
    """By step: the event that a `wait` has taken, until it has been checked against the schema."""
    sleeping: set[str] = field(default_factory=set)
    deadlines: list[tuple[datetime, str]] = field(default_factory=list)
    """Of the steps that ask or sleep, the nearest first."""

    @cached_property
    def flow(self) -> CompiledFlow:
        return read_flow(self.started.flow.data)

    @cached_property
    def keepsake(self) -> KeptSteps:
        fork = self.started.fork
        return KeptSteps.model_validate_json(fork.keepsake.data) if fork else _NOTHING_KEPT

    @cached_property
    def parsed_blobs(self) -> dict[str, Any]:
        return {}

    @property
    def lineage(self) -> str:
        return self.started.fork.lineage if self.started.fork else self.started.run_id

    @property
    def slots(self) -> int:
        return self.started.options.parallelism or self.flow.spec.parallelism

    @property
    def ended(self) -> bool:
        return self.ended_at is not None

    @property
    def cancelling(self) -> bool:
        return self.stop is not None and self.stop.status == "cancelled"

    @property
    def waits_for_input(self) -> bool:
        return bool(self.asking or self.listening)

    def ending(self, stop: RunStopping) -> RunEnded:
        return RunEnded(**dict(stop), flow_name=self.started.flow_name)

    def has_overdue_waits(self, now: datetime) -> bool:
        return bool(self.listening_until) and self.listening_until[0][0] <= now and not self.stop

    def work_step(self, name: str) -> WorkStep:
        step = self.flow.step(name)
        assert isinstance(step, WorkStep), f"{name} has no attempts"
        return step

    def kept(self, id: str) -> StepEnded | None:
        return None if id in self.reopened else self.keepsake.endings.get(id)

    def body_scopes(self, id: str) -> Iterator[str]:
        """Those of a loop or a map that have started. Any other step has none."""
        started = self.expansions[id].started if id in self.expansions else 0
        return (ids.body_scope(id, index) for index in range(started))

    def absent_handoffs(self, scope: str) -> tuple[str, ...]:
        """Return the handoffs that a scope does not see, though older values may exist."""
        absent: set[str] = set()
        for each in (self.scopes[key] for key in reversed(list(ids.enclosing_scopes(scope)))):
            absent = {name for name in absent if name not in each.handoffs} | each.absent
        return tuple(sorted(absent))

    def enclosing_failure(self, scope: str) -> str | None:
        """Return the step that failed this item or iteration, or one that holds it."""
        return next(
            filter(None, (self.scopes[key].failed_by for key in ids.enclosing_scopes(scope))), None
        )

    def attempt(self, ref: AttemptRef) -> Attempt:
        attempts = self.steps[ref.step].attempts if ref.step in self.steps else []
        if not 1 <= ref.attempt <= len(attempts):
            raise NotFound(f"Run {ref.run_id} has no attempt {ref.attempt} of {ref.step!r}.")
        return attempts[ref.attempt - 1]

    def can_still_succeed(self, ref: AttemptRef) -> bool:
        """True while it runs, and after it was lost, until its replacement is claimed."""
        step = self.steps[ref.step]
        is_latest = ref.attempt == len(step.attempts) and not self.attempt(ref).report
        return is_latest and step.status in ("running", "pending") and not self.ended
