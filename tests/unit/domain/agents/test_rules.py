"""What may happen to an agent, and to its name."""

from datetime import timedelta

import pytest

from relay_domain.agents.decide import (
    Admit,
    AgentDecider,
    EndIncarnation,
    ReportIncarnation,
    StartIncarnation,
)
from relay_domain.agents.roster import RosterDecider
from relay_domain.agents.state import has_reached
from relay_proto.agents.commands import ReleaseAgent, SubmitResult
from relay_proto.agents.events import (
    AgentBusy,
    AgentLeaseReplaced,
    AgentReady,
    AgentSpawned,
    AgentStarted,
    TaskStateChanged,
    TurnEnded,
)
from relay_proto.agents.values import AgentSpec
from relay_proto.content import Content
from relay_proto.errors import (
    AgentEnded,
    Forbidden,
    IdempotencyConflict,
    InvalidResult,
    LimitExceeded,
    NameTaken,
)
from relay_proto.spend import Spend, SpendTotal
from tests.support.deciders import Driven

SCHEMA = Content(
    text='{"properties": {"notes": {"items": {"type": "string"}}}, "required": ["ok"]}'
)


def started(life):
    return AgentStarted(life=life, node="node", holder=f"lease-{life}")


def admit(name="Bot", parent=None, spec=None, **fields):
    spec = AgentSpec(cli="cat", **spec or {})
    new = AgentSpawned(name=name, spec=spec, parent=parent, spawned_by="user", nonce="n", **fields)
    return Admit(agent_id=name.lower(), spawned=new, started=started(1))


def report(*facts, life=1):
    return ReportIncarnation(agent_id="bot", life=life, facts=facts)


def end(life=1, **fields):
    return EndIncarnation(agent_id="bot", life=life, reason="It ended.", **fields)


def release(id="bot"):
    return ReleaseAgent(agent_id=id, reason="It was released.")


def result(json, final=True):
    return SubmitResult(agent_id="bot", data=Content(text=json), final=final)


@pytest.fixture
def agent():
    yield (agent := Driven(AgentDecider()))
    assert agent.survives_storage()


@pytest.fixture
def roster():
    yield (roster := Driven(RosterDecider()))
    assert roster.survives_storage()


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_turn_that_its_spawners_death_cuts_off_is_counted_once(agent, has_ended):
    spend = [Spend(model="m", cost_usd=0.5)]
    agent.do(admit(spec={"restart": {}}))
    agent.do(report(AgentReady(), AgentBusy(), AgentBusy(spend=spend)))
    if has_ended:
        agent.do(report(TurnEnded(status="completed", spend=spend, started_at=agent.now)))
    agent.do(end(lost_with="lease-1"))
    total = SpendTotal.of(agent.state.spend_so_far)
    assert (total.cost_usd, total.cost_incomplete) == (0.5, not has_ended)


def test_an_agent_is_released_only_once_its_process_has_ended(agent):
    agent.do(admit(spec={"restart": {}}, keeper="keeper:1"))
    assert agent.schedule.holders == ("keeper:1", "lease-1")
    agent.do(release())
    assert (agent.state.status, agent.schedule.holders) == ("starting", ("lease-1",))
    assert agent.schedule.wake_at
    assert agent.do(release()) == []
    agent.do(end(exit_code=143))
    assert (agent.state.status, agent.schedule.closed) == ("released", True)
    assert agent.do(release()) == []


def test_a_crash_is_restarted_later_each_time_until_the_limit(agent):
    agent.do(admit(spec={"restart": {"max": 2, "backoff": 3}}))
    for life, pause in [(1, 3), (2, 6)]:
        agent.do(report(AgentReady(), life=life))
        agent.do(end(life, exit_code=1))
        assert agent.schedule.wake_at == agent.now + timedelta(seconds=pause)
        assert not has_reached(agent.state, "ready")
        assert agent.do(StartIncarnation(agent_id="bot", started=started(life + 1)))
        assert agent.do(StartIncarnation(agent_id="bot", started=started(life + 1))) == []
    agent.do(end(3, exit_code=1))
    assert (agent.state.status, agent.state.exit_code) == ("exited", 1)


