"""A short trial, and proof that the checker can fail.

Both run in `make test-full`. The proof plants a fault for each of the checker's rules.
"""

import asyncio
from copy import deepcopy

import pytest

from tests.chaos import checker
from tests.chaos.trial import trial

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("chaos"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    return asyncio.run(trial(tmp_path_factory.mktemp("chaos"), seed=7, count=8, say=print))


def test_every_rule_holds_through_one_fault_of_each_kind(evidence):
    assert checker.check(evidence) == {}
    assert all(evidence.told[kind] for kind in ("results", "messages", "agreed", "events"))


def first(evidence, kind):
    return next(evidence.events(kind))[1]


def lose(kind):
    return lambda evidence: evidence.log.remove(first(evidence, kind))


def double(kind, fits=lambda event: True):
    def plant(evidence):
        evidence.log.append(next(event for _, event in evidence.events(kind) if fits(event)))

    return plant


def run_again(evidence):
    evidence.ledger.append(evidence.noted("began")[0] | {"attempt": 99})


def swap_two_messages(evidence):
    evidence.told["messages"].reverse()


def type_twice(evidence):
    evidence.ledger.append(evidence.noted("typed")[-1])


def never_type(evidence):
    evidence.ledger[:] = [line for line in evidence.ledger if line["what"] != "typed"]


def change_a_handoff(evidence):
    evidence.told["results"][0]["handoffs"]["last"]["attempt"] += 1


def forget_a_cost(evidence):
    evidence.told["results"][0]["cost_usd"] = 0


PLANTED = {
    checker.nothing_acknowledged_is_missing: [
        *map(lose, ("relay.message.sent", "relay.planrelay.turn_taken", "chaos.go")),
        double("relay.step.answered"),
        change_a_handoff,
    ],
    checker.no_sound_request_is_refused: [lambda e: e.told["refusals"].append("409")],
    checker.the_log_has_no_gap: [lose("relay.step.queued")],
    checker.no_finished_step_runs_again: [run_again],
    checker.no_attempts_overlap: [lambda e: e.ledger.append({"what": "overlapped"})],
    checker.messages_keep_their_order_and_none_is_typed_twice: [
        *(swap_two_messages, type_twice, never_type)
    ],
    checker.each_event_fires_each_trigger_once: [
        double("relay.run.started", lambda event: event["data"]["triggers"]),
        lambda e: e.triggers.append("silent"),
    ],
    checker.costs_add_up: [forget_a_cost, lambda e: setattr(e, "total_cost", e.total_cost + 0.25)],
    checker.every_run_ends: [lambda e: e.log.remove(list(e.events("relay.run.ended"))[-1][1])],
    checker.no_process_is_left: [lambda e: e.processes_left.append(1)],
    checker.a_replay_equals_the_read_models: [lambda e: e.differences.append({"table": "runs"})],
}


@pytest.mark.parametrize("rule", checker.RULES, ids=lambda rule: rule.__name__)
def test_a_planted_fault_breaks_its_rule(evidence, rule):
    for plant in PLANTED[rule]:
        plant(tampered := deepcopy(evidence))
        assert rule.__name__ in checker.check(tampered), plant
