import pytest

from relay.planrelay.handle import _parse_pilot
from relay_proto.errors import InvalidRequest


def test_a_pilot_is_given_as_a_vendor_a_model_and_a_folder():
    pilot = _parse_pilot("agent_a", "codex/large:/repo")
    assert (pilot.cli, pilot.model, pilot.cwd) == ("codex", "large", "/repo")


def test_a_pilot_that_is_no_vendor_is_refused():
    with pytest.raises(InvalidRequest, match=r"agent_a\.cli.*'claude', 'codex', 'gemini' or"):
        _parse_pilot("agent_a", "vim:/repo")
