"""Which steps run after a failure that is routed to a handler, and after a detour."""

import pytest

from relay_proto.errors import FlowDefinitionError
from relay_proto.runs.events import StepEnded
from tests.support.runs import (
    branch,
    cancel,
    fails,
    flow_of,
    given,
    parallel,
    prompt,
    resume,
    script,
    succeeds,
)

X = {"handoff": "x"}
BY_ON_FAIL = (script(on_fail="report"), fails("tests"))
BY_EXIT_CODE = (script(on_exit={1: "report"}), succeeds("tests", exit_code=1))
BY_DEFAULT = (script(on_exit={"default": "report"}), succeeds("tests", exit_code=1))
routed_failures = pytest.mark.parametrize(
    ("tests", "failure"), [BY_ON_FAIL, BY_EXIT_CODE, BY_DEFAULT], ids=["on_fail", "code", "default"]
)


def skipped(run):
    return {name for name, status in run.statuses.items() if status == "skipped"}


def release(tests, **more):
    steps = {"tests": tests, "docs": script(), "report": script(), **more}
    return given(**steps).after(succeeds("docs"))


@routed_failures
def test_what_depends_on_a_routed_failure_is_skipped_all_the_way_down(tests, failure):
    run = release(tests, publish=script("tests", "docs"), announce=script("publish", "docs"))
    run.when(failure, succeeds("report"))
    assert (skipped(run), run.facts.status) == ({"publish", "announce"}, "succeeded")
    assert run.facts.steps["announce"].blocked_by == ("tests",)


@routed_failures
def test_a_step_that_follows_the_handler_runs_once_that_has_succeeded(tests, failure):
    run = release(
        tests,
        mail=script("report"),
        publish=script("tests"),
        tidy=script("publish", "mail"),
        end=script("tests", "tidy"),
    )
    run.when(failure, succeeds("report"), succeeds("mail"), succeeds("tidy"), succeeds("end"))
    assert (skipped(run), run.facts.status) == ({"publish"}, "succeeded")


@routed_failures
def test_a_fork_that_keeps_the_failure_skips_the_same_steps(tests, failure):
    run = release(tests, publish=script("tests", "docs")).after(failure, succeeds("report"))
    assert skipped(run.fork("docs").when(succeeds("docs"))) == {"publish"}


@routed_failures
def test_a_resume_skips_them_too(tests, failure):
    run = release(tests, slow=script(), publish=script("tests", "slow"))
    assert skipped(run.after(failure, cancel(), resume(), succeeds("slow"))) == {"publish"}


def test_an_exit_that_was_stored_without_its_code_is_known_by_its_route():
    run = release(BY_EXIT_CODE[0], slow=script(), publish=script("tests", "slow"))
    run.after(BY_EXIT_CODE[1])
    run.log = [
        (event.model_copy(update={"exit_code": None}) if type(event) is StepEnded else event, at)
        for event, at in run.log
    ]
    run.run = run.replayed()
    assert skipped(run.when(succeeds("slow"))) == {"publish"}


def test_a_handler_that_fails_and_continues_lifts_nothing_and_its_own_dependents_run():
    run = release(
        script(on_fail="report"),
        report=script(on_fail="continue"),
        publish=script("tests", "report"),
        tidy=script("report"),
    )
    assert (run.when(fails("tests"), fails("report")).due, skipped(run)) == (["tidy"], {"publish"})


def test_the_handler_of_a_handler_takes_over():
    run = given(a=script(on_fail="b"), b=script(on_fail="c"), c=script(), d=script("a", "b", "c"))
    assert run.when(fails("a"), fails("b"), succeeds("c")).due == ["d"]


def test_a_way_from_the_handler_that_was_not_taken_lifts_nothing():
    run = release(
        script(on_fail="triage"),
        triage=branch({0: "fix", 1: "report"}),
        fix=script(),
        publish=script("tests", "docs", "fix"),
    )
    assert skipped(run.when(fails("tests"), succeeds("triage", exit_code=1))) == {"fix", "publish"}


def test_each_failure_needs_its_own_handler_to_be_followed():
    run = given(
        a=script(on_fail="fix_a"),
        b=script(on_fail="fix_b"),
        fix_a=script(),
        fix_b=script(),
        one=script("a", "b", "fix_a"),
        both=script("a", "b", "fix_a", "fix_b"),
    ).when(fails("a"), fails("b"), succeeds("fix_a"), succeeds("fix_b"))
    assert (run.due, run.facts.steps["one"].blocked_by) == (["both"], ("b",))


def test_a_route_into_a_step_does_not_overrule_a_failure_that_it_depends_on():
    run = release(script(on_fail="report"), gate=branch({0: "publish"}), publish=script("tests"))
    assert skipped(run.when(succeeds("gate", exit_code=0), fails("tests"))) == {"publish"}


