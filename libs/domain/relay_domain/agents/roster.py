"""The roster decider: the live agents of a workspace, their names, and who spawned whom.

The spawner appends to a roster. The router and the gateway read it to resolve names. Names are
compared after case folding.
"""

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
"""How many names of ended agents are kept. An older agent is still found by its id."""


@dataclass
class RosterEntry:
    """A live agent."""

    party: Party
    channels: tuple[str, ...]
    """The channels that the agent was spawned in. Later changes are in the directory."""
    ancestors: tuple[str, ...]
    """The ids of the agent's parent, its parent's parent, and so on."""
    detached: bool
    """Whether the agent outlives its parent."""


@dataclass
class Roster:
    """The state of a workspace's roster."""

    live: dict[str, RosterEntry] = field(default_factory=dict)
    """The live agents, by id."""
    names: dict[str, str] = field(default_factory=dict)
    """The id of each live agent, by its folded name."""
    ended: dict[str, str] = field(default_factory=dict)
    """The id of the last ended agent that had each folded name."""
    channels: set[str] = field(default_factory=lambda: {DEFAULT_CHANNEL})

    def named(self, name: str) -> RosterEntry | None:
        """Return the live agent with this name, if any."""
        return self.live.get(self.names.get(name.casefold(), ""))

    def id_of(self, name: str) -> str | None:
        """Return the id of the live agent with this name, or else of the last one that had it."""
        return self.names.get(name.casefold()) or self.ended.get(name.casefold())

    def live_names(self) -> list[str]:
        return [member.party.name for member in self.live.values()]

    def orphans(self) -> list[str]:
        """Return the ids of the agents that must end because their parent has ended."""
        return [
            id
            for id, member in self.live.items()
            if member.ancestors and not member.detached and member.ancestors[0] not in self.live
        ]

    def free_name(self, cli: str, people: Container[str] = (), stem: str | None = None) -> str:
        """Return an unused name that starts with `stem`, or else with the CLI's name.

        `people` holds the folded names of people. An agent with such a name would get that person's
        messages.
        """
        words = re.findall(r"\w+", PurePosixPath(cli).name)
        stem = stem or "-".join(words)[:50].capitalize() or "Agent"
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        return next(name for name in names if not self._why_taken(name, people))

    def check_admission(self, name: str, parent: str | None, people: Container[str] = ()) -> None:
        """Raise if the name is taken, the parent has ended, or a limit on agents is reached."""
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
        if not parent:
            return
        depth = len(self.live[parent].ancestors) + 2
        if depth > limits().agent_depth:
            raise LimitExceeded(
                f"The new agent would be at depth {depth}, "
                f"past {limits().describe('agent_depth')}. "
                "Do the work yourself, or ask the agent that spawned you."
            )

    def _why_taken(self, name: str, people: Container[str]) -> str | None:
        folded = name.casefold()
        if folded in RESERVED_AGENT_NAMES:
            return "Relay itself uses it"
        if AGENT_ID.fullmatch(folded):
            return "it looks like an id"
        if folded in people:
            return "a person or a program has it"
        return "a live agent has it" if folded in self.names else None


class RosterDecider(Decider[Roster]):
    """Assigns and frees agents' names. It asks to be woken while there are orphans to release."""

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
                ancestors = (
                    (event.parent, *roster.live[event.parent].ancestors) if event.parent else ()
                )
                roster.live[party.id] = RosterEntry(
                    party, event.channels, ancestors, event.detached
                )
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
