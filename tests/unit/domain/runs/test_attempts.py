"""Claims, reports and lost attempts."""

import pytest

from relay_proto.errors import NotFound
from tests.support.runs import (
    cancel,
    claim,
    claimant,
    delayed,
    ended,
    fails,
    given,
    lose,
    lost,
    prompt,
    queued,
    report,
    reported,
    script,
    started,
    succeeds,
    time_passes,
)


def test_only_one_claim_wins():
    run = given(a=script())
    run.when(claim("a", 1, holder="first")).then(started("a", attempt=1, holder="first"))
    assert run.answer.assignment.attempt == 1
    run.when(claim("a", 1, holder="second")).then_nothing()
    assert run.answer.assignment is None


@pytest.mark.parametrize(
    "action", [claim("a", 2), claim("a", pool="gpu"), claim("b"), claim("z", 1)]
)
def test_a_claim_for_what_is_not_due_gets_nothing(action):
    given(a=script(), b=script("a")).when(action).then_nothing()


def test_a_steps_own_pool_comes_before_the_runs():
    run = given({"pool": "near"}, a=script(), b=script(pool="far"))
    assert run.run.queued == {"a": "near", "b": "far"}


def test_a_claim_gets_its_assignment_even_as_a_backoff_runs_out():
    run = given(a=script(max_retries=1), b=script()).after(fails("a"), time_passes(5))
    run.when(claim("b")).then(started("b"), queued("a"))
    assert run.answer.assignment.step == "b"


def test_a_report_can_claim_one_next_step_of_its_pool():
    run = given(a=script(), far=script("a", pool="far"), b=script("a"), c=script("a"))
    run.when(succeeds("a", next_for=claimant()))
    assert (run.answer.assignment.step, run.due) == ("b", ["c", "far"])


def test_a_report_claims_nothing_in_a_run_that_is_stopping():
    run = given(a=script(), b=script(), c=script()).after(claim("c"))
    assert run.when(fails("a", next_for=claimant())).answer.assignment is None


def test_a_report_sent_twice_counts_once():
    run = given(a=prompt(), b=script()).after(succeeds("a", cost=1))
    run.when(report("a", cost=1)).then_nothing()
    assert run.facts.cost_usd == 1


@pytest.mark.parametrize("action", [report("a", attempt=2), report("z", attempt=1)])
def test_a_report_of_an_attempt_that_never_started_is_refused(action):
    with pytest.raises(NotFound, match="has no attempt"):
        given(a=script()).after(claim("a")).when(action)


def test_a_lease_loses_only_its_own_attempts_and_only_once():
    run = given(a=script(), b=script()).after(claim("a"), claim("b", holder="other"))
    run.when(lose()).then(lost("a", attempt=1), queued("a"))
    run.when(lose()).then_nothing()


def test_a_loss_uses_no_retry():
    run = given(a=script(max_retries=1)).after(claim("a"), lose())
    run.when(fails("a")).then(reported("a"), delayed("a"))


@pytest.mark.parametrize("loss", [lose(), report("a", "lost"), report("a", "cancelled")])
def test_three_losses_are_tolerated_and_the_fourth_fails_the_step(loss):
    run = given(a=script()).after(*[claim("a"), loss] * 3)
    assert run.due == ["a"]
    assert run.when(claim("a"), loss).facts.error.code == "LOST"


def test_a_late_success_wins_before_its_replacement_is_claimed():
    run = given(a=script(), b=script("a")).after(claim("a"), lose())
    run.when(report("a")).then(reported("a"), ended("a", "succeeded"), queued("b"))
    run.when(claim("a", 2)).then_nothing()


def test_after_that_it_adds_only_its_cost():
    run = given(a=prompt()).after(claim("a"), lose(), claim("a"))
    run.when(report("a", attempt=1, cost=1)).then(reported("a", status="lost"))
    assert run.when(succeeds("a", cost=2)).facts.cost_usd == 3


def test_a_late_failure_adds_only_its_cost():
    run = given(a=prompt()).after(claim("a"), lose())
    run.when(report("a", "failed", cost=1)).then(reported("a", status="lost"))
    assert (run.due, run.facts.cost_usd) == (["a"], 1)


def test_a_report_after_the_runs_end_adds_only_its_cost():
    run = given(a=prompt()).after(claim("a"), lose(), cancel())
    run.when(report("a", cost=1)).then(reported("a", status="lost"))
    assert (run.facts.status, run.facts.cost_usd) == ("cancelled", 1)


def test_the_cost_of_a_lost_prompt_is_unknown_until_its_report_comes():
    run = given(a=prompt()).after(claim("a"), lose())
    assert (run.facts.cost_usd, run.facts.cost_incomplete) == (None, True)
    run.when(report("a", cost=1))
    assert (run.facts.cost_usd, run.facts.cost_incomplete) == (1, False)


def test_a_lost_attempts_conversation_is_resumed():
    run = given(a=prompt()).after(succeeds("a", "lost", session_id="s")).when(claim("a"))
    assert (run.answer.assignment.resume_session, run.answer.assignment.call) == ("s", 0)
