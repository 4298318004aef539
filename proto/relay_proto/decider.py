"""The decider protocol: a stream's rules, as pure functions of its state.

The deciders are in `relay_domain`, and `relay_platform.log.runtime` drives them all.

A decider may need the result of work that is too slow for a service's event loop. The decider then
calls `result_of(work)`, which raises `WorkDeferred` if the result is not there yet. The runtime has
the work done in another process, and calls the decider again. A check that runs outside a decider
can defer a computation in the same way, under `relay_host.processes.workers.evaluate`.
"""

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
ResultT = TypeVar("ResultT")


class Wake(Command[Done]):
    """The command that a stream gets when its `wake_at` has come. It may also come early."""


@dataclass(frozen=True, slots=True)
class StreamSchedule:
    """What a stream needs from outside. It is stored in the same statement as the events."""

    wake_at: datetime | None = None
    """When to send the stream a `Wake`."""
    holders: tuple[str, ...] = ()
    """The leases under which the stream's work is running."""
    closed: bool = False
    """The stream has ended, so its secret is deleted."""
    paused: bool = False
    """The stream waits for someone, and none of its work is running."""

    @property
    def resting(self) -> bool:
        """Whether the stream has ended or paused."""
        return self.closed or self.paused


class Decider(ABC, Generic[StateT]):
    """The rules of one category of streams. The state is None before a stream's first event.

    `decide` and `follow_up` may raise `BlobNotLoaded` or `WorkDeferred`. The runtime then supplies
    what is missing, and calls them again.
    """

    category: ClassVar[str]
    state_type: type[StateT]
    event_weight: ClassVar[int] = 1
    """How much an event adds to the size of a cached state, where an event of a run adds 1."""

    @abstractmethod
    def decide(self, state: StateT | None, command: Command[Any], now: datetime) -> list[Event]:
        """Return the events that a command causes, or raise a `RelayError`. Change nothing."""

    @abstractmethod
    def evolve(self, state: StateT | None, event: Event, at: datetime) -> StateT:
        """Return the state after an event. The caller owns the state, so it may change in place."""

    def follow_up(
        self, state: StateT, command: Command[Any], events: Sequence[Event], now: datetime
    ) -> list[Event]:
        """Return the next events that follow from a command's `events` so far.

        The runtime asks again until there are none, and commits them all together.
        """
        return []

    def answer(self, state: StateT, command: Command[Any], events: Sequence[Event]) -> Model:
        """Return the answer to a command, from its events and the state after them."""
        return Done()

    def schedule(self, state: StateT, now: datetime) -> StreamSchedule:
        """Return when the stream must next be woken, and whether it has ended or paused."""
        return StreamSchedule()

    def attachments(self, state: StateT) -> Sequence[Content]:
        """Return the content whose bytes must be loaded into a state from a snapshot."""
        return ()


class PendingTransition(Generic[StateT]):
    """A state that is being evolved through one command's events and their follow-ups."""

    def __init__(
        self, decider: Decider[StateT], state: StateT | None, command: Command[Any], now: datetime
    ) -> None:
        self._decider = decider
        self._state = state
        self._command = command
        self._now = now
        self.events: list[Event] = []

    def apply(self, decided: Sequence[Event]) -> None:
        """Evolve the state through these events, and add them to `events`."""
        for event in decided:
            self._state = self._decider.evolve(self._state, event, self._now)
        self.events += decided

    @property
    def state(self) -> StateT:
        """The state after the events so far."""
        assert self._state is not None, "a command must start its stream, or be refused"
        return self._state

    def finish(self) -> StateT:
        """Apply follow-ups until there are none, and return the state.

        After `BlobNotLoaded` or `WorkDeferred`, another call goes on from where this one was.
        """
        while follow_ups := self._decider.follow_up(
            self.state, self._command, self.events, self._now
        ):
            self.apply(follow_ups)
        return self.state


@dataclass(frozen=True)
class Computation(Generic[ResultT]):
    """A call of a pure, module-level function, with a limit on its CPU time."""

    function: Callable[..., ResultT]
    arguments: tuple[Any, ...]
    """The function's arguments, which must be JSON values."""
    cpu_seconds: float
    if_too_slow: ResultT
    """The result, if the call reaches its limit."""

    def run(self) -> ResultT:
        """Make the call in this process, with no limit."""
        return self.function(*self.arguments)


Work = Computation[Any] | Command[Any]
"""What a decider may defer: a computation, or a command for another service."""


class WorkDeferred(Exception):
    """A decider or a check needs the result of `work`, and will look for it under `key`."""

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
    """Return the result of slow work, or raise `WorkDeferred`.

    Outside `using_results`, a computation runs at once.
    """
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
