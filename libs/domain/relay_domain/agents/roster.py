"""The live agents of a workspace: who has which name, and who spawned whom."""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, count
from pathlib import PurePosixPath
from typing import Any

from relay_domain.agents.decide import RESEND_AFTER, Admit, EndIncarnation
from relay_proto.agents.commands import ReleaseAgent
from relay_proto.agents.events import NameAssigned, NameFreed
from relay_proto.agents.values import AGENT_ID, DEFAULT_CHANNEL, ME, ROSTER
from relay_proto.decider import Decider, StreamSchedule
from relay_proto.errors import Forbidden, LimitExceeded, NameTaken
from relay_proto.limits import limits
from relay_proto.messages.values import RELAY_SENDER, USER, Party
from relay_proto.streams import Command, Event

RESERVED_AGENT_NAMES = (USER, RELAY_SENDER.name, ME)
REMEMBERED_NAMES = 1000
"""Of ended agents. An older one is still found by its id."""


@dataclass
class RosterEntry:
    party: Party
    channels: tuple[str, ...]
    ancestors: tuple[str, ...]
    """The nearest first."""
    detached: bool


@dataclass
class Roster:
    live: dict[str, RosterEntry] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """The id of each live agent, by its folded name."""
    ended: dict[str, str] = field(default_factory=dict)
    """Likewise, of the last agent that had a name."""
    channels: set[str] = field(default_factory=lambda: {DEFAULT_CHANNEL})

    def named(self, name: str) -> RosterEntry | None:
        return self.live.get(self.names.get(name.casefold(), ""))

    def id_of(self, name: str) -> str | None:
        return self.names.get(name.casefold()) or self.ended.get(name.casefold())

    def live_names(self) -> list[str]:
        return [member.party.name for member in self.live.values()]

    def orphans(self) -> list[str]:
        """Those that must end, since their parent has."""
        return [
            id
            for id, member in self.live.items()
            if member.ancestors and not member.detached and member.ancestors[0] not in self.live
        ]

    def free_name(self, cli: str, people: Container[str] = (), stem: str | None = None) -> str:
        """`people` are folded names. An agent with one of them would get that person's mail."""
        words = re.findall(r"\w+", PurePosixPath(cli).name)
        stem = stem or "-".join(words)[:50].capitalize() or "Agent"
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        return next(name for name in names if not self._why_taken(name, people))

    def check_admission(self, name: str, parent: str | None, people: Container[str] = ()) -> None:
        if why := self._why_taken(name, people):
            free = self.free_name(name, people)
            raise NameTaken(f"The name {name!r} is taken: {why}. Try {free!r}.")
        if len(self.live) >= limits().agents:
            raise LimitExceeded(
                f"The workspace has {len(self.live)} live agents, which is "
                f"{limits().describe('agents')}. Release one first."
            )
        if parent and parent not in self.live:
            raise Forbidden("An agent that has ended cannot spawn another.")
        if parent and (depth := len(self.live[parent].ancestors) + 2) > limits().agent_depth:
            raise LimitExceeded(
                f"The new agent would be at depth {depth}, past {limits().describe('agent_depth')}. "
                "Do the work yourself, or ask the agent that spawned you."
            )

    def _why_taken(self, name: str, people: Container[str]) -> str | None:
        if (folded := name.casefold()) in RESERVED_AGENT_NAMES:
            return "Relay itself uses it"
        if AGENT_ID.fullmatch(folded):
            return "it looks like an id"
        if folded in people:
            return "a person or a program has it"
        return "a live agent has it" if folded in self.names else None


class RosterDecider(Decider[Roster]):
    category = ROSTER
    state_type = Roster

    def decide(self, state: Roster | None, command: Command[Any], now: datetime) -> list[Event]:
        roster = state or Roster()
        match command:
            case Admit(spawned=new):
                roster.check_admission(new.name, new.parent)
                given = NameAssigned(
                    agent_id=command.agent_id,
                    name=new.name,
                    channels=new.spec.channels,
                    parent=new.parent,
                    detached=new.spec.detached,
                )
                return [given]
            case ReleaseAgent() | EndIncarnation() if command.agent_id in roster.live:
                return [NameFreed(agent_id=command.agent_id)]
        return []

    def evolve(self, state: Roster | None, event: Event, at: datetime) -> Roster:
        roster = state or Roster()
        match event:
            case NameAssigned():
                party = Party(id=event.agent_id, name=event.name, is_agent=True)
                above = (event.parent, *roster.live[event.parent].ancestors) if event.parent else ()
                roster.live[party.id] = RosterEntry(party, event.channels, above, event.detached)
                roster.names[party.name.casefold()] = party.id
                roster.ended.pop(party.name.casefold(), None)
                roster.channels.update(event.channels)
            case NameFreed():
                name = roster.live.pop(event.agent_id).party.name.casefold()
                roster.ended[name] = roster.names.pop(name)
                if len(roster.ended) > REMEMBERED_NAMES:
                    del roster.ended[next(iter(roster.ended))]
        return roster

    def schedule(self, state: Roster, now: datetime) -> StreamSchedule:
        return StreamSchedule(wake_at=now + RESEND_AFTER if state.orphans() else None)
