"""The faults of a flow as a whole."""

import json

import pytest
from pydantic import BaseModel

from relay_flows.compiled import check_flow, read_flow
from relay_proto.errors import FlowDefinitionError
from relay_proto.limits import limits
from tests.support.runs import branch, flow_of, parallel, prompt, script, terminal

H = {"handoff": "plan"}


class Plan(BaseModel):
    tasks: list[str]


def faults(steps, **fields):
    with pytest.raises(FlowDefinitionError) as refusal:
        flow_of(steps, **fields)
    return [str(fault) for fault in refusal.value.faults]


def test_a_flow_travels_as_json_unchanged():
    steps = {
        "a": prompt(output={**H, "schema": Plan}, on_fail="end"),
        "b": branch({0: "c"}, "a", env={"X": {"from": "handoff.plan.tasks"}, "Y": "y"}),
        "c": parallel("d"),
        "d": script(),
        "end": terminal(message="é"),
    }
    spec = flow_of(steps, input=Plan).spec
    compiled = read_flow(spec.encode())
    check_flow(compiled)
    assert compiled.spec == spec


def test_a_cycle_is_shown_with_its_path():
    assert faults({"a": script("c"), "b": script("a"), "c": script("b")}) == [
        "steps: These form a cycle: a -> b -> c -> a. Remove one of its edges."
    ]


@pytest.mark.parametrize(
    ("steps", "path"),
    [
        ({"a": script("a")}, "a -> a"),
        ({"a": script(on_fail="a")}, "a -> a"),
        ({"a": parallel("a")}, "a -> a"),
        ({"a": script(), "b": branch({1: "a"}, "a")}, "a -> b -> a"),
        ({"a": parallel("b"), "b": script("a")}, "a -> b -> a"),
    ],
)
def test_routes_can_close_a_cycle(steps, path):
    [fault] = faults(steps)
    assert f"cycle: {path}." in fault


@pytest.mark.parametrize(
    ("step", "field"),
    [
        (script("biuld"), "depends_on"),
        (script(on_fail="biuld"), "on_fail"),
        (branch({1: "biuld"}), "on_exit.1"),
        (parallel("biuld"), "branches"),
        (parallel("build", on_all_complete="biuld"), "on_all_complete"),
    ],
)
def test_an_unknown_step_comes_with_the_nearest_name(step, field):
    assert faults({"build": script(), "x": step}) == [
        f"steps.x.{field}: There is no step 'biuld'. Did you mean 'build'?"
    ]


@pytest.mark.parametrize(
    "reader",
    [
        prompt("a", context_from=["plna"]),
        prompt("a", context_from=["plna?"]),
        script("a", env={"X": {"from": "handoff.plna"}}),
    ],
)
def test_an_unknown_handoff_comes_with_the_nearest_name(reader):
    [fault] = faults({"a": script(output=H), "b": reader})
    assert fault.endswith("No step writes the handoff 'plna'. Did you mean 'plan'?")


@pytest.mark.parametrize("reference", ["input.taks", "handoff.plan.taks"])
def test_an_unknown_field_of_a_value_comes_with_the_nearest_name(reference):
    steps = {
        "a": script(output={**H, "schema": Plan}),
        "b": script("a", env={"X": {"from": reference}}),
    }
    assert faults(steps, input=Plan) == [
        "steps.b.env.X: Its schema has no field 'taks'. Did you mean 'tasks'?"
    ]


def test_an_unknown_argument_comes_with_the_nearest_name():
    assert faults({"a": script()}, paralellism=2) == [
        "paralellism: Unknown field. Did you mean 'parallelism'?"
    ]


def test_a_handoff_must_be_written_by_an_ancestor():
    steps = {"a": script(output=H), "b": script(), "c": prompt("b", context_from=["plan"])}
    assert faults(steps) == [
        "steps.c.context_from: No step before it writes the handoff 'plan'. Add 'a' to depends_on."
    ]
    assert flow_of(steps | {"b": script("a")}).name == "test"


def test_reserved_words_name_no_step_or_handoff():
    assert faults({"abort": script(output={"handoff": "input"})}) == [
        "steps.abort: Routes reserve this word. Rename the step.",
        "steps.abort.output.handoff: Prompts reserve 'input'. Rename the handoff.",
    ]


def test_every_fault_is_listed_at_once():
    steps = {"a": script("b"), "b": script("a", "zz"), "c": prompt(context_from=["h"]), "d": "ls"}
    found = faults(steps, input={"type": "thing"}, parallelism=0)
    assert [fault.partition(":")[0] for fault in found] == [
        "parallelism",
        "input",
        "steps.d",
        "steps.b.depends_on",
        "steps.c.context_from",
        "steps",
    ]


def test_a_flow_may_have_as_many_steps_as_the_limit_and_no_more():
    steps = dict.fromkeys(map(str, range(limits().steps)), script())
    assert len(flow_of(steps).steps) == 5000
    assert faults(steps | {"more": script()}) == [
        "steps: There are 5,001, over the limit of 5,000 (RELAY_MAX_STEPS). Split the flow."
    ]


@pytest.mark.parametrize(
    "steps",
    [
        {"if": branch({0: "a", 1: "b"}), "a": script(output=H), "b": script(output=H)},
        {"if": branch({1: "b"}), "a": script("if", output=H), "b": script(output=H)},
        {"a": script(output=H, on_fail="b"), "b": script(output=H)},
        {
            "if": branch({0: "x", 1: "p"}),
            "x": script(),
            "a": script("x", output=H),
            "p": parallel("b"),
            "b": script(output=H),
        },
    ],
)
def test_steps_that_exclude_each_other_may_write_the_same_handoff(steps):
    assert read_flow(flow_of(steps).spec.encode()).graph.writers == {"plan": ["a", "b"]}


@pytest.mark.parametrize(
    "steps",
    [
        {"a": script(output=H), "b": script(output=H)},
        {"a": script(output=H), "b": script("a", output=H)},
        {"p": parallel("a", "b"), "a": script(output=H), "b": script(output=H)},
        {"a": script(output=H, on_exit={1: "b"}), "b": script(output=H)},
        {
            "if": branch({0: "a", 1: "b"}),
            "other": branch({0: "b"}),
            "a": script(output=H),
            "b": script(output=H),
        },
    ],
)
def test_steps_that_can_both_succeed_may_not(steps):
    assert faults(steps) == [
        "steps.b.output.handoff: 'a' writes 'plan' too, and both can run. Rename one of them."
    ]


@pytest.mark.parametrize(("other", "said"), [("./out", "both can run"), ("out/x", "a folder too")])
def test_artifacts_may_not_collide(other, said):
    steps = {"a": script(output={"artifact": "out"}), "b": script(output={"artifact": other})}
    [fault] = faults(steps)
    assert said in fault


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ({"kind": "dance"}, "dance"),
        ({"kind": "script", "run": "ls", "depends_on": ["a"]}, "cycle"),
        ({"kind": "prompt", "prompt_file": "a.md"}, "Send the file's text"),
        (
            {"kind": "script", "run": "ls", "output": {**H, "schema": {"type": 1}}},
            "Not a JSON Schema",
        ),
    ],
)
def test_a_flow_that_comes_as_json_is_checked_again(step, said):
    data = json.dumps({"name": "f", "version": "1", "steps": {"a": step}}).encode()
    with pytest.raises(FlowDefinitionError, match=said):
        check_flow(read_flow(data))
