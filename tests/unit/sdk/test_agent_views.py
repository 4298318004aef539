from datetime import UTC, datetime

from relay.agents.handle import newer_view, view_after
from relay_proto.agents.events import AgentBusy, AgentCrashed, AgentStarted, TurnEnded
from relay_proto.agents.views import AgentView
from relay_proto.spend import Spend, Usage

NOW = datetime(2026, 1, 1, tzinfo=UTC)
IDLE = AgentView(
    id="a",
    workspace="w",
    name="A",
    cli="sh",
    runtime="pty",
    status="idle",
    spawned_at=NOW,
    version=5,
    usage=Usage(input_tokens=10),
)
TURN = TurnEnded(
    status="completed", started_at=NOW, spend=[Spend(model="m", usage=Usage(input_tokens=3))]
)


def test_a_turn_counts_once_whether_its_event_or_an_answer_comes_first():
    once = view_after(IDLE, TURN, 6, NOW)
    assert (once.version, once.usage.input_tokens) == (6, 13)
    assert view_after(once, TURN, 6, NOW) is once


def test_an_answer_that_an_event_has_overtaken_changes_nothing():
    busy = view_after(IDLE, AgentBusy(), 6, NOW)
    assert newer_view(busy, IDLE).status == newer_view(IDLE, busy).status == "busy"


def test_after_a_gap_only_the_gateway_can_tell():
    assert view_after(IDLE, TURN, 7, NOW) is None


def test_a_crash_that_is_followed_by_a_restart_is_no_end():
    crashed = view_after(IDLE, AgentCrashed(life=1, exit_code=3, reason="", restart_at=NOW), 6, NOW)
    assert (crashed.status, crashed.exit_code, crashed.ended_at) == ("starting", 3, None)
    assert view_after(crashed, AgentStarted(life=2, node="n", holder="h"), 7, NOW).exit_code is None
