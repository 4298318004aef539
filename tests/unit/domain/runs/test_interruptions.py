"""Failures, cancels, resumes, budgets and rate limits, in bodies and while a run waits."""

from datetime import timedelta

import pytest

from relay_proto.decider import StreamSchedule
from relay_proto.errors import NotAsking
from tests.support.runs import (
    START,
    VERDICT,
    answer,
    ask,
    asked,
    cancel,
    claim,
    each,
    ended,
    fails,
    given,
    given_input,
    loop,
    lose,
    parallel,
    paused,
    prompt,
    queued,
    report,
    resume,
    resumed,
    run_ended,
    script,
    stopping,
    succeeds,
    wait,
    wake,
    writes,
)

ALL = {"handoff": "all"}
TWO = {"a": script(), "b": script("a", output=VERDICT)}
DOLLAR = {"max_budget_usd": 1}


def test_an_item_that_fails_stops_the_run_and_those_under_way_keep_their_checkpoints():
    run = given_input([5, 6, 7], m=each(TWO, concurrency=2)).after(claim("m[1].a"), fails("m[0].a"))
    assert run.facts.status == "running"
    run.when(succeeds("m[1].a"))
    assert (run.facts.status, run.facts.error.step) == ("failed", "m[0].a")
    assert run.statuses == {
        "m": "failed",
        "m[0].a": "failed",
        "m[0].b": "pending",
        "m[1].a": "succeeded",
        "m[1].b": "pending",
    }
    run.when(resume()).then(resumed(), queued("m[0].a"), queued("m[1].b"))
    run.when(resume()).then_nothing()


def test_the_on_fail_of_a_map_covers_the_failures_of_its_steps():
    run = given_input([0], m=each(TWO, on_fail="continue"))
    assert run.when(fails("m[0].a")).facts.status == "succeeded"
    assert run.statuses == {"m": "failed", "m[0].a": "failed", "m[0].b": "skipped"}


def test_a_cancel_ends_each_step_before_the_one_that_holds_it():
    run = given_input([0], m=each({"fix": loop(TWO)}))
    run.when(cancel()).then(
        stopping("cancelled"),
        ended("m[0].fix[0].a", "cancelled"),
        ended("m[0].fix", "cancelled"),
        ended("m", "cancelled"),
        run_ended("cancelled"),
    )
    run.when(cancel()).then_nothing()


def test_a_resumed_map_still_has_the_results_from_before():
    run = given_input([5, 6], m=each({"b": script(output=VERDICT)}, concurrency=1, output=ALL))
    run.after(claim("m[0].b"), cancel(), writes("m[0].b", 0))
    assert (run.facts.status, run.when(resume()).due) == ("cancelled", ["m[1].b"])
    assert run.when(writes("m[1].b", 1)).handoffs == {"all": [0, 1]}


@pytest.mark.parametrize("stop", [cancel(), fails("fix[1].b")])
def test_a_loop_resumes_in_the_middle_of_its_iteration_and_gets_no_more_of_them(stop):
    run = given(fix=loop(TWO, max_iterations=2))
    run.after(succeeds("fix[0].a"), writes("fix[0].b", "no"), succeeds("fix[1].a"), stop)
    run.when(resume()).then(resumed(), queued("fix[1].b"))
    assert run.when(writes("fix[1].b", "no")).facts.error.code == "LOOP_EXHAUSTED"


def test_a_resume_runs_the_branch_that_failed_a_join_in_that_item_only():
    run = given_input([5, 6], m=each({"p": parallel("a"), "a": script(on_fail="continue")}))
    assert run.after(succeeds("m[0].a"), fails("m[1].a")).when(resume()).due == ["m[1].a"]


def test_a_map_under_way_goes_on_while_a_step_before_it_runs_again():
    run = given_input(
        [5, 6],
        p=parallel("a", "b"),
        a=script(on_fail="continue"),
        b=script(),
        m=each({"c": script()}, "a", concurrency=2),
    ).after(fails("a"), succeeds("m[0].c"), claim("m[1].c"), succeeds("b"), succeeds("m[1].c"))
    assert (run.when(resume()).due, run.statuses["m"]) == (["a"], "succeeded")


def test_a_lost_spawner_costs_a_map_only_its_own_attempts():
    run = given_input([5, 6, 7], m=each(TWO, concurrency=2))
    run.after(claim("m[0].a", holder="x"), claim("m[1].a", holder="y"))
    assert run.when(lose("x")).due == ["m[0].a"]
    run.when(lose("x")).then_nothing()
    assert run.when(report("m[0].a")).due == ["m[0].b"]


