"""Relay runs teams of coding agents durably.

This package is the SDK. Import what you need from `relay` itself, and the mock provider from
`relay.testing`. There are three ways in:

- `create_orchestrator` runs flows, which `define_flow` and `step` describe.
- `AgentRelay` spawns agents and exchanges messages with them.
- `PlanRelay` has two agents discuss a change until they agree on a contract.

Each feature has a subpackage: `runs`, `agents`, `messages`, `planrelay`, `events` and `workspaces`.
Beside them, `stack` finds the gateway, `connection` and `caller` send it requests, and `home` and
`settings` read the user's files. Start reading at `relay.runs.orchestrator`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

# The exported names are listed in three `public` modules, each loaded when a name is first used.
# So a process that needs only `relay.home`, as a service does, starts without the SDK.
if TYPE_CHECKING:
    from relay.agents.public import *  # noqa: F403
    from relay.planrelay.public import *  # noqa: F403
    from relay.public import *  # noqa: F403
else:
    _PUBLIC_MODULES = ("relay.public", "relay.agents.public", "relay.planrelay.public")

    def __getattr__(name):
        modules = map(import_module, _PUBLIC_MODULES)
        if name == "__all__":
            return [exported for module in modules for exported in module.__all__]
        # `from relay import home` asks here before it looks for a submodule.
        if name.isidentifier() and not find_spec(f"relay.{name}"):
            for module in modules:
                if name in module.__all__:
                    return getattr(module, name)
        raise AttributeError(f"module 'relay' has no attribute {name!r}")

    def __dir__():
        return [*globals(), *__getattr__("__all__")]
