"""The shape of a domain's rules: pure functions of a state, which one runtime drives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar

from relay_proto.content import Content
from relay_proto.messages import Command, Done, Event
from relay_proto.model import Model

StateT = TypeVar("StateT")


class Wake(Command[Done]):
    """What a stream is sent when the time that it asked for has come. It may come early."""


@dataclass(frozen=True, slots=True)
class Attention:
    """What a stream needs from outside. It is stored in the same statement as its events."""

    wake_at: datetime | None = None
    holders: tuple[str, ...] = ()
    """The leases under which its work is running."""
    closed: bool = False
    """It has ended, so its secret is deleted."""


class Decider(ABC, Generic[StateT]):
    """The state is None before a stream's first event."""

    category: ClassVar[str]
    state_type: type[StateT]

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

    def attention(self, state: StateT, now: datetime) -> Attention:
        return Attention()

    def attachments(self, state: StateT) -> Sequence[Content]:
        """The content to attach to a state that comes from a snapshot."""
        return ()

    def unfold(
        self, state: StateT | None, decided: list[Event], command: Command[Any], now: datetime
    ) -> tuple[StateT, list[Event]]:
        """Evolve `state` through what was decided, and through all that follows from it."""
        events: list[Event] = []
        while True:
            for event in decided:
                state = self.evolve(state, event, now)
            events += decided
            assert state is not None, "a command must start its stream, or be refused"
            if not (decided := self.follow_up(state, command, events, now)):
                return state, events
