"""What a reader is told of a step that waits."""

from datetime import timedelta

from relay_proto.runs.failures import FailureCode
from tests.support.runs import (
    START,
    cancel,
    claim,
    fails,
    given,
    prompt,
    script,
    succeeds,
    time_passes,
    wait,
    wake,
)

MINUTE = timedelta(minutes=1)


def why(run, name):
    waiting = run.facts.steps[name].waiting
    return waiting and (waiting.reason, waiting.since, waiting.until)


def test_a_rate_limit_is_given_with_its_end_and_the_vendors_words():
    run = given(a=prompt()).after(time_passes(60))
    run.when(fails("a", FailureCode.RATE_LIMIT, retry_at=START + 30 * MINUTE))
    assert why(run, "a") == ("rate_limit", START + MINUTE, START + 30 * MINUTE)
    assert run.facts.steps["a"].waiting.message == "a rate limit to end (It broke.)"
    assert why(run.when(wake(29 * 60)), "a") == ("spawner", START + 30 * MINUTE, None)


def test_a_backoff_is_told_from_a_rate_limit():
    run = given(a=script(max_retries=1)).when(fails("a"))
    assert why(run, "a") == ("retry", START, run.schedule.wake_at)


def test_a_step_waits_for_its_predecessors_then_for_a_slot_then_for_a_spawner():
    run = given({"parallelism": 1}, a=script(), b=script(), c=script("a", pool="gpu"))
    assert why(run, "c") is None
    assert why(run.when(time_passes(60), succeeds("a")), "c") == ("parallelism", run.now, None)
    assert why(run.when(time_passes(60), succeeds("b")), "c") == ("spawner", run.now, None)
    assert "'gpu'" in run.facts.steps["c"].waiting.message
    assert why(run.when(claim("c", pool="gpu")), "c") is None


def test_a_step_names_the_one_that_has_the_turn_in_its_session():
    run = given(a=prompt(session="s"), b=prompt(session="s"))
    assert why(run, "b") == ("session", START, None)
    assert run.facts.steps["b"].waiting.message == "a, which has the same session"


def test_a_wait_step_gives_its_end():
    assert why(given(a=wait(60)), "a") == ("timer", START, START + MINUTE)


def test_nothing_waits_in_a_run_that_has_ended():
    run = given({"parallelism": 1}, a=script(), b=script()).when(cancel())
    assert why(run, "a") is why(run, "b") is None
