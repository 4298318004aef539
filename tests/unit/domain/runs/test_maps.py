"""When a map's items start, what they see, and what the map makes of their results."""

import pytest

from relay_domain.runs.decide import MAX_EVENTS_AT_ONCE
from relay_proto.content import Content
from relay_proto.limits import Limits, limits
from relay_proto.runs.commands import ListHandoffs
from relay_proto.runs.values import WorktreeRef
from tests.support.runs import (
    RUN_ID,
    body_started,
    branch,
    claim,
    claimant,
    each,
    ended,
    fails,
    given,
    given_input,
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
    wait,
    wake,
    writes,
)

X, Y, ALL = {"handoff": "x"}, {"handoff": "y"}, {"handoff": "all"}
ONE = {"a": script(output=X)}


@pytest.fixture
def set_limits(monkeypatch):
    def set_them(**values):
        monkeypatch.setattr("relay_proto.limits.read_settings", lambda _: Limits(**values))
        limits.cache_clear()

    yield set_them
    limits.cache_clear()


def test_items_start_in_order_as_others_end():
    run = given_input([5, 6, 7, 8], m=each(ONE, concurrency=2))
    assert run.due == ["m[0].a", "m[1].a"]
    run.when(succeeds("m[1].a")).then(
        reported("m[1].a"), ended("m[1].a", "succeeded"), body_started("m", 2), queued("m[2].a")
    )
    run.when(report("m[1].a")).then_nothing()


def test_concurrency_counts_whole_items():
    run = given_input([5, 6], m=each({"a": script(), "b": script("a")}, concurrency=1))
    assert run.when(succeeds("m[0].a")).due == ["m[0].b"]
    assert run.when(succeeds("m[0].b")).due == ["m[1].a"]


@pytest.mark.parametrize("concurrency", [None, 9])
def test_the_runs_parallelism_holds_whatever_the_concurrency(concurrency):
    run = given_input([0] * 9, {"parallelism": 2}, m=each(ONE, concurrency=concurrency))
    assert (run.due, len(run.statuses) - 1) == (["m[0].a", "m[1].a"], concurrency or 2)


def test_a_spawner_that_reports_an_item_is_given_the_next():
    run = given_input([5, 6], m=each(ONE, concurrency=1))
    assert run.when(succeeds("m[0].a", next_for=claimant())).seen == {"item": 6, "index": 1}


@pytest.mark.parametrize("item", [None, 0, "", "\0\ud800", {"a": [1.5]}, "é" * 9000], ids=range(6))
def test_an_item_may_be_any_json(item):
    run = given_input([1, item], m=each(ONE))
    assert run.when(claim("m[1].a")).seen == {"item": item, "index": 1}
    assert run.replayed() == run.restored() == run.run


def test_an_item_sees_its_own_handoffs_and_those_before_the_map():
    body = {**ONE, "b": prompt("a", context_from=["x", "y"])}
    run = given(plan=script(output=Y), m=each(body, "plan", over="handoff.y.tasks"))
    run.after(writes("plan", {"tasks": [5, 6]}), writes("m[0].a", "own"), writes("m[1].a", "other"))
    seen = run.when(claim("m[0].b")).seen
    assert seen == {"x": "own", "y": {"tasks": [5, 6]}, "item": 5, "index": 0}
    listed = run.query(ListHandoffs(run_id=RUN_ID, step="m[0].b", after=1)).written
    assert {name: content.value for name, content in listed} == {"x": "own", "y": seen["y"]}
    assert list(run.handoffs) == ["y"]


