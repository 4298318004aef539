"""What a fork keeps, and what it runs again."""

import pytest

from relay_flows import step
from relay_proto.content import Content
from relay_proto.errors import InvalidRequest, NoProvider
from tests.support.runs import (
    VERDICT,
    Simulation,
    answer,
    ask,
    branch,
    cancel,
    claim,
    each,
    fails,
    flow_of,
    given,
    given_input,
    loop,
    parallel,
    prompt,
    resume,
    script,
    start_run,
    succeeds,
    terminal,
    wait,
    wake,
    writes,
)

X, ALL = {"handoff": "x"}, {"handoff": "all"}
TWO = {"a": script(), "b": script("a", output=VERDICT)}


def finished(run, *verdicts):
    """Each step succeeds. Those called `b` write the `verdicts` in turn, then their own ids."""
    verdicts = iter(verdicts)
    while run.due:
        name = run.due[0]
        run.after(writes(name, next(verdicts, name)) if name.endswith("b") else succeeds(name))
    return run


def test_a_fork_runs_its_step_and_what_depends_on_it_and_keeps_the_rest():
    parent = finished(given(a=script(), b=script("a"), c=script("b"), d=script("a")))
    before = parent.restored()
    fork = parent.fork("b")
    assert (fork.kept, fork.due, fork.facts.forked_from) == ({"a", "d"}, ["b"], "run-1")
    assert fork.when(succeeds("b")).due == ["c"]
    assert parent.run == before


def test_a_fork_has_the_defaults_of_an_edited_input():
    parent = finished(given_input({"old": 1}, **TWO))
    schema = {"properties": {"old": {"default": 0}, "new": {"default": 7}}}
    edited = flow_of(TWO).spec.model_copy(update={"input": schema})
    command = parent.fork_command("b").model_copy(update={"flow": Content.of(edited.encode())})
    assert Simulation().send(command).run.started.input.value == {"old": 1, "new": 7}


def test_a_first_prompt_step_in_a_fork_must_name_its_provider():
    parent = finished(given({"provider": None}, **TWO))
    with pytest.raises(NoProvider, match="Pass --provider"):
        parent.fork("b", {"a": script(), "b": prompt("a")})
    fork = parent.fork("b", {"a": script(), "b": prompt("a")}, provider="codex")
    assert (fork.due, fork.facts.provider) == (["b"], "codex")


@pytest.mark.parametrize(
    ("changed", "due"),
    [
        ('{"all": [1, 2], "note": "new"}', ["z"]),
        ('{"all": [1, 3]}', ["m[1].a"]),
        ('{"all": [true, 2]}', ["m[0].a"]),
        ('{"all": [1, 2, 3]}', ["m[2].a"]),
        ('{"all": [1]}', ["z"]),
    ],
)
def test_only_the_items_that_a_new_input_changes_run_again(changed, due):
    body = {"a": script(env={"ITEM": {"from": "item"}})}
    steps = {"m": step.map(over="input.all", body=body), "z": script("m")}
    parent = finished(given_input({"all": [1, 2], "note": "old"}, **steps))
    fork = parent.fork("z", input=Content(text=changed))
    assert (fork.due, fork.run.started.input.text) == (due, changed)


def test_a_fork_sent_twice_starts_one_run():
    parent = finished(given(**TWO))
    parent.fork("b").send(parent.fork_command("b")).then_nothing()


def test_it_has_the_handoffs_artifacts_input_and_options_but_not_the_cost():
    big, options = "x" * 9000, {"cwd": "/repo", "provider": "codex", "billing": "api"}
    a = prompt(output={**X, "artifact": "a.md"})
    parent = given_input({"n": 1}, options, a=a, b=prompt("a", context_from=["x"]))
    fork = parent.after(writes("a", big, artifact=Content.blob_of(b"a"), cost=2)).fork("b")
    assert fork.restored() == fork.replayed() == fork.run
    assert (fork.when(claim("b")).seen, fork.facts.cost_usd) == ({"x": big}, 0)
    assert list(fork.run.artifacts) == ["a.md"]
    assignment = fork.answer.assignment
    assert (assignment.options, assignment.input.value) == (parent.run.started.options, {"n": 1})


def test_what_had_not_finished_runs_too():
    parent = given(a=script(), b=script(), c=script(), d=script())
    fork = parent.after(succeeds("a"), succeeds("b"), claim("c"), fails("d")).fork("a")
    assert (fork.kept, fork.due) == ({"b"}, ["a", "c", "d"])


def test_a_choice_is_kept_unless_the_fork_is_from_its_step():
    parent = given(test=branch({0: "a", 1: "b"}), a=script(), b=script())
    parent.after(succeeds("test", exit_code=1), succeeds("b"))
    assert parent.fork("b").due == ["b"]
    assert parent.fork("test").when(succeeds("test", exit_code=0)).due == ["a"]


