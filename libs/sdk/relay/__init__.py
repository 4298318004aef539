"""Relay runs teams of coding agents durably."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

# Each list of names is loaded at the first use of one. So a process that needs only `relay.home`,
# as a service does, starts without the SDK.
if TYPE_CHECKING:
    from relay.agents.public import *  # noqa: F403
    from relay.planrelay.public import *  # noqa: F403
    from relay.public import *  # noqa: F403
else:
    _LISTS = ("relay.public", "relay.agents.public", "relay.planrelay.public")

    def __getattr__(name):
        if name == "__all__":
            return [offered for module in _LISTS for offered in import_module(module).__all__]
        # `from relay import home` asks here before it looks for a module.
        if name.isidentifier() and not find_spec(f"relay.{name}"):
            for module in map(import_module, _LISTS):
                if name in module.__all__:
                    return getattr(module, name)
        raise AttributeError(f"module 'relay' has no attribute {name!r}")

    def __dir__():
        return [*globals(), *__getattr__("__all__")]