def test_the_output_has_the_results_in_the_items_order_just_as_they_were_written():
    run = given_input([5, 6], m=each(ONE, output=ALL))
    run.after(succeeds("m[1].a", handoff=Content.of(b'{"b":1.50, "a":1e2}')), writes("m[0].a", 0))
    assert run.run.scopes[""].handoffs["all"].text == '[0, {"b":1.50, "a":1e2}]'


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ({**ONE, "b": script("a", output=Y)}, 2),
        ({**ONE, "b": script(output=Y)}, {"x": 1, "y": 2}),
        ({**ONE, "b": script(output=Y), "p": parallel("a", "b")}, {"x": 1, "y": 2}),
        ({**ONE, "b": script()}, 1),
        ({**ONE, "b": script("a")}, None),
    ],
)
def test_a_result_is_the_final_steps_handoff_and_is_keyed_by_name_if_there_are_several(
    body, result
):
    run = given_input([0], m=each(body, output=ALL))
    assert run.when(writes("m[0].a", 1), writes("m[0].b", 2)).handoffs == {"all": [result]}


def test_final_steps_that_exclude_each_other_give_one_result():
    body = {"a": script(output=X, on_fail="b"), "b": script(output=X)}
    run = given_input([5, 6], m=each(body, output=ALL))
    run.when(writes("m[0].a", "a"), fails("m[1].a"), writes("m[1].b", "b"))
    assert run.handoffs == {"all": ["a", "b"]}


def test_an_item_that_failed_and_went_on_keeps_its_place_as_null():
    run = given_input([5, 6], m=each({"a": script(output=X, on_fail="continue")}, output=ALL))
    assert run.when(fails("m[0].a"), writes("m[1].a", 1)).handoffs == {"all": [None, 1]}


@pytest.mark.parametrize(
    ("value", "over"), [([], "input"), ({}, {"from": "input.tasks", "required": False})]
)
def test_a_map_over_nothing_succeeds_with_an_empty_list(value, over):
    run = given_input(value, m=each(ONE, over=over, output=ALL), next=script("m"))
    assert (run.handoffs, run.due) == ({"all": []}, ["next"])


@pytest.mark.parametrize(
    ("value", "code", "said"),
    [
        ({"tasks": "abc"}, "INVALID_VALUE", 'A map runs over a list, and input.tasks is "abc".'),
        ({"tasks": None}, "INVALID_VALUE", "A map runs over a list, and input.tasks is null."),
        ({"task": []}, "MISSING_VALUE", "input has no 'tasks'. Did you mean 'task'?"),
    ],
)
def test_a_map_over_what_is_no_list_fails_and_says_why(value, code, said):
    error = given_input(value, m=each(ONE, over="input.tasks")).facts.error
    assert (error.code, error.step) == (code, "m")
    assert said in error.message


def test_on_fail_applies_to_such_a_map():
    assert given_input(7, m=each(ONE, on_fail="help"), help=script()).due == ["help"]


def test_a_map_may_have_as_many_items_as_the_limit_and_no_more():
    assert len(given_input([0] * 10_000, m=each(ONE)).due) == 4
    assert given_input([0] * 10_001, m=each(ONE)).facts.error.message == (
        "input has 10,001 items, over the limit of 10,000 (RELAY_MAX_MAP_ITEMS). "
        "Put several in each item."
    )


@pytest.mark.parametrize("kind", ["handoff", "artifact"])
@pytest.mark.parametrize(
    ("limit", "code"), [(12, None), (11, "LIMIT_EXCEEDED"), (2, "LIMIT_EXCEEDED")]
)
def test_the_output_may_be_as_big_as_its_limit_and_no_bigger(set_limits, kind, limit, code):
    set_limits(map_output_bytes=limit)
    run = given_input([5, 6], m=each(ONE, output={kind: "all"}))
    run.when(*(succeeds(f"m[{i}].a", handoff=Content.of('"é"'.encode())) for i in (0, 1)))
    assert (run.run.ended, run.facts.error and run.facts.error.code) == (True, code)


