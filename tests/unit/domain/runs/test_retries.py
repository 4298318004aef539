"""Retries, rate limits, and when a run asks to be woken."""

from datetime import timedelta

import pytest

from relay_domain.runs.decide import RESEND_AFTER
from relay_proto.decider import StreamSchedule
from relay_proto.runs.failures import FailureCode
from tests.support.runs import (
    START,
    cancel,
    claim,
    delayed,
    ended,
    fails,
    given,
    lose,
    prompt,
    queued,
    reported,
    resume,
    script,
    succeeds,
    wake,
)

HOUR = timedelta(hours=1)


def limited(name, until=None):
    return fails(name, FailureCode.RATE_LIMIT, retry_at=until)


@pytest.mark.parametrize("code", [FailureCode.STEP_FAILED, FailureCode.TIMEOUT])
def test_on_fail_applies_after_the_retries(code):
    run = given(a=script(max_retries=1, on_fail="fix"), fix=script())
    run.when(fails("a", code)).then(reported("a"), delayed("a"))
    run.after(wake(2)).when(fails("a", code)).then(
        reported("a"), ended("a", "failed", route="fix"), queued("fix")
    )


def test_backoff_doubles_from_about_a_second_to_about_a_minute():
    run = given(a=script(max_retries=9))
    jitters = set()
    for seconds in (1, 2, 4, 8, 16, 32, 60, 60):
        run.after(fails("a"))
        jitters.add((run.schedule.wake_at - run.now).total_seconds() / seconds)
        run.after(wake(100))
    assert 0.75 <= min(jitters) < max(jitters) <= 1.25


def test_a_retry_is_due_at_its_time_and_not_before():
    run = given(a=script(max_retries=1)).after(fails("a"))
    run.now = run.schedule.wake_at - timedelta(milliseconds=1)
    run.when(wake()).then_nothing()
    run.when(wake(0.001)).then(queued("a"))
    run.when(wake()).then_nothing()


@pytest.mark.parametrize("code", ["AUTHENTICATION", "BUDGET", "MISSING_VALUE", "NO_PROVIDER"])
def test_what_would_fail_the_same_way_is_not_retried(code):
    assert given(a=prompt(max_retries=3)).when(fails("a", code)).facts.error.code == code


@pytest.mark.parametrize(
    ("code", "told"), [("HANDOFF_SCHEMA", ("It broke.", "s")), ("STEP_FAILED", (None, None))]
)
def test_only_a_schema_retry_is_told_its_faults_in_the_same_conversation(code, told):
    run = given(a=prompt(max_retries=1)).after(fails("a", code, session_id="s"), wake(2))
    assignment = run.when(claim("a")).answer.assignment
    assert (assignment.correction, assignment.resume_session, assignment.call) == (*told, 1)


@pytest.mark.parametrize(
    ("ending", "words", "session"),
    [
        ([fails("a", "TIMEOUT", session_id="s")], "timed out", "s"),
        ([fails("a", "RATE_LIMIT", session_id="s")], "rate limit", "s"),
        ([succeeds("a", "lost", session_id="s")], "interrupted", "s"),
        ([claim("a"), lose()], "interrupted", None),
        (
            [claim("a"), cancel(), succeeds("a", "cancelled", session_id="s"), resume()],
            "interrupted",
            "s",
        ),
        ([fails("a", session_id="s")], "ended with an error", None),
        ([fails("a", "TIMEOUT", session_id="s"), wake(9), fails("a", "RATE_LIMIT")], "limit", "s"),
    ],
)
def test_a_retry_is_told_what_cut_off_the_last_attempt(ending, words, session):
    run = given(a=prompt(max_retries=1)).after(*ending, wake(9))
    assignment = run.when(claim("a")).answer.assignment
    assert assignment.resume_session == session
    assert words in assignment.interruption


def test_the_pauses_of_a_rate_limit_with_no_reset_time_double_up_to_a_minute():
    run = given(a=prompt())
    for seconds in (2, 4, 8, 16, 32, 60, 60):
        assert run.after(limited("a")).schedule.wake_at == run.now + timedelta(seconds=seconds)
        run.after(wake(seconds))


def test_a_rate_limit_waits_for_the_reset_with_no_slot_and_no_retry():
    run = given({"parallelism": 1}, a=prompt(max_retries=1), b=script())
    run.when(limited("a", START + HOUR)).then(
        reported("a"), delayed("a", until=START + HOUR), queued("b")
    )
    assert run.statuses["a"] == "waiting"
    run.after(succeeds("b"), wake(3600)).when(fails("a")).then(reported("a"), delayed("a"))


@pytest.mark.parametrize(("reset", "seconds"), [(None, 2), (START - HOUR, 1)])
def test_a_rate_limit_with_no_usable_reset_time_still_pauses(reset, seconds):
    run = given(a=prompt()).when(limited("a", reset))
    assert run.schedule.wake_at == START + timedelta(seconds=seconds)


def test_a_reset_time_with_no_zone_is_local():
    local = (START + HOUR).astimezone().replace(tzinfo=None)
    assert given(a=prompt()).when(limited("a", local)).schedule.wake_at == START + HOUR


@pytest.mark.parametrize(("over", "status"), [(0, "running"), (1, "failed")])
def test_the_waits_of_a_rate_limit_add_up_to_six_hours_at_most(over, status):
    run = given(a=prompt()).after(limited("a", START + HOUR), wake(3600))
    run.when(limited("a", START + 6 * HOUR + timedelta(seconds=over)))
    assert run.facts.status == status


def test_an_offer_is_sent_again_until_it_is_claimed_and_then_its_lease_is_watched():
    run = given(a=script())
    assert run.schedule == StreamSchedule(wake_at=START + RESEND_AFTER)
    assert run.after(claim("a")).schedule == StreamSchedule(holders=("lease",))
    assert run.after(succeeds("a")).schedule == StreamSchedule(closed=True)


def test_a_stop_is_sent_again_until_it_is_obeyed():
    run = given(a=script()).after(claim("a"), cancel())
    assert run.schedule == StreamSchedule(START + RESEND_AFTER, ("lease",))


def test_a_retry_with_no_slot_needs_no_wake_up_and_goes_first_when_one_is_free():
    run = given({"parallelism": 1}, a=script(max_retries=1), b=script(), c=script())
    assert run.after(fails("a"), claim("b"), wake(5)).schedule.wake_at is None
    assert run.when(succeeds("b")).due == ["a"]
