"""The people and the channels of a workspace. An agent's first channels are in the roster."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from relay_proto.decider import Decider
from relay_proto.messages.commands import AddPerson, CreateChannel
from relay_proto.messages.events import ChannelCreated, MembershipChanged, PersonAdded
from relay_proto.messages.values import DIRECTORY, USER, Party
from relay_proto.streams import Command, Done, Event


class ChangeMembership(Command[Done]):
    change: MembershipChanged


@dataclass
class Directory:
    people: dict[str, Party] = field(default_factory=lambda: {USER: Party.person(USER)})
    """By their folded names."""
    channels: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For each, the ids of those who have joined (True) or left."""


class DirectoryDecider(Decider[Directory]):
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
