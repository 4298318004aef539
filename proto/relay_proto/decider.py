"""The shape of a domain's rules: pure functions of a state, which one runtime drives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any, ClassVar, Generic, TypeVar, cast, overload

from relay_proto.content import Content
from relay_proto.model import Model
from relay_proto.streams import AnswerT, Command, Done, Event

StateT = TypeVar("StateT")


class Wake(Command[Done]):
    """What a stream is sent when the time that it asked for has come. It may come early."""


@dataclass(frozen=True, slots=True)
class StreamSchedule:
    """What a stream needs from outside. It is stored in the same statement as its events."""

    wake_at: datetime | None = None
    holders: tuple[str, ...] = ()
    """The leases under which its work is running."""
    closed: bool = False
    """It has ended, so its secret is deleted."""
    paused: bool = False
    """It waits for someone, and nothing of it runs."""

    @property
    def resting(self) -> bool:
        return self.closed or self.paused


class Decider(ABC, Generic[StateT]):
    """The state is None before a stream's first event.

    `decide` and `follow_up` may raise `Unread` or `Deferred`.
    """

    category: ClassVar[str]
    state_type: type[StateT]
    event_weight: ClassVar[int] = 1
    """How much an event adds to a cached state, where one of a run adds 1."""

    @abstractmethod
    def decide(self, state: StateT | None, command: Command[Any], now: datetime) -> list[Event]:
        """The facts that a command makes, or a RelayError to refuse it. Changes nothing."""

    @abstractmethod
    def evolve(self, state: StateT | None, event: Event, at: datetime) -> StateT:
        """The state after an event. The caller owns the state, so it may be changed in place."""

    def follow_up(
        self, state: StateT, command: Command[Any], events: Sequence[Event], now: datetime
    ) -> list[Event]:
        """The next facts that follow from a command's `events`. Asked until there are none."""
        return []

    def answer(self, state: StateT, command: Command[Any], events: Sequence[Event]) -> Model:
        return Done()

    def schedule(self, state: StateT, now: datetime) -> StreamSchedule:
        return StreamSchedule()

    def attachments(self, state: StateT) -> Sequence[Content]:
        """The content to attach to a state that comes from a snapshot."""
        return ()


class PendingTransition(Generic[StateT]):
    """A state on its way through what was decided, and through all that follows from it."""

    def __init__(
        self, decider: Decider[StateT], state: StateT | None, command: Command[Any], now: datetime
    ) -> None:
        self._decider, self._state, self._command, self._now = decider, state, command, now
        self.events: list[Event] = []

    def apply(self, decided: Sequence[Event]) -> None:
        for event in decided:
            self._state = self._decider.evolve(self._state, event, self._now)
        self.events += decided

    @property
    def state(self) -> StateT:
        assert self._state is not None, "a command must start its stream, or be refused"
        return self._state

    def finish(self) -> StateT:
        """After `Unread` or `Deferred`, it goes on from where it was."""
        while more := self._decider.follow_up(self.state, self._command, self.events, self._now):
            self.apply(more)
        return self.state


ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Computation(Generic[ResultT]):
    """A call of a pure, module-level function, with a limit on its CPU time."""

    function: Callable[..., ResultT]
    arguments: tuple[Any, ...]
    """JSON values."""
    cpu_seconds: float
    if_too_slow: ResultT
    """The result, if the call reaches its limit."""

    def run(self) -> ResultT:
        """Make the call in this process, with no limit."""
        return self.function(*self.arguments)


Work = Computation[Any] | Command[Any]
"""A command stands for work that another service does."""


class WorkDeferred(Exception):
    """A rule needs the result of `work`."""

    def __init__(self, work: Work, key: str) -> None:
        super().__init__(f"{type(work).__name__} has no result yet")
        self.work = work
        self.key = key


_results: ContextVar[Mapping[str, Any] | None] = ContextVar("results", default=None)


@contextmanager
def using_results(results: Mapping[str, Any]) -> Iterator[None]:
    """Make `result_of` look in `results`, by the key of each `WorkDeferred` that it has raised."""
    token = _results.set(results)
    try:
        yield
    finally:
        _results.reset(token)


@overload
def result_of(work: Computation[ResultT]) -> ResultT: ...
@overload
def result_of(work: Command[AnswerT]) -> AnswerT: ...
def result_of(work: Work) -> object:
    """Return the result, or raise `WorkDeferred`. Outside `using_results`, a computation runs at once."""
    results = _results.get()
    if results is None and isinstance(work, Computation):
        return work.run()
    key = _key_of(work)
    if results is None or key not in results:
        raise WorkDeferred(work, key)
    return cast(object, results[key])


def _key_of(work: Work) -> str:
    if isinstance(work, Command):
        return sha256(work.encode()).hexdigest()
    parts = (part if isinstance(part, str) else repr(part) for part in work.arguments)
    digests = [sha256(part.encode(errors="surrogatepass")).hexdigest() for part in parts]
    return " ".join([work.function.__qualname__, *digests])
