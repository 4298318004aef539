"""When a loop goes round again, and what its iterations see."""

import pytest

from tests.support.runs import (
    VERDICT,
    as_content,
    body_started,
    branch,
    claim,
    ended,
    fails,
    given,
    loop,
    opened,
    parallel,
    prompt,
    queued,
    report,
    reported,
    resume,
    resumed,
    run_ended,
    script,
    succeeds,
    terminal,
    writes,
)

REVIEW = {"review": script(output=VERDICT)}
DRAFT = {"handoff": "draft"}


def test_a_loop_begins_with_its_first_iteration():
    given(a=script(), fix=loop(REVIEW, "a")).when(succeeds("a")).then(
        reported("a"),
        ended("a", "succeeded"),
        opened("fix", size=3),
        body_started("fix", 0),
        queued("fix[0].review"),
    )


def test_it_goes_round_until_the_value_is_as_wanted():
    run = given(fix=loop(REVIEW))
    run.when(writes("fix[0].review", "no")).then(
        reported("fix[0].review"),
        ended("fix[0].review", "succeeded"),
        body_started("fix", 1),
        queued("fix[1].review"),
    )
    run.when(writes("fix[1].review", "pass")).then(
        reported("fix[1].review"),
        ended("fix[1].review", "succeeded"),
        ended("fix", "succeeded"),
        run_ended("succeeded"),
    )


def test_a_report_sent_twice_starts_one_iteration():
    run = given(fix=loop(REVIEW)).after(writes("fix[0].review", "no"))
    run.when(report("fix[0].review", handoff=as_content("no"))).then_nothing()


def test_an_iteration_finishes_all_of_its_steps_before_the_value_counts():
    run = given(fix=loop({**REVIEW, "log": script()})).after(writes("fix[0].review", "pass"))
    assert run.statuses["fix"] == "running"
    assert run.when(succeeds("fix[0].log")).facts.status == "succeeded"


@pytest.mark.parametrize(
    ("wanted", "value", "ends"),
    [
        (True, True, True),
        (True, 1, False),
        (0, False, False),
        (1, 1.0, True),
        ("1", 1, False),
        (None, None, True),
        ({"a": [None], "b": None}, {"b": None, "a": [None]}, True),
    ],
)
def test_the_value_is_compared_as_json(wanted, value, ends):
    run = given(fix=loop(REVIEW, until={"from": "handoff.verdict.is", "equals": wanted}))
    assert run.when(writes("fix[0].review", {"is": value})).run.ended is ends


def test_a_missing_value_is_not_null():
    until = {"from": "handoff.verdict.error", "equals": None}
    run = given(fix=loop(REVIEW, until=until, max_iterations=1)).when(writes("fix[0].review", {}))
    assert "After 1 iteration, handoff.verdict.error is missing" in run.facts.error.message


@pytest.mark.parametrize(("last", "status"), [("pass", "succeeded"), ("no", "failed")])
def test_the_last_iteration_may_pass_and_none_follows_it(last, status):
    run = given(fix=loop(REVIEW, max_iterations=2)).after(writes("fix[0].review", "no"))
    assert run.when(writes("fix[1].review", last)).facts.status == status
    assert list(run.facts.steps) == ["fix", "fix[0].review", "fix[1].review"]


def test_a_loop_that_runs_out_says_why_and_a_resume_gives_it_as_many_again():
    run = given(fix=loop(REVIEW, max_iterations=2))
    run.after(writes("fix[0].review", "no"), writes("fix[1].review", "no"))
    assert (run.facts.error.code, run.facts.error.step) == ("LOOP_EXHAUSTED", "fix")
    assert run.facts.error.message == (
        'After 2 iterations, handoff.verdict is "no", and not "pass". A resume gives it 2 more.'
    )
    run.when(resume()).then(resumed(), body_started("fix", 2), queued("fix[2].review"))
    run.when(resume()).then_nothing()
    run.after(writes("fix[2].review", "no"), writes("fix[3].review", "no"))
    assert run.facts.error.message.startswith("After 4 iterations")


