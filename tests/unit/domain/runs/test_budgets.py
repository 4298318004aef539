import pytest

from relay_domain.runs.decide import RESEND_AFTER, budgets
from relay_proto.runs.failures import Failure
from relay_proto.spend import OVER_BUDGET, Spend, Usage
from tests.support.runs import (
    Simulation,
    claim,
    fails,
    flow_of,
    given,
    lose,
    prompt,
    report,
    resume,
    run_ended,
    script,
    spends,
    start_run,
    stopping,
    succeeds,
    wake,
)

DOLLAR = {"max_budget_usd": 1}
UNPRICED = [Spend(model="new")]


def test_an_attempt_is_told_the_smaller_of_what_its_step_and_its_run_have_left():
    run = given(DOLLAR, a=prompt(max_budget_usd=0.5), b=prompt("a", max_budget_usd=0.9))
    assert run.when(claim("a")).answer.assignment.budget_left_usd == 0.5
    run.after(succeeds("a", cost=0.25))
    assert run.when(claim("b")).answer.assignment.budget_left_usd == 0.75


@pytest.mark.parametrize(("options", "left"), [({}, 5), (DOLLAR, 1)])
def test_an_option_overrides_the_flows_budget(options, left):
    spec = flow_of({"a": prompt()}, max_budget_usd=5).spec
    run = Simulation().send(start_run(spec, **options))
    assert run.when(claim("a")).answer.assignment.budget_left_usd == left


def test_a_run_may_spend_all_of_its_budget_and_still_run_scripts():
    run = given({"max_budget_usd": 0.3}, a=prompt(), b=prompt("a"), c=script("b"))
    run.when(succeeds("a", cost=0.1), succeeds("b", cost=0.2), succeeds("c"))
    assert run.facts.status == "succeeded"


def test_no_prompt_is_queued_once_the_budget_is_spent():
    run = given(DOLLAR, a=prompt(), b=prompt("a")).when(succeeds("a", cost=1))
    assert (run.facts.error.code, run.facts.error.step, run.attempts("b")) == ("BUDGET", "b", 0)


def test_a_prompt_that_was_queued_before_the_money_ran_out_does_not_start():
    run = given(DOLLAR, a=prompt(), b=prompt()).after(succeeds("a", cost=1))
    run.when(claim("b")).then(stopping("failed"), run_ended("failed"))
    assert run.answer.assignment is None


@pytest.mark.parametrize(
    ("options", "fields", "reason"), [(DOLLAR, {}, "run"), ({}, DOLLAR, "step")]
)
def test_an_overspend_keeps_the_checkpoint_but_stops_the_run(options, fields, reason):
    run = given(options, a=prompt(**fields), b=script("a")).when(succeeds("a", cost=1.01))
    assert run.statuses == {"a": "succeeded", "b": "pending"}
    assert (run.facts.status, run.facts.error.reason) == ("failed", reason)


def test_a_steps_budget_holds_across_retries_and_resumes():
    run = given(a=prompt(max_retries=5, **DOLLAR))
    run.when(fails("a", cost=0.5), wake(9), fails("a", cost=0.5), wake(9))
    assert run.facts.error.reason == "step"
    assert (run.when(resume()).facts.status, run.attempts("a")) == ("failed", 2)


def test_a_runs_budget_holds_across_resumes_unless_one_raises_it():
    run = given(DOLLAR, a=prompt(), b=prompt("a")).after(succeeds("a", cost=1.5))
    assert run.when(resume()).facts.status == "failed"
    run.when(resume(max_budget_usd=2), claim("b"))
    assert run.answer.assignment.budget_left_usd == 0.5


@pytest.mark.parametrize("result", [succeeds, fails])
def test_with_a_budget_an_unknown_cost_stops_the_run(result):
    run = given(DOLLAR, a=prompt(max_retries=1)).when(result("a", spend=UNPRICED))
    assert (run.facts.status, run.facts.error.reason) == ("failed", "unknown-cost")


def test_with_none_it_is_unknown_and_never_zero():
    facts = given(a=prompt()).when(succeeds("a", spend=UNPRICED)).facts
    assert (facts.status, facts.cost_usd) == ("succeeded", None)


def test_costs_and_tokens_are_summed_by_step_model_and_run():
    def used(*models):
        return [Spend(model=m, cost_usd=0.1, usage=Usage(output_tokens=5)) for m in models]

    run = given(a=prompt(max_retries=1), b=prompt())
    run.when(fails("a", spend=used("x")), wake(2), succeeds("a", spend=used("x", "y")))
    facts = run.when(succeeds("b", spend=used("x"))).facts
    assert (facts.cost_usd, facts.usage.output_tokens) == (0.4, 20)
    assert (facts.steps["a"].cost_usd, facts.models["x"].cost_usd) == (0.3, 0.3)


