"""Picks the class of session that drives an agent, for the spawner.

Classes are named as `module:Class`, and imported only when an agent needs one.
"""

from collections.abc import Mapping
from pkgutil import resolve_name

from relay_harness.providers.registry import ProviderRegistry
from relay_harness.providers.vendor_cli import VendorProvider
from relay_harness.sessions.base import AgentSession
from relay_proto.agents.values import AgentRuntime

_GENERIC_SESSIONS: Mapping[AgentRuntime, str] = {
    "pty": "relay_harness.sessions.pty.generic:GenericTerminal",
    "headless": "relay_harness.sessions.headless.acp:AcpSession",
}


def session_type(vendor: str | None, runtime: AgentRuntime) -> type[AgentSession]:
    """Return a vendor's session class for a runtime. With no vendor, return the generic one."""
    sessions = _GENERIC_SESSIONS
    if vendor:
        provider = ProviderRegistry().get(vendor)
        assert isinstance(provider, VendorProvider)
        sessions = provider.sessions
    session_class: type[AgentSession] = resolve_name(sessions[runtime])
    return session_class
