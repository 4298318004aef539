"""What holds of every run, in random flows that are dense with routes, detours and failures."""

import json
from itertools import combinations
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from relay_flows.graph_checks import MutualExclusion
from relay_proto.errors import FlowDefinitionError
from relay_proto.runs import events
from tests.support import runs
from tests.unit.domain.runs.model import INPUT, Model, split
from tests.unit.domain.runs.random_flows import defined
from tests.unit.domain.runs.test_against_the_model import Trial


def dense_steps(rng, prefix=""):
    """Few of them abort, so that most runs go on past their failures."""
    names, steps = [prefix + letter for letter in "abcdefgh"[: rng.randint(4, 8)]], {}
    for at, name in enumerate(names):
        later = names[at + 1 :]
        ways = [*later[:3], "continue"]
        kind = rng.choice(["script", "script", "branch", "prompt", *["parallel"] * bool(later)])
        made = {"kind": kind, "depends_on": [other for other in steps if rng.random() < 0.35]}
        made["on_fail"] = "abort" if rng.random() < 0.15 else rng.choice(ways)
        if kind == "parallel":
            made["branches"] = rng.sample(later, rng.randint(1, min(2, len(later))))
            made["on_all_complete"] = rng.choice([None, *later])
        elif kind == "prompt":
            written = [other for other in made["depends_on"] if "output" in steps[other]]
            made |= {"prompt": "Go.", "max_retries": 0, "context_from": written[:1]}
        else:
            codes = rng.sample([0, 1, 2], rng.randint(kind == "branch", 3))
            made |= {"run": "true", "max_retries": 0}
            made["on_exit"] = {code: rng.choice(ways) for code in codes}
        if kind in ("script", "prompt"):
            made["output"] = {"handoff": name}
        steps[name] = made
    return steps


def in_a_body(rng):
    holder = {"depends_on": [], "on_fail": rng.choice(["abort", "continue", "continue"])}
    holder["body"] = body = dense_steps(rng, "m")
    judges = [name for name, made in body.items() if "output" in made]
    if judges and rng.random() < 0.5:
        until = {"from": f"handoff.{rng.choice(judges)}.pass", "equals": True}
        holder |= {"kind": "loop", "until": until, "max_iterations": 3}
    else:
        holder |= {"kind": "map", "over": "input.two", "concurrency": None}
        holder["output"] = {"handoff": "m"}
    around = {"kind": "parallel", "depends_on": [], "on_fail": "abort", "branches": ["m"]}
    steps = {"m": holder}
    if holder["kind"] == "loop":
        reads = [rng.choice(judges) + rng.choice(["", "?"])]
        reader = {"kind": "prompt", "prompt": "Go.", "max_retries": 0, "on_fail": "abort"}
        steps["z"] = reader | {"depends_on": ["m"], "context_from": reads}
    return steps | ({"p": around} if rng.random() < 0.3 else {})


def played(seed):
    """A run that has ended, and that agreed with the model after each command."""
    rng, spec = Random(seed), None
    while not spec:
        flow = in_a_body(rng) if rng.random() < 0.4 else dense_steps(rng)
        try:
            spec = runs.flow_of(defined(rng, flow)).spec
        except FlowDefinitionError as error:
            if not any("cycle" in fault.message for fault in error.faults):
                raise
    start = runs.start_run(spec, json.dumps(INPUT).encode(), parallelism=3)
    trial = Trial(rng, Model(flow, 3), start)
    trial.failures = 0.4
    assert trial.play(10_000), "The run did not end."
    trial.check_the_books()
    return trial.sim


def is_routed_failure(run, id):
    ending = run.steps[id].ending
    bad_exit = ending and ending.exit_code and run.flow.step(id).kind == "script"
    return bool(ending and ending.route and (ending.status == "failed" or bad_exit))


def assert_no_step_ran_past_an_unhandled_failure(run):
    for id in (id for id, step in run.steps.items() if step.attempts):
        scope, name = split(id)
        graph = run.flow.graph_at(scope)
        for dependency in run.flow.step(id).depends_on:
            if is_routed_failure(run, scope + dependency):
                handler = run.steps[scope + dependency].ending.route
                assert handler == name or graph.precedes(graph.entry(handler).id, name), id
                if graph.precedes(handler, name):
                    ending = run.steps[scope + handler].ending
                    assert ending.status == "succeeded" or not ending.continued, id


def assert_steps_that_exclude_each_other_did_not_both_succeed(run):
    for scope in run.scopes:
        graph = run.flow.graph_at(scope)
        succeeded = [name for name in graph.steps if run.steps[scope + name].status == "succeeded"]
        exclusion = MutualExclusion(graph)
        assert not [pair for pair in combinations(succeeded, 2) if exclusion.between(*pair)]


def assert_nothing_started_in_a_failed_body(log):
    failed = set()
    for event, _ in log:
        if isinstance(event, events.StepEnded) and event.fails_body:
            failed.add(split(event.step)[0])
        elif isinstance(event, events.RunResumed):
            failed -= {split(id)[0] for id in event.reopened}
        elif isinstance(event, events.AttemptStarted):
            assert split(event.step)[0] not in failed


def check(seed):
    sim = played(seed)
    assert_nothing_started_in_a_failed_body(sim.log)
    # A step that a resume runs again may end otherwise than it did when its dependents ran.
    if not any(getattr(event, "reopened", ()) for event, _ in sim.log):
        assert_no_step_ran_past_an_unhandled_failure(sim.run)
        assert_steps_that_exclude_each_other_did_not_both_succeed(sim.run)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 2**32))
def test_the_rules_hold_in_flows_that_are_dense_with_routes(seed):
    check(seed)
