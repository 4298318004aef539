"""Streams of things that are only there or not, such as a hook. The last event says all."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import SerializeAsAny

from relay_proto.decider import Decider, StreamSchedule
from relay_proto.errors import NameTaken, NotFound
from relay_proto.model import Model
from relay_proto.streams import Command, Done, Event


class Register(Command[Done]):
    """Its answer is the event, so that a repeat gets the first one's random values."""

    event: SerializeAsAny[Event]
    if_taken: str | None = None
    """The refusal. With none, it replaces what is there."""


class Unregister(Command[Done]):
    event: SerializeAsAny[Event]
    if_missing: str


@dataclass
class Presence:
    is_there: bool


class RegisterDecider(Decider[Presence]):
    state_type = Presence
    removal: type[Event]

    def decide(self, state: Presence | None, command: Command[Any], now: datetime) -> list[Event]:
        assert isinstance(command, Register | Unregister)
        is_there = state and state.is_there
        if isinstance(command, Unregister) and not is_there:
            raise NotFound(command.if_missing)
        if isinstance(command, Register) and is_there and command.if_taken:
            raise NameTaken(command.if_taken)
        return [command.event]

    def evolve(self, state: Presence | None, event: Event, at: datetime) -> Presence:
        return Presence(not isinstance(event, self.removal))

    def answer(self, state: Presence, command: Command[Any], events: Sequence[Event]) -> Model:
        return events[0]

    def schedule(self, state: Presence, now: datetime) -> StreamSchedule:
        return StreamSchedule(closed=not state.is_there, paused=True)