def test_the_results_together_may_be_bigger_than_any_one_handoff():
    big = "x" * (limits().handoff_bytes // 2)
    run = given_input([5, 6, 7], m=each(ONE, output=ALL))
    run.when(*(writes(f"m[{index}].a", big) for index in range(3)))
    assert run.facts.status == "succeeded"
    assert run.handoffs == {"all": [big] * 3}


def test_past_the_limit_a_resume_under_a_higher_one_repeats_no_item(set_limits):
    set_limits(map_output_bytes=5)
    run = given_input([5, 6], m=each(ONE, output=ALL))
    run.after(writes("m[0].a", "one"), writes("m[1].a", "two"))
    assert "RELAY_MAX_MAP_OUTPUT_BYTES" in run.facts.error.message
    set_limits()
    run.when(resume()).then(resumed(), ended("m", "succeeded"), run_ended("succeeded"))
    assert run.handoffs == {"all": ["one", "two"]}


@pytest.mark.parametrize(("result", "code"), [(1, None), ("one", "HANDOFF_SCHEMA")])
def test_the_output_is_checked_against_its_schema(result, code):
    run = given_input([0], m=each(ONE, output={**ALL, "schema": list[int]}))
    error = run.when(writes("m[0].a", result)).facts.error
    assert (run.run.ended, error and error.code) == (True, code)


def test_a_map_whose_list_and_results_are_blobs_goes_on_from_a_snapshot():
    big = "x" * 9000
    run = given_input([big, 1], m=each(ONE, concurrency=1, output=ALL))
    for name in ("m[0].a", "m[1].a"):
        run.run = run.restored()
        run.after(writes(name, big))
    assert run.handoffs == {"all": [big, big]}


def test_an_items_artifact_is_named_by_its_map_and_index():
    run = given_input([5, 6], m=each({"a": script(output={"artifact": "out/a.md"})}))
    run.when(succeeds("m[1].a", artifact=Content.blob_of(b"text")))
    assert list(run.run.artifacts) == ["m/1/out/a.md"]


def test_a_step_in_a_body_is_skipped_if_the_writer_outside_was():
    body = {"a": prompt(context_from=["y"]), "b": script()}
    run = given_input(
        [0], test=branch({1: "w"}), w=script(output=Y), m=each(body, "test", "w")
    ).when(succeeds("test", exit_code=0))
    assert (run.statuses["m[0].a"], run.due) == ("skipped", ["m[0].b"])


def test_calls_are_numbered_in_the_items_order_whichever_is_claimed_first():
    run = given_input([5, 6], m=each({"a": prompt()}))
    assert [run.when(claim(f"m[{i}].a")).answer.assignment.call for i in (1, 0)] == [1, 0]


def test_a_long_map_that_needs_no_spawner_gives_other_runs_a_turn():
    run = given_input([0] * 700, m=each({"a": wait(0)}))
    assert (len(run.events), run.schedule.wake_at) == (MAX_EVENTS_AT_ONCE, run.now)
    assert run.when(wake()).facts.status == "succeeded"


@pytest.mark.parametrize(
    ("worktree", "checkout"),
    [
        ({}, WorktreeRef(key="m-1")),
        ({"key": "task", "repo": "lib"}, WorktreeRef(key="task-1", repo="lib")),
        ({"key": {"from": "item.id"}, "repo": {"from": "item.id"}}, WorktreeRef(key="b", repo="b")),
        ({"key": {"from": "item.name", "required": False}}, WorktreeRef(key="m-1")),
    ],
)
def test_each_item_has_its_own_worktree(worktree, checkout):
    run = given_input([{"id": "a"}, {"id": "b"}], m=each(ONE, worktree=worktree))
    assert run.when(claim("m[1].a")).answer.assignment.worktree == checkout


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (["a", "b", "a"], "The items 0 and 2 both have the worktree key 'a'."),
        (["a", "k" * 201], "A worktree's key may have 200 characters"),
    ],
)
def test_a_bad_worktree_key_fails_the_map_before_any_item_starts(keys, said):
    by_item = each(ONE, worktree={"key": {"from": "item"}})
    assert given_input(["k" * 200], m=by_item).due == ["m[0].a"]
    run = given_input(keys, m=by_item)
    assert run.statuses == {"m": "failed"}
    assert run.facts.error.message.startswith(said)