def test_a_failure_that_was_handled_is_kept_and_one_that_failed_a_join_is_not():
    parent = given(
        a=script(on_fail="continue"), p=parallel("b"), b=script(on_fail="continue"), z=script()
    )
    fork = parent.after(fails("a"), fails("b")).fork("z")
    assert (fork.kept, fork.due) == ({"a"}, ["b", "z"])


@pytest.mark.parametrize(("start", "due"), [("p", ["a", "b"]), ("a", ["a"]), ("c", ["c"])])
def test_a_fork_from_a_parallel_runs_all_of_its_branches(start, due):
    parent = finished(given(p=parallel("a", "b"), a=script(), b=script(), c=script("p")))
    assert parent.fork(start).due == due


def test_answers_and_waits_are_kept_and_a_fork_from_a_question_asks_it_again():
    parent = given(gate=ask(output=X), nap=wait(60, "gate"), a=script("nap"))
    parent.after(answer(ok=True), wake(60))
    assert (parent.fork("a").due, parent.fork("a").handoffs) == (["a"], {"x": {"ok": True}})
    assert (parent.fork("gate").asking, parent.fork("gate").handoffs) == (["gate"], {})


def test_a_terminal_that_does_not_depend_on_the_step_lets_it_run_first():
    parent = given(a=script(), b=script(), end=terminal("b", message="Done."))
    fork = finished(parent).fork("a")
    assert (fork.due, fork.kept) == (["a"], {"b", "end"})
    assert (fork.when(succeeds("a")).facts.status, fork.facts.message) == ("succeeded", "Done.")


@pytest.mark.parametrize(
    ("start", "kept", "due"),
    [
        ("fix", [], "fix[0].a"),
        ("b", ["fix[0].a"], "fix[0].b"),
        ("fix.b", ["fix[0].a"], "fix[0].b"),
        ("fix[1]", ["fix[0].a", "fix[0].b"], "fix[1].a"),
        ("fix[1].b", ["fix[0].a", "fix[0].b", "fix[1].a"], "fix[1].b"),
    ],
)
def test_a_fork_from_inside_a_loop_drops_the_later_iterations(start, kept, due):
    fork = finished(given(fix=loop(TWO), z=script("fix")), "no", "no", "pass").fork(start)
    assert (sorted(fork.kept), fork.due) == (kept, [due])
    assert sorted(finished(fork, "no", "no", "pass").kept) == kept


@pytest.mark.parametrize(
    ("start", "due"),
    [("m", ["m[0].a", "m[1].a"]), ("b", ["m[0].b", "m[1].b"]), ("m[0]", ["m[0].a"])],
)
def test_a_fork_from_inside_a_map_keeps_the_other_items(start, due):
    assert finished(given_input([5, 6], m=each(TWO))).fork(start).due == due


def test_the_map_then_has_the_new_result_among_the_old_and_what_follows_runs_again():
    parent = finished(given_input([5, 6], m=each(TWO, concurrency=1, output=ALL), z=script("m")))
    fork = parent.fork("m[0].b").when(writes("m[0].b", "new"))
    assert (fork.handoffs, fork.due) == ({"all": ["new", "m[1].b"]}, ["z"])


def test_a_fork_keeps_the_iterations_that_a_resume_gave():
    parent = finished(given(fix=loop(TWO, max_iterations=2), z=script("fix")), "no", "no")
    finished(parent.after(resume()), "pass")
    assert parent.fork("z").due == ["z"]
    assert parent.fork("fix[2].b").when(writes("fix[2].b", "no")).due == ["fix[3].a"]
    assert finished(parent.fork("fix[1].b"), "no").facts.error.code == "LOOP_EXHAUSTED"


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("biuld", "There is no step 'biuld' to fork from. Did you mean 'build'?"),
        ("a", "'a' could be m.a, n.a. Give one of those."),
        ("m[1].a", "There is no step 'm[1].a' to fork from. Did you mean 'm.a'?"),
        ("build[0]", "There is no step 'build[0]' to fork from. Did you mean 'build'?"),
    ],
)
def test_a_fork_from_no_one_step_is_refused(start, said):
    with pytest.raises(InvalidRequest) as refused:
        given_input([0], build=script(), m=each(TWO), n=each(TWO)).fork(start)
    assert refused.value.message == said


def test_a_fork_has_its_parents_latest_budget_to_itself_unless_it_is_given_one():
    def left(fork):
        return fork.when(claim("b")).answer.assignment.budget_left_usd

    spec = flow_of({"a": prompt(), "b": prompt("a")}, max_budget_usd=1).spec
    parent = Simulation().send(start_run(spec)).after(succeeds("a", cost=1))
    assert (left(parent.fork("b")), left(parent.fork("b", max_budget_usd=7))) == (1, 7)
    assert left(parent.after(resume(max_budget_usd=3)).fork("b")) == 3


def test_a_resumed_fork_still_keeps_what_it_had_not_come_to():
    fork = finished(given_input([5, 6], m=each(TWO, concurrency=1))).fork("m[0].b")
    fork.after(fails("m[0].b"), resume()).when(succeeds("m[0].b"))
    assert (fork.facts.status, fork.kept) == ("succeeded", {"m[0].a", "m[1].a", "m[1].b"})


