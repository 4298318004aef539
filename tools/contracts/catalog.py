"""Every event and command, found by importing all of `relay_proto`, so that none is forgotten."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

import relay_proto
from relay_proto.events.inbound import EventReceived
from relay_proto.json_schemas import subclasses
from relay_proto.streams import Command, Event, Message


def events() -> list[type[Event]]:
    """Relay's own. One from outside leaves as it came, and not as the log holds it."""
    kinds = (kind for kind in _messages() if issubclass(kind, Event) and kind is not EventReceived)
    return sorted((kind for kind in kinds if "type" in vars(kind)), key=lambda kind: kind.type)


def commands() -> list[type[Command[Any]]]:
    """Those that travel on the bus. The others never leave their service."""
    kinds = (kind for kind in _messages() if issubclass(kind, Command))
    return sorted((kind for kind in kinds if "subject" in vars(kind)), key=lambda k: k.subject)


@cache
def _messages() -> set[type[Message]]:
    for module in pkgutil.walk_packages(relay_proto.__path__, "relay_proto."):
        import_module(module.name)
    return set(subclasses(Message))