def test_a_cancel_of_a_paused_run_closes_its_question_and_a_resume_asks_again():
    run = given(gate=ask(timeout=60))
    run.when(cancel()).then(
        stopping("cancelled"), ended("gate", "cancelled"), run_ended("cancelled")
    )
    assert (run.asking, run.schedule) == ([], StreamSchedule(closed=True))
    with pytest.raises(NotAsking):
        run.when(answer(ok=True))
    run.after(wake(100)).when(resume()).then(
        resumed(), asked("gate", until=START + timedelta(seconds=160)), paused()
    )


def test_a_resume_of_a_paused_run_does_nothing():
    assert given(gate=ask()).when(resume()).then_nothing().answer.status == "paused"


def test_an_answer_that_comes_as_the_run_stops_is_kept():
    run = given(gate=ask(), a=script(), b=script("gate")).after(claim("a"), cancel())
    run.after(answer(ok=True), report("a", "cancelled"))
    assert (run.when(resume()).due, run.asking) == (["a", "b"], [])


def test_a_failure_does_not_wait_for_questions_or_timers_and_a_resume_starts_them_again():
    run = given(gate=ask(), nap=wait(60), a=script()).after(wake(10), fails("a"))
    assert run.statuses == {"gate": "cancelled", "nap": "cancelled", "a": "failed"}
    run.when(resume(), succeeds("a"))
    assert (run.asking, run.schedule.wake_at) == (["gate"], START + timedelta(seconds=70))


def test_a_resume_asks_again_what_timed_out_and_nothing_that_was_answered():
    run = given_input([5, 6], m=each({"gate": ask(timeout=5)}))
    run.after(answer("m[0].gate", ok=True), wake(5))
    assert (run.facts.error.code, run.when(resume()).asking) == ("TIMEOUT", ["m[1].gate"])


def test_a_paused_run_goes_on_from_a_snapshot_and_from_its_log():
    run = given_input(["x" * 9000, 6], m=each({"gate": ask(timeout=5)}, concurrency=1))
    assert run.restored() == run.replayed() == run.run
    run.run = run.replayed()
    assert run.when(answer(ok=True)).asking == ["m[1].gate"]


@pytest.mark.parametrize(("cost", "status"), [(0.49, "running"), (0.5, "failed")])
def test_the_items_of_a_map_share_the_runs_budget(cost, status):
    run = given_input([5, 6, 7], DOLLAR, m=each({"a": prompt()}, concurrency=1))
    run.when(succeeds("m[0].a", cost=0.5), succeeds("m[1].a", cost=cost))
    assert run.facts.status == status


def test_a_loop_that_spent_the_budget_goes_on_with_a_higher_one():
    run = given(DOLLAR, fix=loop({"a": prompt(output=VERDICT)}))
    error = run.when(writes("fix[0].a", "no", cost=1)).facts.error
    assert (error.code, error.step) == ("BUDGET", "fix[1].a")
    assert run.when(resume()).facts.status == "failed"
    run.when(resume(max_budget_usd=3), claim("fix[1].a"))
    assert run.answer.assignment.budget_left_usd == 2


def test_a_steps_budget_and_retries_are_for_each_iteration():
    run = given(fix=loop({"a": prompt(output=VERDICT, max_retries=1, **DOLLAR)}))
    run.after(fails("fix[0].a", cost=0.5), wake(2), writes("fix[0].a", "no", cost=0.5))
    assert run.when(claim("fix[1].a")).answer.assignment.budget_left_usd == 1
    assert run.when(fails("fix[1].a")).statuses["fix[1].a"] == "waiting"


@pytest.mark.parametrize(("concurrency", "due"), [(1, []), (2, ["m[1].a"])])
def test_a_rate_limited_item_gives_up_its_slot_but_not_its_place(concurrency, due):
    run = given_input([5, 6], {"parallelism": 1}, m=each({"a": prompt()}, concurrency=concurrency))
    assert run.when(fails("m[0].a", "RATE_LIMIT")).due == due
    assert run.when(*map(succeeds, due), wake(60)).due == ["m[0].a"]


@pytest.mark.parametrize(("seconds", "status"), [(100, "running"), (101, "failed")])
def test_each_iteration_may_wait_out_a_rate_limit_for_the_longest_time(seconds, status):
    def limited(name, after):
        return fails(name, "RATE_LIMIT", retry_at=run.now + timedelta(seconds=after))

    run = given({"max_rate_limit_wait": 100}, fix=loop({"a": prompt(output=VERDICT)}))
    run.after(limited("fix[0].a", 100), wake(100), writes("fix[0].a", "no"))
    assert run.when(limited("fix[1].a", seconds)).facts.status == status
