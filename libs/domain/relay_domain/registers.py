"""The decider of things that are only added and removed: hooks, webhooks, tokens, pushed flows.

The caller builds the event, and the decider checks only whether the thing exists. Readers need just
a stream's last event.
"""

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
    """Add a thing. The answer is the event, so a repeat gets the first try's random values."""

    event: SerializeAsAny[Event]
    if_taken: str | None = None
    """The error message if the thing exists. With no message, the thing is replaced."""


class Unregister(Command[Done]):
    """Remove a thing."""

    event: SerializeAsAny[Event]
    if_missing: str
    """The error message if the thing does not exist."""


@dataclass
class Presence:
    """Whether the thing exists now."""

    exists: bool


class RegisterDecider(Decider[Presence]):
    """The base of such deciders. A subclass sets `category` and `removal`."""

    state_type = Presence
    removal: type[Event]
    """The event that removes the thing. Any other event adds it."""

    def decide(self, state: Presence | None, command: Command[Any], now: datetime) -> list[Event]:
        assert isinstance(command, Register | Unregister)
        exists = state and state.exists
        if isinstance(command, Unregister) and not exists:
            raise NotFound(command.if_missing)
        if isinstance(command, Register) and exists and command.if_taken:
            raise NameTaken(command.if_taken)
        return [command.event]

    def evolve(self, state: Presence | None, event: Event, at: datetime) -> Presence:
        return Presence(not isinstance(event, self.removal))

    def answer(self, state: Presence, command: Command[Any], events: Sequence[Event]) -> Model:
        return events[0]

    def schedule(self, state: Presence, now: datetime) -> StreamSchedule:
        return StreamSchedule(closed=not state.exists, paused=True)
