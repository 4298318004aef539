"""Which steps run."""

import pytest

from relay_proto.content import Content
from relay_proto.runs.failures import FailureCode
from tests.support.runs import (
    branch,
    claim,
    ended,
    fails,
    given,
    parallel,
    prompt,
    queued,
    reported,
    run_ended,
    script,
    stopping,
    succeeds,
    terminal,
)

PLAN = {"handoff": "plan"}


def test_a_step_waits_for_all_of_its_predecessors():
    run = given(a=script(), b=script(), c=script("a", "b"))
    run.when(succeeds("a")).then(reported("a"), ended("a", "succeeded"))
    run.when(succeeds("b")).then(reported("b"), ended("b", "succeeded"), queued("c"))
    run.when(succeeds("c")).then(reported("c"), ended("c", "succeeded"), run_ended("succeeded"))


@pytest.mark.parametrize(("options", "slots"), [({}, 4), ({"parallelism": 2}, 2)])
def test_ready_steps_run_side_by_side_up_to_the_parallelism(options, slots):
    run = given(options, **dict.fromkeys("abcdef", script()))
    assert run.due == list("abcdef"[:slots])
    assert run.after(succeeds("a")).due == list("bcdef"[:slots])


@pytest.mark.parametrize(("code", "taken"), [(1, "a"), (2, "b"), (0, "b")])
def test_an_exit_code_takes_one_route_and_the_default_catches_the_rest(code, taken):
    run = given(test=branch({1: "a", "default": "b"}), a=script(), b=script())
    assert run.when(succeeds("test", exit_code=code)).due == [taken]
    assert sorted(run.statuses.values()) == ["pending", "skipped", "succeeded"]


@pytest.mark.parametrize(("code", "due"), [(0, "next"), (2, "next"), (1, "fix")])
def test_dependents_run_only_if_the_step_did_not_route_elsewhere(code, due):
    run = given(test=branch({1: "fix", 2: "continue"}), fix=script(), next=script("test"))
    assert run.when(succeeds("test", exit_code=code)).due == [due]


def test_a_skip_spreads_and_the_join_after_a_branch_runs_once():
    run = given(
        test=branch({0: "a", 1: "b"}), a=script(), b=script(), c=script("b"), end=script("a", "c")
    )
    run.when(succeeds("test", exit_code=0)).then(
        reported("test"),
        ended("test", "succeeded", route="a"),
        ended("b", "skipped"),
        ended("c", "skipped"),
        queued("a"),
    )
    assert run.when(succeeds("a"), succeeds("end")).facts.status == "succeeded"


@pytest.mark.parametrize(("code", "status"), [(1, "pending"), (0, "skipped")])
def test_with_a_route_into_a_step_its_dependencies_only_order(code, status):
    run = given(test=branch({1: "fix"}), setup=script(), fix=script("setup"))
    assert run.after(succeeds("test", exit_code=code)).due == ["setup"]
    assert run.when(succeeds("setup")).statuses["fix"] == status


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"context_from": ["plan"]}, "skipped"),
        ({"context_from": ["plan?"]}, "pending"),
        ({"env": {"X": {"from": "handoff.plan"}}}, "skipped"),
        ({"env": {"X": {"from": "handoff.plan", "required": False}}}, "pending"),
    ],
)
def test_a_step_is_skipped_if_it_needs_a_handoff_whose_writers_were_skipped(fields, status):
    run = given(test=branch({1: "a"}), a=script(output=PLAN), b=prompt("test", "a", **fields))
    assert run.when(succeeds("test", exit_code=0)).statuses["b"] == status


def test_a_handoff_comes_from_whichever_writer_ran():
    plan = Content.of(b'{"b": 1.0}')
    run = given(
        a=script(output=PLAN, on_fail="b"),
        b=script(output=PLAN),
        c=prompt("a", "b", context_from=["plan"]),
    )
    run.after(fails("a"), succeeds("b", handoff=plan)).when(claim("c"))
    assert run.answer.assignment.values == {"plan": plan}


def test_an_abort_starts_nothing_new_and_lets_running_steps_finish():
    run = given(a=script(), b=script(), c=script(), d=script("b")).after(claim("b"))
    run.when(fails("a")).then(reported("a"), ended("a", "failed"), stopping("failed"))
    run.when(claim("c")).then_nothing()
    run.when(succeeds("b")).then(reported("b"), ended("b", "succeeded"), run_ended("failed"))
    assert run.statuses == {"a": "failed", "b": "succeeded", "c": "pending", "d": "pending"}


