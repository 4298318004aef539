"""Waiting for an event."""

from datetime import timedelta

import pytest

from relay import FlowDefinitionError, step
from relay_proto.decider import StreamSchedule
from tests.support.runs import (
    START,
    cancel,
    close_waits,
    each,
    ended,
    flow_of,
    given,
    given_input,
    heard,
    listen,
    listening,
    offer,
    queued,
    resume,
    script,
    time_passes,
    unpaused,
    wake,
)


def test_a_run_pauses_for_an_event_and_its_handoff_is_the_event():
    run = given(ci=listen(output={"handoff": "build"}), ship=script("ci"))
    assert (run.schedule, run.facts.waits[0].event) == (StreamSchedule(paused=True), "ci.done")
    run.when(offer("a", kind="ci.began")).then_nothing()
    run.when(offer("b", {"ok": 1}))
    run.then(heard("ci", key="b"), ended("ci", "succeeded"), unpaused(), queued("ship"))
    assert (run.handoffs["build"]["data"], run.answer.unheard) == ({"ok": 1}, ())


@pytest.mark.parametrize(
    ("wanted", "data", "fits"),
    [
        ("main", {"ref": "main"}, True),
        ("main", {"ref": "Main"}, False),
        ("main", {}, False),
        ("main", "ref", False),
        (42, {"ref": 42}, True),
        (42, {"ref": "42"}, True),
        (True, {"ref": 1}, False),
        (None, {"ref": None}, True),
        ({"from": "input.ref"}, {"ref": "v1"}, True),
        ({"from": "input.ref"}, {"ref": "input.ref"}, False),
        ({"from": "input.other", "required": False}, {}, True),
    ],
)
def test_a_match_compares_a_path_with_a_value_or_a_reference(wanted, data, fits):
    run = given_input({"ref": "v1"}, ci=listen(match={"data.ref": wanted})).after(offer("a", data))
    assert run.facts.status == ("succeeded" if fits else "paused")


def test_a_run_takes_an_event_once_even_after_a_snapshot():
    run = given(one=listen(), two=listen()).after(offer("a"))
    run.run = run.restored()
    run.when(offer("a")).then_nothing()
    assert run.answer.unheard == ("two",)
    assert run.when(offer("b")).facts.status == "succeeded"


def test_each_item_of_a_map_waits_for_its_own_event():
    body = {"ci": listen(match={"data.n": {"from": "item"}}, output={"handoff": "event"})}
    run = given_input([7, 8], all=each(body, output={"handoff": "events"}))
    run.after(offer("late", {"n": 8}), offer("later", {"n": 7}))
    assert [event["id"] for event in run.handoffs["events"]] == ["later", "late"]


def test_a_wait_times_out_only_once_all_earlier_events_have_been_offered():
    run = given(ci=listen(timeout=60, on_fail="report"), report=script())
    assert run.schedule.wake_at == START + timedelta(seconds=60)
    run.when(wake(100)).then_nothing()
    assert run.schedule.wake_at > run.now
    run.when(close_waits(ago=41)).then_nothing()
    run.when(offer("late", ago=39)).then_nothing()
    run.when(close_waits()).then(
        ended("ci", "failed", route="report"), unpaused(), queued("report")
    )
    assert run.facts.steps["ci"].error.code == "TIMEOUT"


def test_an_event_that_came_in_time_counts_however_late_it_is_offered():
    run = given(ci=listen(timeout=60)).after(time_passes(100), offer("a", ago=40))
    assert run.facts.status == "succeeded"


def test_an_event_that_does_not_fit_the_schema_fails_the_step():
    output = {"handoff": "build", "schema": {"type": "object", "required": ["subject"]}}
    assert given(ci=listen(output=output)).after(offer("a")).facts.error.code == "HANDOFF_SCHEMA"


def test_a_cancelled_run_takes_no_event_and_listens_again_when_it_is_resumed():
    run = given(ci=listen(timeout=5)).after(cancel())
    assert (run.facts.waits, run.schedule.wake_at) == ((), None)
    run.when(offer("a")).then_nothing()
    assert listening("ci")[0] in map(type, run.when(resume()).events)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "exactly one of"),
        ({"event": "a", "seconds": 1}, "exactly one of"),
        ({"seconds": 1, "match": {"id": "1"}}, "goes with 'event'"),
        ({"event": "ci.*"}, "no '\\*'"),
        ({"event": "relay.step.ended"}, "bookkeeping"),
        ({"event": "a", "match": {"Data.x": 1}}, "no path into an event"),
        ({"event": "a", "match": {"id": float("nan")}}, "Not JSON"),
    ],
)
def test_a_wait_that_cannot_work_is_refused(fields, said):
    with pytest.raises(FlowDefinitionError, match=said):
        step.wait(**fields)


def test_references_in_a_match_are_checked_and_a_bare_one_is_warned_of():
    with pytest.raises(FlowDefinitionError, match="No step writes the handoff 'pr'"):
        flow_of({"ci": listen(match={"id": {"from": "handoff.pr"}})})
    [warning] = flow_of({"ci": listen(match={"id": "input.pr"})}).warnings()
    assert '{"from": "input.pr"}' in warning.message