def is_stopped(name, cost):
    error = Failure(code="BUDGET", message="It was stopped.", reason=OVER_BUDGET)
    return succeeds(name, "failed", error=error, cost=cost)


def test_running_attempts_share_the_budget_and_are_all_stopped_once_it_is_overspent():
    run = given(DOLLAR, a=prompt(), b=prompt(), c=prompt(), d=script())
    run.after(claim("c"), claim("d"), spends("a", 0.25), spends("a", 0.75), spends("b", 0.25))
    assert (budgets.steps_to_stop(run.run), run.schedule.wake_at) == ([], None)
    run.when(spends("b", 0.5))
    assert sorted(budgets.steps_to_stop(run.run)) == ["a", "b", "c"]
    assert (run.facts.cost_usd, run.schedule.wake_at) == (1.25, run.now + RESEND_AFTER)
    assert run.replayed() == run.restored() == run.run


def test_an_attempt_is_told_what_the_running_ones_have_left_it():
    run = given(DOLLAR, a=prompt(), b=prompt()).after(spends("a", 0.75))
    assert run.when(claim("b")).answer.assignment.budget_left_usd == 0.25


def test_an_outcome_replaces_what_its_attempt_had_reported():
    run = given(DOLLAR, a=prompt(**DOLLAR)).after(spends("a", 0.75), succeeds("a", cost=1))
    assert (run.facts.status, run.facts.cost_usd) == ("succeeded", 1)


def test_a_step_that_the_runs_budget_stopped_goes_on_at_a_resume_whatever_its_on_fail():
    run = given(DOLLAR, a=prompt(on_fail="continue")).after(spends("a", 1.5, session_id="s"))
    run.when(is_stopped("a", 1.5))
    assert (run.facts.status, run.facts.error.reason) == ("failed", "run")
    assignment = run.when(resume(max_budget_usd=2), claim("a")).answer.assignment
    assert (assignment.resume_session, assignment.budget_left_usd) == ("s", 0.5)


def test_a_steps_own_budget_fails_only_that_step():
    run = given(DOLLAR, a=prompt(max_budget_usd=0.1, on_fail="continue"), b=prompt("a"))
    run.when(is_stopped("a", 0.25), succeeds("b", cost=0.25))
    assert (run.facts.status, run.facts.steps["a"].error.reason) == ("succeeded", "step")


def test_a_step_that_was_stopped_on_too_high_an_estimate_goes_on_with_all_its_retries():
    run = given(DOLLAR, a=prompt(max_retries=1), b=prompt())
    run.after(spends("a", 0.25), spends("b", 1), succeeds("b", cost=0.25), is_stopped("a", 0.25))
    run.when(fails("a"), wake(2), succeeds("a", cost=0.25))
    assert (run.facts.status, run.facts.cost_usd) == ("succeeded", 0.75)


@pytest.mark.parametrize("code", ["TIMEOUT", "RATE_LIMIT"])
def test_an_attempt_that_was_cut_off_before_its_cost_came_is_tried_again(code):
    run = given(DOLLAR, a=prompt(max_retries=1)).after(fails("a", code, spend=UNPRICED), wake(9))
    facts = run.when(succeeds("a", cost=0.5)).facts
    assert (facts.status, facts.cost_usd, facts.cost_incomplete) == ("succeeded", 0.5, True)


def test_a_lost_attempt_keeps_what_it_had_reported_and_its_conversation():
    run = given(DOLLAR, a=prompt()).after(spends("a", 0.75, session_id="s"), lose())
    assert (run.facts.cost_usd, run.facts.cost_incomplete) == (0.75, True)
    assignment = run.when(claim("a")).answer.assignment
    assert (assignment.budget_left_usd, assignment.resume_session) == (0.25, "s")


@pytest.mark.parametrize(("late", "counted"), [(0.25, 0.5), (0.75, 0.75)])
def test_a_late_report_of_a_lost_attempt_is_counted_once_and_never_lowers_its_cost(late, counted):
    run = given(DOLLAR, a=prompt()).after(spends("a", 0.5), lose(), report("a", "lost", cost=late))
    assert run.facts.cost_usd == counted
    assert run.when(claim("a")).answer.assignment.budget_left_usd == 1 - counted