@pytest.mark.parametrize(("on_fail", "due"), [("continue", ["next"]), ("help", ["help"])])
def test_on_fail_applies_to_a_loop_that_runs_out(on_fail, due):
    others = {"next": script("fix")} | ({"help": script()} if on_fail == "help" else {})
    run = given(fix=loop(REVIEW, max_iterations=1, on_fail=on_fail), **others)
    assert (run.when(writes("fix[0].review", "no")).due, run.handoffs) == (due, {"verdict": "no"})
    assert "resume" not in run.facts.steps["fix"].error.message


def test_a_resume_gives_more_to_a_loop_that_failed_its_join():
    run = given(p=parallel("fix"), fix=loop(REVIEW, max_iterations=1, on_fail="continue"))
    assert run.after(writes("fix[0].review", "no")).when(resume()).due == ["fix[1].review"]


def test_a_body_sees_the_previous_iterations_handoffs_as_optional_ones():
    body = {"work": prompt(context_from=["verdict?"]), "review": script("work", output=VERDICT)}
    run = given(fix=loop(body))
    assert run.when(claim("fix[0].work")).seen == {}
    run.after(succeeds("fix[0].work"), writes("fix[0].review", "no"))
    assert run.when(claim("fix[1].work")).seen == {"verdict": "no"}


def test_what_a_step_sees_does_not_depend_on_which_of_its_siblings_is_quicker():
    run = given(fix=loop({"work": prompt(context_from=["verdict?"]), **REVIEW}))
    run.after(writes("fix[0].review", "first"))
    assert run.when(claim("fix[0].work")).seen == {}
    run.after(succeeds("fix[0].work"), writes("fix[1].review", "second"))
    assert run.when(claim("fix[1].work")).seen == {"verdict": "first"}


def test_a_required_handoff_is_never_that_of_an_earlier_iteration():
    body = {
        "review": script(output=VERDICT, on_fail="continue"),
        "work": prompt("review", context_from=["verdict"]),
    }
    run = given(fix=loop(body)).after(writes("fix[0].review", "no"), succeeds("fix[0].work"))
    assert run.when(fails("fix[1].review")).statuses["fix[1].work"] == "skipped"
    assert run.due == ["fix[2].review"]


def test_after_the_loop_its_last_handoffs_are_visible_by_name():
    body = {**REVIEW, "edit": script("review", output=DRAFT, on_fail="continue")}
    run = given(fix=loop(body), ship=prompt("fix", context_from=["verdict", "draft"]))
    run.after(writes("fix[0].review", "no"), writes("fix[0].edit", 1))
    run.after(writes("fix[1].review", "pass"), writes("fix[1].edit", 2))
    assert run.when(claim("ship")).seen == run.handoffs == {"verdict": "pass", "draft": 2}


def _revising(edit, **after):
    """`draft` is written before the loop, and revised in it."""
    body = {"edit": edit, **REVIEW}
    run = given(write=script(output=DRAFT), fix=loop(body, "write"), **after)
    return run.after(writes("write", 0), writes("fix[0].edit", 1), writes("fix[0].review", "no"))


@pytest.mark.parametrize(
    ("edit", "goes_wrong"),
    [
        (script(output=DRAFT, on_fail="continue"), fails("fix[1].edit")),
        (script(output=DRAFT, on_exit={3: "continue"}), succeeds("fix[1].edit", exit_code=3)),
    ],
)
def test_a_value_whose_last_writer_failed_is_absent_and_no_older_one_stands_in(edit, goes_wrong):
    run = _revising(
        edit,
        ship=prompt("fix", context_from=["draft"]),
        tell=prompt("fix", context_from=["draft?", "verdict"]),
    ).when(goes_wrong, writes("fix[1].review", "pass"))
    assert (run.statuses["fix"], run.statuses["ship"]) == ("succeeded", "skipped")
    assert run.when(claim("tell")).seen == run.handoffs == {"verdict": "pass"}
    assert run.replayed() == run.restored() == run.run


def test_a_value_is_absent_if_a_failure_skipped_its_writer_in_the_last_iteration():
    body = {
        "edit": script(output=DRAFT, on_fail="continue"),
        "review": prompt("edit", context_from=["draft"], output=VERDICT),
    }
    run = given(fix=loop(body, max_iterations=2, on_fail="continue"))
    run.after(writes("fix[0].edit", 1), writes("fix[0].review", "no"), fails("fix[1].edit"))
    assert (run.statuses["fix"], run.handoffs) == ("failed", {})