def test_a_clean_exit_is_no_crash(agent):
    agent.do(admit(spec={"restart": {}}))
    agent.do(end(exit_code=0))
    assert agent.state.status == "exited"


def test_one_that_waits_for_its_restart_is_released_at_once(agent):
    agent.do(admit(spec={"restart": {}}))
    agent.do(end())
    agent.do(release())
    assert agent.state.status == "released"
    assert agent.do(StartIncarnation(agent_id="bot", started=started(2))) == []


def test_an_incarnation_that_was_given_up_can_report_nothing(agent):
    agent.do(admit(spec={"restart": {}}))
    agent.do(end(lost_with="lease-1"))
    agent.do(StartIncarnation(agent_id="bot", started=started(2)))
    for command in (report(AgentReady()), end()):
        with pytest.raises(AgentEnded):
            agent.do(command)


def test_one_that_its_spawner_has_kept_is_not_lost_with_the_old_lease(agent):
    agent.do(admit())
    agent.do(report(AgentLeaseReplaced(holder="newer")))
    with pytest.raises(IdempotencyConflict):
        agent.do(end(lost_with="lease-1"))


def test_it_is_not_idle_before_its_task_and_a_task_that_was_cut_off_is_unconfirmed(agent):
    agent.do(admit(task=Content(text="Do it."), spec={"restart": {}}))
    agent.do(report(AgentReady()))
    assert (has_reached(agent.state, "ready"), has_reached(agent.state, "idle")) == (True, False)
    agent.do(report(TaskStateChanged(state="injected")))
    agent.do(end())
    assert agent.state.task_state == "unconfirmed"


def test_an_invalid_result_is_refused_with_every_path_and_only_a_final_one_settles(agent):
    agent.do(admit(result_schema=SCHEMA))
    with pytest.raises(InvalidResult) as refused:
        agent.do(result('{"notes": ["a", 2]}'))
    assert sorted(fault.path for fault in refused.value.faults) == ["data", "data.notes.1"]
    assert agent.do(result('{"ok": 1}', final=False))
    assert not has_reached(agent.state, "result")
    agent.do(result('{"ok": 2}'))
    with pytest.raises(InvalidResult, match="stored already"):
        agent.do(result('{"ok": 3}'))
    assert agent.state.result.data.value == {"ok": 2}


def test_a_name_is_taken_in_any_case_until_its_agent_ends(roster):
    roster.do(admit("Claude"))
    for name in ("CLAUDE", "User"):
        with pytest.raises(NameTaken, match=f"Try '{name.capitalize()}-2'"):
            roster.do(admit(name))
    roster.do(release("claude"))
    assert (roster.state.id_of("claude"), roster.state.named("claude")) == ("claude", None)
    assert roster.do(release("claude")) == []
    assert roster.do(admit("claude"))


@pytest.mark.parametrize(
    ("cli", "stem", "name"),
    [
        ("claude", None, "Claude-2"),
        ("opencode", "OpenCode", "OpenCode"),
        ("/opt/my bot.sh", None, "My-bot-sh"),
        ("[", None, "Agent"),
    ],
)
def test_the_default_name_comes_from_the_cli(roster, cli, stem, name):
    roster.do(admit("Claude"))
    assert roster.state.free_name(cli, stem=stem) == name


def test_depth_and_number_are_limited(roster, set_limits):
    set_limits(agents=4)
    for name, parent in [("A", None), ("B", "a"), ("C", "b")]:
        roster.do(admit(name, parent))
    with pytest.raises(LimitExceeded, match="depth 4, past the limit of 3"):
        roster.do(admit("D", "c"))
    roster.do(admit("D", "b"))
    with pytest.raises(LimitExceeded, match="RELAY_MAX_AGENTS"):
        roster.do(admit("E"))


def test_children_end_with_their_parent_unless_they_are_detached(roster):
    roster.do(admit("A"))
    roster.do(admit("Child", "a"))
    roster.do(admit("Free", "a", spec={"detached": True}))
    assert not roster.schedule.wake_at
    roster.do(release("a"))
    assert (roster.state.orphans(), bool(roster.schedule.wake_at)) == (["child"], True)
    with pytest.raises(Forbidden):
        roster.do(admit("Late", "a"))
