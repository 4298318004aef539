"""Which session drives which CLI. Each is imported when it is first needed."""

from collections.abc import Mapping
from pkgutil import resolve_name

from relay_harness.providers.registry import ProviderRegistry
from relay_harness.providers.vendor_cli import VendorProvider
from relay_harness.sessions.base import AgentSession
from relay_proto.agents.values import AgentRuntime

_OF_ANY_PROGRAM: Mapping[AgentRuntime, str] = {
    "pty": "relay_harness.sessions.pty.generic:GenericTerminal",
    "headless": "relay_harness.sessions.headless.acp:AcpSession",
}


def session_type(vendor: str | None, runtime: AgentRuntime) -> type[AgentSession]:
    sessions = _OF_ANY_PROGRAM
    if vendor:
        provider = ProviderRegistry().get(vendor)
        assert isinstance(provider, VendorProvider)
        sessions = provider.sessions
    kind: type[AgentSession] = resolve_name(sessions[runtime])
    return kind