def test_a_handler_runs_whatever_else_was_skipped_that_could_have_routed_to_it():
    run = given(
        a=script(on_fail="fix"),
        fix=script(),
        b=script("a", on_fail="report"),
        c=script(on_fail="report"),
        report=script("c"),
    )
    assert run.when(fails("a"), fails("c")).due == ["fix", "report"]


def test_the_branches_of_a_handler_are_part_of_it():
    run = given(tests=script(on_fail="help"), help=parallel("a"), a=script("tests"))
    assert run.when(fails("tests")).due == ["a"]


@pytest.mark.parametrize(
    ("tests", "ending"),
    [
        (branch({1: "report"}), succeeds("tests", exit_code=1)),
        (script(on_exit={0: "report"}), succeeds("tests", exit_code=0)),
        (script(on_exit={1: "continue", 2: "report"}), succeeds("tests", exit_code=1)),
        (script(on_fail="continue", on_exit={2: "report"}), fails("tests")),
    ],
)
def test_a_choice_and_a_failure_that_continues_block_nothing(tests, ending):
    assert "publish" in release(tests, publish=script("tests", "docs")).when(ending).due


def test_a_join_does_not_hide_the_routed_failure_of_a_branch():
    run = release(
        BY_EXIT_CODE[0],
        checks=parallel("tests", "docs", on_all_complete="publish"),
        publish=script(),
        announce=script("checks"),
        tidy=script("checks", "report"),
    ).when(BY_EXIT_CODE[1], succeeds("report"))
    assert (run.due, skipped(run)) == (["tidy"], {"publish", "announce"})


@pytest.mark.parametrize(("on_fail", "status"), [("report", "skipped"), ("continue", "pending")])
def test_a_branch_that_its_parallel_catches_fails_in_that_parallels_way(on_fail, status):
    checks = parallel("tests", on_fail=on_fail)
    run = release(script(), checks=checks, publish=script("tests", "docs"))
    assert run.when(fails("tests")).statuses["publish"] == status


# Detours


def merging(merge=None, **more):
    merge = merge or script(on_exit={0: "test", 1: "resolve"})
    steps = {"resolve": script(), "test": script("resolve"), "ship": script("test"), **more}
    return given(merge=merge, **steps)


@pytest.mark.parametrize("kind", [lambda ways: script(on_exit=ways), branch], ids=range(2))
@pytest.mark.parametrize(("code", "detour"), [(0, []), (1, [succeeds("resolve")])])
def test_a_detour_rejoins(kind, code, detour):
    run = merging(kind({0: "test", 1: "resolve"})).after(succeeds("merge", exit_code=code), *detour)
    assert run.due == ["test"]
    assert run.when(succeeds("test"), succeeds("ship")).facts.status == "succeeded"


def test_a_detour_may_start_at_on_fail():
    run = merging(script(on_exit={0: "test"}, on_fail="resolve"), test=script("merge", "resolve"))
    assert run.when(fails("merge"), succeeds("resolve")).due == ["test"]


@pytest.mark.parametrize(
    "commit",
    [
        script("resolve"),
        script("merge", "resolve"),
        prompt("setup", "resolve", context_from=["x"]),
    ],
)
def test_a_detour_may_have_many_steps(commit):
    run = merging(setup=script(), resolve=script(output=X), commit=commit, test=script("commit"))
    run.after(succeeds("setup"), succeeds("merge", exit_code=1), succeeds("resolve"))
    assert run.when(succeeds("commit")).due == ["test"]


@pytest.mark.parametrize(
    ("resolve", "ending"),
    [
        (script(on_fail="continue"), fails("resolve")),
        (script(on_exit={1: "give_up"}), succeeds("resolve", exit_code=1)),
        (branch({1: "give_up"}), succeeds("resolve", exit_code=1)),
    ],
)
def test_a_detour_that_fails_or_turns_off_does_not_rejoin(resolve, ending):
    run = merging(resolve=resolve, give_up=script()).after(succeeds("merge", exit_code=1), ending)
    assert {"test", "ship"} <= skipped(run)


def test_a_dependency_that_runs_either_way_is_no_detour():
    run = merging(
        branch({0: "test", 1: "resolve"}),
        setup=script(),
        log=script("setup", "resolve"),
        test=script("log"),
    )
    run.after(succeeds("setup"), succeeds("merge", exit_code=1), succeeds("resolve"))
    assert skipped(run.when(succeeds("log"))) == {"test", "ship"}


def test_a_handler_that_waits_for_the_usual_way_does_not_run_after_it():
    run = given(a=script(on_fail="undo"), b=script("a"), undo=script("b"))
    assert skipped(run.when(succeeds("a"), succeeds("b"))) == {"undo"}


def test_a_detour_and_the_step_that_it_rejoins_may_not_write_the_same_handoff():
    steps = {"merge": branch({0: "test", 1: "resolve"}), "resolve": script(output=X)}
    flow_of(steps | {"test": script(output=X)})
    with pytest.raises(FlowDefinitionError, match="both can run"):
        flow_of(steps | {"test": script("resolve", output=X)})
