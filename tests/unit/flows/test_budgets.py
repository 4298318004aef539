import pytest

from relay_proto.spend import Spend, Usage
from tests.support.runs import (
    Simulation,
    claim,
    fails,
    flow_of,
    given,
    prompt,
    resume,
    run_ended,
    script,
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
