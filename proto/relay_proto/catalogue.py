"""Every event that Relay has. A process otherwise knows only those whose modules it uses."""

from importlib import import_module
from pkgutil import walk_packages

import relay_proto
from relay_proto.streams import Event


def event_types() -> dict[str, type[Event]]:
    for module in walk_packages(relay_proto.__path__, "relay_proto."):
        import_module(module.name)
    known = Event._by_type.items()
    return {name: kind for name, kind in known if kind.__module__.startswith("relay_proto.")}
