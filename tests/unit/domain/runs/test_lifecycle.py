"""Starting, cancelling, resuming and restoring a run."""

import pytest

from relay_proto.errors import InvalidInput, NoProvider, NotFound
from tests.support.runs import (
    Simulation,
    branch,
    cancel,
    claim,
    delayed,
    ended,
    fails,
    flow_of,
    given,
    lose,
    parallel,
    prompt,
    queued,
    report,
    reported,
    resume,
    resumed,
    run_ended,
    script,
    start_run,
    stopping,
    succeeds,
    terminal,
    time_passes,
    wake,
)


def test_a_start_sent_twice_starts_one_run():
    command = start_run(flow_of({"a": script()}).spec)
    run = Simulation().send(command).send(command).then_nothing()
    assert run.answer.status == "running"


@pytest.mark.parametrize(
    "data", [b"[]", b"{", b"\xff", b'{"a":' * 101 + b"1" + b"}" * 101], ids=range(4)
)
def test_a_run_does_not_start_on_bad_input(data):
    spec = flow_of({"a": script()}, input={"type": "object"}).spec
    with pytest.raises(InvalidInput):
        Simulation().send(start_run(spec, data))


def test_only_a_prompt_with_no_provider_of_its_own_needs_one():
    assert given({"provider": None}, a=script(), b=prompt(provider="own")).due == ["a", "b"]
    with pytest.raises(NoProvider, match="--provider"):
        given({"provider": None}, a=prompt())


def test_a_command_to_no_run_is_refused():
    with pytest.raises(NotFound):
        Simulation().when(cancel())


def test_a_cancel_with_nothing_running_ends_the_run_at_once():
    run = given(a=script(), b=script("a"))
    run.when(cancel()).then(stopping("cancelled"), ended("a", "cancelled"), run_ended("cancelled"))
    run.when(cancel()).then_nothing()


@pytest.mark.parametrize("ending", [report("a", "cancelled"), lose()])
def test_a_cancel_waits_for_running_attempts(ending):
    run = given(a=script()).after(claim("a"))
    run.when(cancel()).then(stopping("cancelled"))
    run.when(cancel()).then_nothing()
    assert (run.when(ending).facts.status, run.statuses["a"]) == ("cancelled", "cancelled")


def test_a_success_that_races_a_cancel_keeps_its_checkpoint():
    run = given(a=script(), b=script("a")).after(claim("a"), cancel(), succeeds("a"))
    assert run.facts.status == "cancelled"
    run.when(resume()).then(resumed(), queued("b"))


def test_a_cancel_ends_a_backoff():
    run = given(a=script(max_retries=1)).after(fails("a")).when(cancel())
    assert (run.statuses["a"], run.schedule.closed) == ("cancelled", True)


def test_a_run_that_has_succeeded_is_neither_cancelled_nor_resumed():
    run = given(a=script()).after(succeeds("a"))
    run.when(cancel()).then_nothing().when(resume()).then_nothing()


def test_a_resume_runs_only_what_is_unfinished_with_a_fresh_environment():
    run = given(a=script(), b=script("a")).after(succeeds("a"), fails("b"))
    run.when(resume(env_source="caller")).then(resumed(), queued("b"))
    run.when(resume()).then_nothing()
    assignment = run.when(claim("b")).answer.assignment
    assert (assignment.attempt, assignment.epoch, assignment.env_source) == (2, 1, "caller")


def test_a_resume_gives_a_step_its_retries_again():
    run = given(a=script(max_retries=1)).after(fails("a"), wake(2), fails("a"), resume())
    run.when(fails("a")).then(reported("a"), delayed("a"))


def test_a_resume_never_chooses_again():
    run = given(test=branch({0: "a", 1: "b"}), a=script(), b=script())
    run.after(succeeds("test", exit_code=1), fails("b")).when(resume()).then(resumed(), queued("b"))


def test_a_step_that_fails_with_tries_left_as_the_run_stops_gets_them_on_resume():
    run = given(a=script(), b=script(max_retries=1, on_fail="continue"))
    assert run.after(claim("b"), fails("a"), fails("b")).when(resume()).due == ["a", "b"]


@pytest.mark.parametrize("on_fail", ["abort", "continue"])
def test_a_resume_runs_the_branch_that_failed_a_join(on_fail):
    run = given(p=parallel("a", "b"), a=script(), b=script(on_fail=on_fail))
    assert run.after(succeeds("a"), fails("b")).when(resume()).due == ["b"]
    assert run.when(succeeds("b")).facts.status == "succeeded"


def test_what_such_a_branch_skipped_is_decided_afresh():
    run = given(
        p=parallel("test", "slow"),
        slow=script(),
        test=branch({0: "q"}, on_fail="continue"),
        q=parallel("a"),
        a=script(),
    )
    assert run.after(fails("test"), succeeds("slow")).statuses["a"] == "skipped"
    assert run.when(resume(), succeeds("test", exit_code=0)).due == ["a"]


def test_a_failure_that_a_parallel_caught_stays_caught_after_a_resume():
    run = given(p=parallel("a", "b", on_fail="fix"), a=script(), b=script(), fix=script())
    assert run.after(fails("a"), cancel()).when(resume()).due == ["b"]
    assert run.when(succeeds("b")).due == ["fix"]


def test_a_terminal_that_a_failure_overruled_still_holds_after_a_resume():
    run = given(a=script(), b=script(), end=terminal("a", message="Done."), never=script("end"))
    assert run.after(claim("b"), succeeds("a"), fails("b")).when(resume()).due == ["b"]
    assert (run.when(succeeds("b")).facts.status, run.facts.message) == ("succeeded", "Done.")


def test_a_snapshot_keeps_the_order_of_the_line():
    run = given({"parallelism": 1}, a=script(max_retries=1), b=script(), c=script(), d=script())
    run.after(fails("a"), claim("b"), time_passes(5), lose())
    assert list(run.restored().ready) == list(run.run.ready) == ["b", "c", "d"]


def test_a_run_whose_flow_is_a_blob_goes_on_from_a_snapshot():
    run = given(a=prompt(prompt="Go. " * 5000), b=script("a")).after(claim("a"))
    assert run.run.started.flow.blob
    assert run.restored() == run.replayed() == run.run
    run.run = run.restored()
    assert run.when(succeeds("a")).due == ["b"]