def test_a_fork_of_a_fork_names_the_run_that_made_each_result():
    first = finished(finished(given(a=script(), b=script("a"), c=script("b"))).fork("b"))
    second = first.fork("c").when(claim("c"))
    origins = [step.kept_from for step in second.facts.steps.values()]
    assert (origins, second.facts.forked_from) == (["run-1", "run-1-fork", None], "run-1-fork")
    assert second.answer.assignment.lineage == "run-1"


@pytest.mark.parametrize(
    ("start", "again"),
    [
        ("m[0].fix[0].b", ["m[0].fix[0].b"]),
        ("b", ["m[0].fix[0].b", "m[1].fix[0].b"]),
        ("m[1].fix[1]", ["m[0].fix[0].b", "m[1].fix[1].a", "m[1].fix[1].b"]),
    ],
)
def test_it_also_keeps_the_items_that_its_parent_had_not_come_to(start, again):
    parent = given_input([5, 6], m=each({"fix": loop(TWO)}, concurrency=1))
    first = finished(parent, "pass", "no", "pass").fork("m[0].fix[0].b").after(cancel())
    second = finished(first.fork(start), "pass", "pass")
    assert second.facts.status == "succeeded"
    assert [name for name in second.statuses if second.attempts(name)] == again


# With an edited flow


@pytest.mark.parametrize(
    ("edit", "due"),
    [
        ({"a": script(timeout=5)}, ["z"]),
        ({"a": script(on_fail="continue", max_retries=2)}, ["z"]),
        ({"a": step.script(run="false")}, ["a"]),
        ({"a": script(env={"TARGET": "staging"})}, ["a"]),
        ({"a": script(cwd="web")}, ["a"]),
        ({"b": script(output=VERDICT)}, ["b"]),
        ({"a": prompt()}, ["a"]),
        ({"a": script(output=X)}, ["a"]),
        ({"a": script(on_exit={1: "continue"})}, ["a"]),
        ({"new": script("a")}, ["new", "z"]),
        ({"new": script("a"), "b": script("new", output=VERDICT)}, ["new"]),
    ],
)
def test_an_edit_runs_a_step_again_if_it_changes_what_the_step_does(edit, due):
    steps = {**TWO, "z": script("b")}
    assert finished(given(**steps)).fork("z", steps | edit).due == due


def test_a_fork_may_be_from_a_new_step_and_not_from_one_that_is_gone():
    parent, edited = finished(given(**TWO)), {"a": script(), "c": script("a")}
    assert parent.fork("c", edited).statuses == {"a": "succeeded", "c": "pending"}
    with pytest.raises(InvalidRequest, match="no step 'b'"):
        parent.fork("b", edited)


def test_a_skipped_step_that_an_edit_lets_run_takes_what_follows_with_it():
    steps = {"test": branch({0: "b"}), "a": script("test"), "b": script(), "join": script("a", "b")}
    parent = given(**steps, z=script()).after(succeeds("test", exit_code=0))
    fork = finished(parent).fork("z", {**steps, "a": script(), "z": script()})
    assert "join" not in finished(fork).kept


def test_a_failure_that_nothing_catches_any_more_is_not_kept():
    steps = {"p": parallel("a", "b", on_fail="continue"), "a": script(), "b": script()}
    parent = given(**steps).after(fails("a"), succeeds("b"))
    assert parent.fork("b", steps | {"p": parallel("b", on_fail="continue")}).due == ["a", "b"]


@pytest.mark.parametrize(
    ("edited", "kept"),
    [
        (each(TWO, over="input.one", concurrency=1), {"m[0].a", "m[0].b", "next"}),
        (each(TWO, over="input.other"), set()),
        (each({**TWO, "c": script("b")}, over="input.one"), {"m[0].a", "m[0].b"}),
        (each({"a": script()}, over="input.one"), {"m[0].a"}),
        (each(TWO, over="input.one", output=ALL), {"m[0].a", "m[0].b"}),
    ],
)
def test_what_follows_an_edited_map_is_kept_only_if_the_maps_result_stands(edited, kept):
    steps = {"m": each(TWO, over="input.one"), "next": script("m"), "z": script()}
    parent = finished(given_input({"one": [5], "other": [6]}, **steps))
    assert finished(parent.fork("z", steps | {"m": edited})).kept == kept


@pytest.mark.parametrize(
    ("fields", "iterations", "status"),
    [
        ({"max_iterations": 9}, 2, "succeeded"),
        ({"max_iterations": 1}, 1, "failed"),
        ({"until": {"from": "handoff.verdict", "equals": "no"}}, 1, "succeeded"),
    ],
)
def test_an_edited_loop_judges_its_kept_iterations_by_its_new_rules(fields, iterations, status):
    parent = finished(given(fix=loop(TWO), z=script("fix")), "no", "pass")
    fork = parent.fork("z", {"fix": loop(TWO, **fields), "z": script("fix")})
    assert (len(fork.kept), fork.statuses["fix"]) == (2 * iterations, status)
