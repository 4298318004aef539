"""Bodies in bodies."""

from relay_proto.content import Content
from tests.support.runs import (
    VERDICT,
    answer,
    ask,
    branch,
    claim,
    each,
    fails,
    given,
    given_input,
    loop,
    parallel,
    prompt,
    script,
    succeeds,
    writes,
)

X, ROW, ALL = {"handoff": "x"}, {"handoff": "row"}, {"handoff": "all"}
REVIEW = {"review": script(output=VERDICT)}
UNTIL_X = {"from": "handoff.x", "equals": "done"}


def test_item_and_index_are_those_of_the_nearest_map():
    inner = each({"a": script(output=X)}, over="item", output=ROW)
    run = given_input([[], [7, 8]], m=each({"n": inner}, output=ALL))
    assert run.when(claim("m[1].n[0].a")).seen == {"item": 7, "index": 0}
    run.when(writes("m[1].n[1].a", "b"), writes("m[1].n[0].a", "a"))
    assert run.handoffs == {"all": [[], ["a", "b"]]}


def test_a_loop_in_a_map_keeps_the_item_and_gives_its_last_result():
    run = given_input([5, 6], m=each({"fix": loop(REVIEW)}, output=ALL))
    run.after(writes("m[0].fix[0].review", "no"), writes("m[1].fix[0].review", "pass"))
    assert run.when(claim("m[0].fix[1].review")).seen == {"item": 5, "index": 0}
    assert run.when(writes("m[0].fix[1].review", "pass")).handoffs == {"all": ["pass", "pass"]}


def test_a_map_in_a_loop_may_run_over_what_the_last_iteration_left():
    left = {"from": "handoff.x", "required": False}
    body = {"m": each({"a": prompt(context_from=["x?"])}, over=left), "find": script("m", output=X)}
    run = given(fix=loop(body, until={"from": "handoff.x", "equals": []}))
    run.after(writes("fix[0].find", [7]))
    assert run.when(claim("fix[1].m[0].a")).seen == {"item": 7, "index": 0, "x": [7]}
    run.when(succeeds("fix[1].m[0].a"), writes("fix[1].find", []))
    assert run.facts.status == "succeeded"


def test_an_inner_loop_is_not_ended_by_the_verdict_of_its_last_time():
    inner = loop({"review": script(output=VERDICT, on_fail="continue")})
    run = given(o=loop({"i": inner, "a": script("i", output=X)}, until=UNTIL_X))
    run.after(writes("o[0].i[0].review", "pass"), writes("o[0].a", "more"))
    assert run.when(fails("o[1].i[0].review")).due == ["o[1].i[1].review"]


def test_a_step_that_needs_a_skipped_inner_loop_is_skipped_in_any_iteration():
    body = {
        "test": branch({1: "i"}),
        "i": loop(REVIEW),
        "a": prompt("test", "i", context_from=["verdict"], output=X),
    }
    run = given(o=loop(body, until=UNTIL_X)).after(succeeds("o[0].test", exit_code=1))
    run.after(writes("o[0].i[0].review", "pass"), writes("o[0].a", "more"))
    assert run.when(succeeds("o[1].test", exit_code=0)).statuses["o[1].a"] == "skipped"


def test_bodies_take_no_slot_so_one_is_enough_at_any_depth():
    inner = each({"p": parallel("a", "b"), "a": script(), "b": script()}, concurrency=2)
    run = given_input([0, 0], {"parallelism": 1}, m=each({"n": inner}, concurrency=2))
    for _ in range(8):
        [name] = run.due
        run.after(succeeds(name))
    assert run.facts.status == "succeeded"


def test_a_parallel_in_a_body_catches_the_failure_of_its_own_item():
    body = {"p": parallel("a", on_fail="help"), "a": script(), "help": script()}
    run = given_input([5, 6], m=each(body))
    assert run.when(fails("m[0].a"), succeeds("m[1].a")).due == ["m[0].help"]


def test_names_of_artifacts_worktrees_and_questions_have_every_index():
    body = {"a": script(output={"artifact": "a.md"}), "gate": ask("a")}
    run = given_input([[], [7]], m=each({"n": each(body, over="item", worktree={})}))
    assert run.when(claim("m[1].n[0].a")).answer.assignment.worktree.key == "m.n-1-0"
    run.when(succeeds("m[1].n[0].a", artifact=Content.blob_of(b"text")))
    assert (list(run.run.artifacts), run.asking) == (["m/1/n/0/a.md"], ["m[1].n[0].gate"])
    assert run.when(answer("m[1].n[0].gate", ok=True)).facts.status == "succeeded"


def test_a_loop_in_an_item_works_in_that_items_worktree():
    run = given_input([0], m=each({"fix": loop(REVIEW)}, worktree={}))
    assert run.when(claim("m[0].fix[0].review")).answer.assignment.worktree.key == "m-0"


def test_a_body_may_use_the_names_of_steps_and_handoffs_outside_it():
    body = {"a": prompt(context_from=["x"], output=X), "b": prompt("a", context_from=["x"])}
    run = given_input([0], a=script(output=X), m=each(body, "a")).after(writes("a", "outer"))
    assert run.when(claim("m[0].a")).seen["x"] == "outer"
    assert run.when(writes("m[0].a", "inner"), claim("m[0].b")).seen["x"] == "inner"
    assert run.handoffs == {"x": "outer"}


def test_readers_see_each_body_right_after_its_step():
    run = given_input([5, 6], m=each({"fix": loop(REVIEW)}), z=script())
    assert list(run.facts.steps) == [
        *("m", "m[0].fix", "m[0].fix[0].review", "m[1].fix", "m[1].fix[0].review", "z")
    ]