def test_the_first_failure_is_the_runs():
    run = given(a=script(), b=script()).after(claim("a")).when(fails("b"), fails("a"))
    assert run.facts.error.step == "b"


def test_a_failure_that_continues_lets_dependents_run():
    run = given(a=script(on_fail="continue"), b=script("a"))
    assert run.when(fails("a"), succeeds("b")).facts.status == "succeeded"


def test_a_failure_may_route_instead_and_the_run_still_succeed():
    run = given(a=script(on_fail="fix"), fix=script(), b=script("a"))
    assert run.when(fails("a"), succeeds("fix")).facts.status == "succeeded"
    assert run.statuses["b"] == "skipped"


def test_an_exit_code_that_aborts_skips_retries_and_on_fail():
    run = given(a=script(on_exit={3: "abort"}, max_retries=2, on_fail="continue"))
    assert run.when(fails("a", exit_code=3)).facts.status == "failed"


def test_dependents_and_on_all_complete_follow_the_join():
    run = given(
        p=parallel("a", "b", on_all_complete="c"), a=script(), b=script(), c=script(), d=script("p")
    )
    assert run.after(succeeds("a")).due == ["b"]
    assert run.when(succeeds("b")).due == ["c", "d"]


def test_a_skipped_parallel_skips_its_branches():
    run = given(test=branch({1: "p"}), p=parallel("a"), a=script())
    run.when(succeeds("test", exit_code=0))
    assert run.statuses == {"test": "succeeded", "p": "skipped", "a": "skipped"}


def test_a_join_succeeds_with_a_skipped_branch():
    run = given(
        test=branch({1: "w"}),
        w=script(output=PLAN),
        p=parallel("a"),
        a=prompt("w", context_from=["plan"]),
    )
    run.when(succeeds("test", exit_code=0))
    assert (run.statuses["a"], run.statuses["p"]) == ("skipped", "succeeded")


def test_a_branch_that_aborts_fails_every_parallel_around_it():
    run = given(outer=parallel("inner"), inner=parallel("a"), a=script()).when(fails("a"))
    assert {run.facts.status, *run.statuses.values()} == {"failed"}


def test_a_parallel_with_an_on_fail_catches_the_abort_of_a_branch():
    run = given(
        p=parallel("inner", "b", on_fail="fix"),
        inner=parallel("a"),
        a=script(),
        b=script(),
        fix=script(),
    )
    assert run.after(fails("a")).due == ["b"]
    assert run.when(succeeds("b"), succeeds("fix")).facts.status == "succeeded"


def test_a_parallel_that_was_skipped_catches_nothing():
    run = given(test=branch({0: "a", 1: "p"}), p=parallel("a", on_fail="continue"), a=script())
    assert run.when(succeeds("test", exit_code=0), fails("a")).facts.status == "failed"


def test_a_branch_that_failed_and_continued_fails_the_join():
    run = given(p=parallel("a"), a=script(on_fail="continue")).when(fails("a"))
    assert (run.statuses["p"], run.facts.status, run.facts.error.step) == ("failed", "failed", "a")


def test_a_terminal_ends_the_run_once_running_steps_have_finished():
    run = given(a=script(), b=script(), c=script("b"), end=terminal("a", message="Done."))
    assert run.after(claim("b"), succeeds("a")).facts.status == "running"
    run.when(succeeds("b")).then(
        reported("b"),
        ended("b", "succeeded"),
        ended("c", "skipped"),
        run_ended("succeeded", message="Done.", exit_code=0),
    )


def test_a_terminal_with_an_exit_code_fails_the_run_with_it():
    facts = given(end=terminal(message="No.", exit_code=9)).facts
    assert (facts.status, facts.message, facts.exit_code) == ("failed", "No.", 9)
    assert facts.error.code is FailureCode.TERMINAL


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize(("on_fail", "status"), [("abort", "failed"), ("continue", "succeeded")])
def test_after_a_terminal_a_failure_goes_straight_to_its_on_fail(retries, on_fail, status):
    run = given(a=script(), b=script(on_fail=on_fail, max_retries=retries), end=terminal("a"))
    assert run.after(claim("b"), succeeds("a")).when(fails("b")).facts.status == status
