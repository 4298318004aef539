"""What an autopilot does next."""

import pytest

from relay_domain.agents.state import AgentState
from relay_domain.planrelay.autopilot import AutopilotDecider, RecordFact
from relay_domain.planrelay.autopilot_actions import (
    Observation,
    ObservedRelay,
    ReleasePilot,
    SpawnPilot,
    next_autopilot_action,
    with_all_pilots,
)
from relay_domain.planrelay.decide.seats import SeatPilots
from relay_proto.agents.events import AgentSpawned
from relay_proto.agents.values import AgentSpec
from relay_proto.planrelay import commands
from relay_proto.planrelay.commands import StartAutopilot, StopAutopilot
from relay_proto.planrelay.events import AutopilotStopped, PilotsObserved, PilotsSeated, PilotWoken
from relay_proto.planrelay.values import AutopilotOptions, Pilot
from relay_proto.spend import UNKNOWN_SPEND, Spend
from tests.support.deciders import Driven
from tests.support.planrelay import A, B, Table, agreed, refused

PILOT = Pilot(cli="claude", cwd="/repo")


def start(*seats, **options):
    pilots, ids = dict.fromkeys(seats, PILOT), {A: "a", B: "b"}
    return StartAutopilot(
        relay_id="r", pilots=pilots, agent_ids=ids, options=AutopilotOptions(**options)
    )


class Scenario:
    def __init__(self, **options):
        self.table, self.autopilot = Table(), Driven(AutopilotDecider())
        self.agents, self.has_messages, self.watched_since = {}, False, self.table.now
        self.autopilot.do(start(A, B, **options))

    def move(self):
        """Makes the next one, and any observation before it."""
        table, state = self.table, self.autopilot.state
        standing = ObservedRelay.of(table.state)
        move = next_autopilot_action(
            Observation(
                state, standing, self.agents, self.has_messages, table.now, self.watched_since
            )
        )
        if isinstance(move, SpawnPilot):
            spawned = AgentSpawned(name=move.seat, spec=AgentSpec(cli="x"), spawned_by="", nonce="")
            self.agents[move.seat] = AgentState(spawned, table.now, status="idle")
        elif isinstance(move, ReleasePilot):
            self.agents[move.seat].ended_at = table.now
        elif move:
            if isinstance(move, PilotsSeated):
                table.holders |= state.started.agent_ids
                table.send(SeatPilots, agent_ids=state.started.agent_ids, clients={A: "", B: ""})
            self.autopilot.do(RecordFact(version=state.version, fact=move))
        return self.move() if isinstance(move, PilotsObserved) else move

    def stop(self):
        stopping = self.move()
        assert [self.move() for _ in range(4)][-2:] in ([AutopilotStopped(), None], [None, None])
        assert self.autopilot.schedule.closed
        assert all(agent.ended_at for agent in self.agents.values())
        return stopping.cause, stopping.reason


def under_way(**options):
    scenario = Scenario(**options)
    assert [scenario.move() for _ in range(3)] == [SpawnPilot(A), SpawnPilot(B), PilotsSeated()]
    return scenario


def woken(move):
    assert isinstance(move, PilotWoken)
    return move.seat, move.attempt


def test_whoever_is_due_is_woken_once_no_agent_is_busy_and_no_message_waits():
    scenario = under_way()
    assert woken(scenario.move()) == (A, 1)
    scenario.has_messages = True
    assert scenario.move() is None
    scenario.has_messages, scenario.agents[A].status = False, "busy"
    scenario.table.say(A)
    assert scenario.move() is None
    scenario.agents[A].status = "idle"
    assert woken(scenario.move()) == (B, 1)
    assert scenario.autopilot.survives_storage()


def test_an_agent_that_does_nothing_is_woken_three_times_and_no_more():
    scenario = under_way()
    assert [woken(scenario.move()) for _ in range(3)] == [(A, 1), (A, 2), (A, 3)]
    cause, reason = scenario.stop()
    assert (cause, "`relay screen agent_a`" in reason) == ("failed", True)


def test_it_waits_for_the_last_turns_cost_and_then_releases_both():
    scenario = under_way()
    table = scenario.table
    table.say(converged=True)
    table.say(converged=True)
    table.propose()
    scenario.agents[B].status = "busy"
    table.review()
    assert scenario.move() is None
    scenario.agents[B].status, scenario.agents[B].spend = "idle", [Spend(model="m", cost_usd=0.5)]
    assert scenario.stop() == ("finished", "The Relay is agreed.")
    assert scenario.autopilot.state.view().cost_usd == 0.5


