"""Each built-in agent CLI has a name, an entry point and sessions."""

from typing import get_args

import pytest

from relay_harness.providers.registry import vendor_names
from relay_harness.sessions.base import AgentSession
from relay_harness.sessions.registry import session_type
from relay_proto.agents.values import AgentRuntime


def test_the_vendors_are_the_providers_that_have_sessions():
    assert vendor_names() == ("claude", "codex", "gemini", "opencode")


@pytest.mark.parametrize("runtime", get_args(AgentRuntime))
@pytest.mark.parametrize("vendor", vendor_names())
def test_each_vendor_has_a_session_of_its_own_for_each_runtime(vendor, runtime):
    """The session for any program would not hold it to a `permission_mode`."""
    kind = session_type(vendor, runtime)
    assert issubclass(kind, AgentSession)
    assert kind is not session_type(None, runtime)
