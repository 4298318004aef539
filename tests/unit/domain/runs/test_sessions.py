"""Steps that continue one conversation."""

import pytest

from tests.support.runs import (
    VERDICT,
    branch,
    cancel,
    claim,
    each,
    fails,
    given,
    given_input,
    loop,
    lose,
    prompt,
    report,
    resume,
    succeeds,
    wake,
    writes,
)


def talk(*depends_on, **fields):
    return prompt(*depends_on, session="chat", **fields)


def continues(run, name):
    return run.when(claim(name)).answer.assignment.resume_session


def test_a_step_continues_where_the_last_of_its_session_left_off():
    run = given(a=talk(), b=talk("a"), c=talk("b"), d=prompt("a"), e=prompt("a", session="other"))
    assert continues(run, "a") is None
    run.after(succeeds("a", session_id="1"))
    assert [continues(run, name) for name in "bde"] == ["1", None, None]
    assert continues(run.after(succeeds("b", session_id="2")), "c") == "2"


def test_the_steps_of_a_session_take_turns_and_hold_no_slot_meanwhile():
    run = given({"parallelism": 2}, a=talk(), b=talk(), c=prompt())
    assert run.due == ["a", "c"]
    assert run.when(succeeds("a")).due == ["b", "c"]


def test_a_step_keeps_its_turn_through_its_retries_and_passes_it_on_when_it_fails():
    run = given(a=talk(max_retries=1, on_fail="continue"), b=talk())
    assert run.when(fails("a", session_id="1")).due == []
    assert continues(run.after(wake(2)), "a") == "1"
    assert continues(run.after(fails("a")), "b") == "1"


def test_a_skipped_step_takes_no_turn():
    run = given(test=branch({1: "a"}), a=talk(), b=talk("test"))
    assert run.when(succeeds("test", exit_code=0)).due == ["b"]


def test_a_session_goes_on_through_the_iterations_of_a_loop():
    run = given(fix=loop({"a": talk(output=VERDICT)}))
    assert continues(run.after(writes("fix[0].a", "no", session_id="1")), "fix[1].a") == "1"


def test_a_session_used_only_in_a_maps_body_is_one_for_each_item():
    run = given_input([5, 6], m=each({"a": talk(), "b": talk("a")}))
    assert run.due == ["m[0].a", "m[1].a"]
    run.after(succeeds("m[0].a", session_id="0"), succeeds("m[1].a", session_id="1"))
    assert [continues(run, f"m[{index}].b") for index in (0, 1)] == ["0", "1"]


def test_one_that_is_used_outside_too_is_shared_by_the_items_in_turn():
    run = given_input([5, 6], a=talk(), m=each({"b": talk()}, "a"))
    assert run.when(succeeds("a", session_id="1")).due == ["m[0].b"]
    assert continues(run.after(succeeds("m[0].b", session_id="2")), "m[1].b") == "2"


def test_it_belongs_to_the_innermost_map_that_holds_all_of_its_steps():
    run = given_input([5, 6], m=each({"n": each({"b": talk()}), "a": talk("n")}))
    assert run.due == ["m[0].n[0].b", "m[1].n[0].b"]


@pytest.mark.parametrize("stop", [[fails("b")], [cancel()]])
def test_a_session_outlasts_a_resume(stop):
    run = given(a=talk(), b=talk("a"), c=talk("a")).after(succeeds("a", session_id="1"), *stop)
    assert run.when(resume()).due == ["b"]
    assert continues(run, "b") == "1"


def test_the_late_report_of_a_replaced_attempt_does_not_take_the_conversation_back():
    run = given(a=talk(), b=talk("a")).after(claim("a"), lose(), succeeds("a", session_id="new"))
    assert continues(run.after(report("a", attempt=1, session_id="old")), "b") == "new"


def test_a_late_success_takes_its_step_out_of_the_line():
    run = given(x=prompt(), y=prompt(), a=talk("x"), b=talk("y"))
    run.after(succeeds("y"), succeeds("x"), claim("b"), lose(), cancel(), resume())
    assert run.due == ["a"]
    assert run.when(report("b"), succeeds("a")).facts.status == "succeeded"