def test_it_stops_at_its_budget_which_counts_the_earlier_autopilots_too():
    scenario = under_way(max_budget_usd=1)
    scenario.agents[A].spend = [Spend(model="m", cost_usd=0.99), UNKNOWN_SPEND]
    assert woken(scenario.move()) == (A, 1)
    scenario.agents[B].spend = [Spend(model="m", cost_usd=0.01)]
    assert scenario.stop()[0] == "budget"
    scenario.agents = {}
    scenario.autopilot.do(start(A, B, max_budget_usd=1))
    assert scenario.stop()[0] == "budget"
    assert scenario.agents == {}


def test_a_budget_cannot_be_kept_for_a_model_with_no_price():
    scenario = under_way(max_budget_usd=1)
    scenario.agents[A].spend = [Spend(model="home-made")]
    assert "'home-made' has no known price" in scenario.stop()[1]


@pytest.mark.parametrize("status", ["busy", "blocked", "starting"])
def test_it_stops_when_a_turn_passes_its_deadline_but_an_outage_does_not_count(status):
    scenario = under_way(turn_seconds=60)
    scenario.agents[A].status = status
    scenario.table.wait(3600)
    scenario.watched_since = scenario.table.now
    scenario.table.wait(60)
    assert scenario.move() is None
    scenario.table.wait(1)
    cause, reason = scenario.stop()
    assert (cause, f"agent_a was {status}" in reason) == ("deadline", True)


def test_it_waits_for_a_concern_with_no_deadline():
    scenario = under_way(turn_seconds=60)
    table = scenario.table
    table.send(commands.RaiseConcern, text="Wait.")
    table.say(converged=True)
    table.say(converged=True)
    table.propose()
    table.review()
    table.wait(3600)
    assert scenario.move() is None


@pytest.mark.parametrize(
    ("happens", "cause"),
    [
        (lambda scenario: scenario.table.send(commands.CancelRelay), "finished"),
        (lambda scenario: scenario.table.send(commands.InviteSeat, seat=B, nonce="n"), "owner"),
        (lambda scenario: setattr(scenario.agents[B], "ended_at", scenario.table.now), "failed"),
    ],
)
def test_it_stops_in_the_middle_of_a_turn_if_it_cannot_go_on(happens, cause):
    scenario = under_way()
    scenario.agents[A].status = "busy"
    happens(scenario)
    assert scenario.stop()[0] == cause


def test_there_is_one_at_a_time_and_a_fact_from_an_older_state_is_dropped():
    autopilot = under_way().autopilot
    refused("AUTOPILOT_RUNNING", autopilot.do, start(A, B))
    version = autopilot.state.version
    assert len(autopilot.do(StopAutopilot(relay_id="r"))) == 1
    assert autopilot.do(StopAutopilot(relay_id="r")) == []
    assert autopilot.do(RecordFact(version=version, fact=PilotsSeated())) == []


def test_a_seat_that_is_left_out_keeps_its_last_pilot_or_whoever_joined_by_hand():
    table, last = Table(), under_way().autopilot.state
    [fault] = refused("INVALID_REQUEST", with_all_pilots, start(A), table.state, None).faults
    assert fault.path == B
    assert with_all_pilots(start(), table.state, last).pilots == {A: PILOT, B: PILOT}
    table.join(B)
    assert with_all_pilots(start(), table.state, last).agent_ids == {A: "a"}
    refused("DISCUSSION_CLOSED", with_all_pilots, start(A, B), agreed().state, None)


def test_the_author_is_woken_once_for_each_concern_about_its_accepted_contract():
    scenario = under_way(turn_seconds=60)
    table = scenario.table
    table.say(converged=True)
    table.say(converged=True)
    table.propose()
    table.send(commands.RaiseConcern, text="Wait.")
    table.review()
    assert (woken(scenario.move()), scenario.move()) == ((A, 1), None)
    table.wait(3600)
    table.send(commands.RaiseConcern, text="And this.")
    assert woken(scenario.move()) == (A, 1)
    scenario.agents[A].status = "busy"
    assert scenario.move() is None
    assert [concern.id for concern in table.task(A).concerns] == ["C1", "C2"]