def test_a_value_lasts_if_the_last_iteration_had_no_need_of_its_writer():
    body = {"review": script(output=VERDICT, on_exit={1: "edit"}), "edit": script(output=DRAFT)}
    run = given(fix=loop(body)).after(writes("fix[0].review", "no", exit_code=1))
    run.after(writes("fix[0].edit", 1), writes("fix[1].review", "pass", exit_code=0))
    assert run.handoffs == {"verdict": "pass", "draft": 1}


def test_an_iteration_after_a_failed_one_revises_the_newest_value_that_there_is():
    run = _revising(prompt(context_from=["draft"], output=DRAFT, on_fail="continue"))
    run.after(fails("fix[1].edit"), writes("fix[1].review", "no"))
    assert run.when(claim("fix[2].edit")).seen == {"draft": 1}


def test_a_value_from_before_the_loop_does_not_end_it_once_its_writer_has_failed():
    body = {"review": script(output=VERDICT, on_fail="continue")}
    run = given(first=script(output=VERDICT), fix=loop(body, "first"))
    assert run.when(writes("first", "pass"), fails("fix[0].review")).due == ["fix[1].review"]


def test_a_step_is_skipped_if_no_iteration_wrote_what_it_needs():
    body = {"review": script(output=VERDICT, on_exit={1: "edit"}), "edit": script(output=DRAFT)}
    run = given(fix=loop(body), ship=prompt("fix", context_from=["draft"]))
    assert run.when(writes("fix[0].review", "pass", exit_code=0)).statuses["ship"] == "skipped"


def test_a_loop_may_revise_a_handoff_and_only_what_follows_it_sees_that():
    body = {
        "edit": prompt(context_from=["draft"], output=DRAFT),
        "review": script("edit", output=VERDICT),
    }
    run = given(
        write=script(output=DRAFT),
        fix=loop(body, "write"),
        beside=prompt("write", context_from=["draft"]),
        ship=prompt("fix", context_from=["draft"]),
    ).after(writes("write", 0))
    for index, verdict in enumerate(["no", "pass"]):
        assert run.when(claim(f"fix[{index}].edit")).seen == {"draft": index}
        run.after(writes(f"fix[{index}].edit", index + 1), writes(f"fix[{index}].review", verdict))
    assert run.when(claim("ship")).seen == {"draft": 2}
    assert run.when(claim("beside")).seen == {"draft": 0}


def test_a_value_from_before_the_loop_ends_it_if_the_body_leaves_it_alone():
    body = {"broken": branch({1: "review"}), **REVIEW}
    run = given(first=script(output=VERDICT), fix=loop(body, "first"))
    assert run.when(writes("first", "pass"), succeeds("fix[0].broken", exit_code=0)).run.ended


def test_each_iteration_chooses_its_own_routes():
    body = {"test": script(output=VERDICT, on_exit={1: "edit"}), "edit": script()}
    run = given(fix=loop(body)).after(writes("fix[0].test", "no", exit_code=1))
    run.after(succeeds("fix[0].edit"), writes("fix[1].test", "pass", exit_code=0))
    assert (run.statuses["fix[1].edit"], run.facts.status) == ("skipped", "succeeded")


def test_a_skipped_loop_has_no_iterations():
    run = given(test=branch({1: "fix"}), fix=loop(REVIEW)).when(succeeds("test", exit_code=0))
    assert run.statuses == {"test": "succeeded", "fix": "skipped"}


@pytest.mark.parametrize(("exit_code", "status"), [(0, "succeeded"), (7, "failed")])
def test_a_terminal_in_a_body_ends_the_run(exit_code, status):
    run = given(fix=loop({**REVIEW, "end": terminal("review", exit_code=exit_code)}))
    run.when(writes("fix[0].review", "no"))
    assert (run.facts.status, run.facts.exit_code) == (status, exit_code)
    assert "fix[1].review" not in run.statuses
