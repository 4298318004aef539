"""What a failure in the body of a map or a loop does to the rest."""

import pytest

from relay_proto.runs.failures import FailureCode
from tests.support.runs import (
    VERDICT,
    ask,
    cancel,
    claim,
    each,
    fails,
    given,
    given_input,
    loop,
    parallel,
    prompt,
    resume,
    script,
    succeeds,
    terminal,
    wait,
    writes,
)

X, Y, ALL = {"handoff": "x"}, {"handoff": "y"}, {"handoff": "all"}
ONE = {"a": script(output=X)}


@pytest.mark.parametrize(("on_fail", "due"), [("continue", "next"), ("help", "help")])
def test_an_item_fails_with_null_the_others_go_on_and_then_the_maps_on_fail_applies(on_fail, due):
    items = each(ONE, concurrency=1, on_fail=on_fail, output={**ALL, "schema": list[int]})
    after = {"next": script("m")} | ({"help": script()} if on_fail == "help" else {})
    run = given_input([5, 6, 7], m=items, **after).after(writes("m[0].a", 0), fails("m[1].a"))
    assert (run.due, run.statuses["m"]) == (["m[2].a"], "running")
    assert (run.when(writes("m[2].a", 2)).due, run.handoffs) == ([due], {"all": [0, None, 2]})
    assert run.facts.steps["m"].error.message == "1 of 3 items failed. m[1].a: It broke."
    assert run.when(succeeds(due)).facts.status == "succeeded"
    assert run.facts.failed_steps == ("m", "m[1].a")


def test_a_failed_item_starts_nothing_new_and_its_running_steps_finish():
    body = {
        **ONE,
        "running": script(output=Y),
        "after": script("running"),
        "queued": script(),
        "asking": ask(),
        "sleeping": wait(60),
    }
    run = given_input([0], m=each(body, on_fail="continue", output=ALL))
    run.after(claim("m[0].running"), fails("m[0].a"))
    assert (run.due, run.asking, run.statuses["m"]) == ([], [], "running")
    assert run.when(writes("m[0].running", 1)).handoffs == {"all": [None]}
    assert run.facts.skipped_steps == ("m[0].after", "m[0].queued", "m[0].asking", "m[0].sleeping")
    assert run.facts.steps["m[0].asking"].blocked_by == ("m[0].a",)


def test_a_step_in_a_failed_item_is_not_retried():
    run = given_input([0], m=each({**ONE, "b": script(max_retries=3)}, on_fail="continue"))
    assert run.when(claim("m[0].b"), fails("m[0].a"), fails("m[0].b")).run.ended
    assert run.attempts("m[0].b") == 1


def test_the_on_fail_of_a_loop_applies_at_once():
    body = {"edit": script(), "review": script("edit", output=VERDICT)}
    run = given(fix=loop(body, on_fail="help"), help=script(), ship=script("fix"))
    run.after(succeeds("fix[0].edit"), writes("fix[0].review", "no"), fails("fix[1].edit"))
    assert (run.due, run.statuses["ship"], run.handoffs) == (["help"], "skipped", {})
    assert run.facts.steps["fix"].error.step == "fix[1].edit"


def test_a_failure_goes_out_through_the_bodies_to_the_first_on_fail():
    fix = loop({"review": script(output=VERDICT)}, max_iterations=1)
    run = given_input([5, 6, 7], m=each({"fix": fix}, on_fail="continue", output=ALL))
    run.after(fails("m[0].fix[0].review"), writes("m[1].fix[0].review", "no"))
    assert run.when(writes("m[2].fix[0].review", "pass")).handoffs == {"all": [None, None, "pass"]}
    assert run.facts.status == "succeeded"


def test_a_parallel_with_an_on_fail_catches_a_failure_in_the_body_of_a_branch():
    run = given_input([0], p=parallel("m", on_fail="help"), m=each(ONE), help=script())
    assert run.when(fails("m[0].a")).due == ["help"]


@pytest.mark.parametrize("holder", [each, loop])
@pytest.mark.parametrize(
    ("step", "failure"),
    [
        (prompt(output=VERDICT), fails("m[0].a", FailureCode.BUDGET)),
        (prompt(output=VERDICT), fails("m[0].a", FailureCode.AUTHENTICATION)),
        (script(output=VERDICT, on_exit={3: "abort"}), fails("m[0].a", exit_code=3)),
    ],
)
def test_a_spent_budget_a_failed_login_and_an_abort_are_never_caught(holder, step, failure):
    run = given_input([0], m=holder({"a": step}, on_fail="continue")).when(failure)
    assert (run.facts.status, run.facts.error.step) == ("failed", "m[0].a")
    assert run.when(resume()).due == ["m[0].a"]


def test_nor_is_a_terminal_step():
    run = given_input([0], m=each({"end": terminal(exit_code=7)}, on_fail="continue"))
    assert (run.facts.status, run.facts.exit_code) == ("failed", 7)


def test_a_failed_item_stays_failed_through_a_resume():
    run = given_input([5, 6], m=each(ONE, on_fail="continue", output=ALL))
    assert run.after(fails("m[0].a"), cancel()).when(resume()).due == ["m[1].a"]
    assert run.when(writes("m[1].a", 1)).handoffs == {"all": [None, 1]}


def test_if_the_map_then_fails_the_run_a_resume_runs_only_its_failed_items():
    body = {"a": script(), "b": script("a", output=X)}
    run = given_input([5, 6], p=parallel("m"), m=each(body, on_fail="continue", output=ALL))
    run.after(succeeds("m[0].a"), writes("m[0].b", 0), fails("m[1].a"))
    assert (run.facts.status, run.when(resume()).due) == ("failed", ["m[1].a"])
    assert run.when(succeeds("m[1].a"), writes("m[1].b", 1)).handoffs == {"all": [0, 1]}


def test_a_step_that_needs_the_handoff_of_a_failure_that_continued_is_skipped():
    body = {
        "a": script(output=X, on_fail="continue"),
        "b": prompt("a", context_from=["x"], output=Y),
    }
    run = given_input([5, 6], m=each(body, output=ALL)).after(fails("m[0].a"), writes("m[1].a", 1))
    assert (run.statuses["m[0].b"], run.due) == ("skipped", ["m[1].b"])
    assert run.when(writes("m[1].b", 2)).handoffs == {"all": [None, 2]}
    assert (run.facts.status, run.facts.steps["m[0].b"].blocked_by) == ("succeeded", ("m[0].a",))


def test_what_depends_on_that_step_is_skipped_too_unless_it_follows_the_failed_one():
    body = {
        "build": script(output=X, on_fail="continue"),
        "docs": script(),
        "test": prompt("build", context_from=["x"]),
        "publish": script("test", "docs"),
        "tidy": script("test", "build"),
    }
    run = given_input([0], m=each(body)).when(succeeds("m[0].docs"), fails("m[0].build"))
    assert (run.due, run.facts.skipped_steps) == (["m[0].tidy"], ("m[0].test", "m[0].publish"))
