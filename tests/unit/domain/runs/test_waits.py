"""Letting time pass."""

from datetime import timedelta

import pytest

from relay_proto.decider import StreamSchedule
from tests.support.runs import (
    START,
    answer,
    ask,
    each,
    ended,
    given,
    given_input,
    paused,
    queued,
    script,
    succeeds,
    wait,
    wake,
)


def test_a_wait_ends_at_its_time_and_not_before():
    run = given(nap=wait(timedelta(days=90)), b=script("nap"))
    assert run.schedule == StreamSchedule(wake_at=START + timedelta(days=90))
    run.when(wake(90 * 86400 - 0.001)).then_nothing()
    run.when(wake(0.001)).then(ended("nap", "succeeded"), queued("b"))
    run.when(wake()).then_nothing()


def test_it_counts_from_when_its_turn_comes():
    run = given(gate=ask(), nap=wait(5, "gate")).after(wake(100), answer(ok=True))
    assert run.schedule.wake_at == START + timedelta(seconds=105)


def test_a_wait_of_no_time_needs_no_wake_up():
    assert given(nap=wait(0), b=script("nap")).due == ["b"]


def test_it_holds_no_slot_and_needs_none_to_end():
    run = given({"parallelism": 1}, nap=wait(5), a=script())
    assert (run.statuses["nap"], run.due) == ("waiting", ["a"])
    run.when(wake(5)).then(ended("nap", "succeeded"))
    assert run.when(succeeds("a")).facts.status == "succeeded"


def test_a_run_is_not_paused_while_a_timer_runs():
    run = given(nap=wait(5), gate=ask())
    assert run.facts.status == "running"
    run.when(wake(5)).then(ended("nap", "succeeded"), paused())


def test_a_late_wake_up_ends_all_that_are_due_the_earliest_first():
    run = given(a=wait(9), b=wait(3), c=wait(20))
    run.when(wake(10)).then(ended("b", "succeeded"), ended("a", "succeeded"))
    assert run.schedule.wake_at == START + timedelta(seconds=20)


@pytest.mark.parametrize(("seconds", "code"), [(10, None), (10.001, "TIMEOUT")])
def test_a_wait_may_last_as_long_as_its_timeout_and_no_longer(seconds, code):
    run = given(nap=wait(seconds, timeout=10)).when(wake(10))
    assert (run.run.ended, run.facts.error and run.facts.error.code) == (True, code)


def test_its_handoff_is_null():
    assert given(nap=wait(0, output={"handoff": "h"})).handoffs == {"h": None}


def test_an_item_that_waits_keeps_its_place_in_its_map():
    run = given_input([5, 6], m=each({"nap": wait(5)}, concurrency=1))
    assert run.when(wake(100)).statuses["m[1].nap"] == "waiting"
    assert run.when(wake(5)).facts.status == "succeeded"
