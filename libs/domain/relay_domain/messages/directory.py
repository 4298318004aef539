"""The directory decider, which holds a workspace's people and channels, and the address book.

The channels that an agent was spawned in are in the roster. `AddressBook` reads both, to tell the
router whom an address reaches.
"""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from relay_domain.agents.roster import RESERVED_AGENT_NAMES, Roster
from relay_proto.decider import Decider
from relay_proto.errors import NameTaken, UnknownRecipient
from relay_proto.faults import did_you_mean
from relay_proto.messages.commands import AddPerson, CreateChannel
from relay_proto.messages.events import ChannelCreated, MembershipChanged, PersonAdded
from relay_proto.messages.values import DIRECTORY, EVERYONE, RELAY_SENDER, USER, Party
from relay_proto.messages.views import ChannelList, ChannelView
from relay_proto.streams import Command, Done, Event


class ChangeMembership(Command[Done]):
    """Join or leave a channel, for a member whose name the router has resolved."""

    change: MembershipChanged


@dataclass
class Directory:
    """The state of a workspace's directory."""

    people: dict[str, Party] = field(default_factory=lambda: {USER: Party.person(USER)})
    """The people and programs, by their case-folded names."""
    channels: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For each channel, the ids of the members who have joined (True) or left (False)."""


class DirectoryDecider(Decider[Directory]):
    """Adds people and channels, and changes memberships. Repeating a change does nothing."""

    category = DIRECTORY
    state_type = Directory

    def decide(self, state: Directory | None, command: Command[Any], now: datetime) -> list[Event]:
        directory = state or Directory()
        match command:
            case AddPerson() if command.name.casefold() not in directory.people:
                return [PersonAdded(name=command.name)]
            case CreateChannel() if command.channel not in directory.channels:
                return [ChannelCreated(channel=command.channel)]
            case ChangeMembership(change=change):
                was = directory.channels.get(change.channel, {}).get(change.member.id)
                return [] if was == change.joined else [change]
        return []

    def evolve(self, state: Directory | None, event: Event, at: datetime) -> Directory:
        directory = state or Directory()
        match event:
            case PersonAdded():
                directory.people[event.name.casefold()] = Party.person(event.name)
            case ChannelCreated():
                directory.channels[event.channel] = {}
            case MembershipChanged():
                directory.channels.setdefault(event.channel, {})[event.member.id] = event.joined
        return directory


_MENTION = re.compile(r"(?<![\w@])@(\w[\w-]{0,63})")


@dataclass(frozen=True)
class AddressBook:
    """Resolves names and channels, from a workspace's roster and directory."""

    roster: Roster
    directory: Directory

    def resolve(self, sender: Party, to: str, text: str) -> tuple[str, list[Party]]:
        """Return the address in its stored form, and its recipients.

        A message to a channel also reaches whoever its text mentions. A message to a channel or to
        everyone does not reach its sender.
        """
        if to == EVERYONE:
            parties = [member.party for member in self.roster.live.values()]
        elif to.startswith("#"):
            to = f"#{self.channel(to)}"
            mentioned = (self._find(name.rstrip("-")) for name in set(_MENTION.findall(text)))
            parties = [*self._members(to[1:]), *sorted(filter(None, mentioned), key=str)]
        else:
            party = self.party(to)
            return party.name, [party]
        return to, list({party.id: party for party in parties if party.id != sender.id}.values())

    def party(self, name: str) -> Party:
        """Return the live agent or the person with this name, or raise `UnknownRecipient`."""
        if found := self._find(name.removeprefix("@")):
            return found
        known = [
            *self.roster.live_names(),
            *(person.name for person in self.directory.people.values()),
        ]
        if name in self.roster.ended.values():
            raise UnknownRecipient("That agent has ended. `relay agents` lists the live ones.")
        if self.roster.id_of(name):
            raise UnknownRecipient(f"{name!r} has ended.{did_you_mean(name, known)}")
        known += [f"#{channel}" for channel in self._channels()]
        raise UnknownRecipient(f"Nobody here is named {name!r}.{did_you_mean(name, known)}")

    def channel(self, name: str) -> str:
        """Return an existing channel's name in its stored form, or raise `UnknownRecipient`."""
        channel = name.removeprefix("#").lower()
        if channel not in self._channels():
            offer = did_you_mean(f"#{channel}", (f"#{known}" for known in self._channels()))
            raise UnknownRecipient(f"There is no channel #{channel}. Joining makes one.{offer}")
        return channel

    def is_new_sender(self, sender: Party) -> bool:
        """Return whether a person or a program is not in the directory yet.

        Raise `NameTaken` if the sender uses an agent's name or Relay's.
        """
        if sender.is_agent or sender == RELAY_SENDER:
            return False
        name = sender.name.casefold()
        if self.roster.named(name) or (name in RESERVED_AGENT_NAMES and name != USER):
            raise NameTaken(f"{sender.name!r} is an agent's name, or Relay's. Choose another.")
        return name not in self.directory.people

    def channel_list(self) -> ChannelList:
        """Return every channel with its members."""
        views = [
            ChannelView(name=name, members=[party.name for party in self._members(name)])
            for name in self._channels()
        ]
        return ChannelList(channels=views)

    def _find(self, name: str) -> Party | None:
        member = self.roster.named(name) or self.roster.live.get(name)
        return member.party if member else self.directory.people.get(name.casefold())

    def _channels(self) -> list[str]:
        return sorted({*self.roster.channels, *self.directory.channels})

    def _members(self, channel: str) -> list[Party]:
        changes = self.directory.channels.get(channel, {})
        agents = [
            entry.party
            for id, entry in self.roster.live.items()
            if changes.get(id, channel in entry.channels)
        ]
        people = [person for person in self.directory.people.values() if changes.get(person.id)]
        return [*agents, *people]
