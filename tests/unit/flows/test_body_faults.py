"""The faults in the definition of loops, maps, questions, waits and sessions."""

import json

import pytest
from pydantic import BaseModel

from relay_flows import step
from relay_flows.compiled import check_flow, read_flow
from relay_flows.graph import Graph
from relay_flows.templates import template_problems
from relay_proto.errors import FlowDefinitionError
from tests.support.runs import OK, VERDICT, ask, each, flow_of, loop, prompt, script, wait

REVIEW = {"review": script(output=VERDICT)}
X = {"handoff": "x"}


class Task(BaseModel):
    title: str


class Plan(BaseModel):
    tasks: list[Task]


def faults(make, *arguments, **fields):
    with pytest.raises(FlowDefinitionError) as refusal:
        make(*arguments, **fields)
    return [str(fault) for fault in refusal.value.faults]


def reading(reference, *depends_on):
    return script(*depends_on, env={"V": {"from": reference}})


def until(reference):
    return {"from": reference, "equals": 1}


def test_a_flow_with_every_kind_in_a_body_travels_as_json_unchanged():
    body = {"fix": loop(REVIEW), "gate": ask(message="é"), "nap": wait(1), "p": prompt(session="s")}
    spec = flow_of({"m": each(body, worktree={"key": {"from": "item"}})}).spec
    check_flow(read_flow(spec.encode()))
    assert read_flow(spec.encode()).spec == spec


@pytest.mark.parametrize(
    ("make", "fields", "said"),
    [
        (loop, {"body": {}}, "body: Dictionary should have at least 1 item"),
        (loop, {"body": {"a": "ls"}}, "body.a: A str is not a step."),
        (loop, {"body": REVIEW, "until": {"from": "handoff.x"}}, "until.equals: Give the value"),
        (loop, {"body": REVIEW, "until": until("verdict")}, "'verdict' is not a reference"),
        (each, {"body": REVIEW, "over": "tasks"}, "over.from: 'tasks' is not a reference"),
        (each, {"body": REVIEW, "worktree": {"keys": "a"}}, "Did you mean 'key'?"),
        (ask, {"questions": []}, "questions: Give at least one question."),
        (ask, {"questions": [OK, OK]}, "Two questions have the id 'ok'."),
        (ask, {"questions": [{**OK, "kind": "select"}]}, "Give 'options' for a select"),
        (ask, {"questions": [{**OK, "default": "yes"}]}, "Its default is no answer."),
        (step.wait, {}, "exactly one of 'seconds' and 'event'"),
    ],
)
def test_a_mistake_is_named(make, fields, said):
    [fault] = faults(make, **fields)
    assert said in fault


@pytest.mark.parametrize(
    ("make", "field", "allowed", "refused"),
    [
        (lambda **fields: loop(REVIEW, **fields), "max_iterations", [1, 10_000], [0, 10_001]),
        (lambda **fields: each(REVIEW, **fields), "concurrency", [1, 10_000], [0, 10_001]),
        (step.wait, "seconds", [0, 1e9 - 1], [-0.001, 1e9]),
        (ask, "timeout", [0.001, 1e9 - 1], [0, 1e9]),
    ],
)
def test_a_number_has_bounds(make, field, allowed, refused):
    assert [getattr(make(**{field: value}).spec, field) for value in allowed] == allowed
    for value in refused:
        [fault] = faults(make, **{field: value})
        assert fault.startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        (
            {"m": each({"a": script("b"), "b": script("a")})},
            "steps.m.body: These form a cycle: a -> b -> a. Remove one of its edges.",
        ),
        (
            {"a": script(), "m": each({"b": script("a")})},
            "steps.m.body.b.depends_on: 'a' is outside this body. Name it on 'm' instead.",
        ),
        (
            {"a": script(), "m": each({"n": each({"b": script("a")})})},
            "steps.m.body.n.body.b.depends_on: 'a' is outside this body. Name it on 'm' instead.",
        ),
        (
            {"a": script(), "m": each({"b": script(on_fail="a")})},
            "steps.m.body.b.on_fail: 'a' is outside this body, and no route can leave one. "
            "Name a step of the body.",
        ),
        (
            {"m": each(REVIEW), "b": script("review")},
            "steps.b.depends_on: There is no step 'review'. Choose from: m, b.",
        ),
        (
            {"fix": loop({**REVIEW, "a": reading("index")})},
            "steps.fix.body.a.env.V: There is an 'index' only in the body of a map.",
        ),
        (
            {"m": each(REVIEW, over="item")},
            "steps.m.over: There is an 'item' only in the body of a map.",
        ),
        (
            {"m": each(REVIEW), "b": reading("handoff.verdict", "m")},
            "steps.b.env.V: "
            "Only the items of 'm' see the handoff 'verdict'. Use that map's output.",
        ),
        (
            {"a": script(output=X), "m": each({"n": each({"b": reading("handoff.x")})})},
            "steps.m.body.n.body.b.env.V: "
            "No step before it writes the handoff 'x'. Add 'a' to depends_on of 'm'.",
        ),
        (
            {"m": each({"b": reading("handoff.x")}, output=X)},
            "steps.m.body.b.env.V: No step before it writes the handoff 'x'. "
            "'m' writes it only as it ends.",
        ),
        (
            {"fix": loop({**REVIEW, "a": reading("handoff.verdict")})},
            "steps.fix.body.a.env.V: The first iteration has no 'verdict' yet. Make it optional "
            "('verdict?', or 'required': False), or add 'review' to depends_on.",
        ),
        (
            {"fix": loop({"a": prompt(context_from=["verdict"], output=VERDICT)})},
            "steps.fix.body.a.context_from: The first iteration has no 'verdict' yet. "
            "Make it optional ('verdict?', or 'required': False).",
        ),
        (
            {"fix": loop(REVIEW, until=until("handoff.verdit"))},
            "steps.fix.until: No step writes the handoff 'verdit'. Did you mean 'verdict'?",
        ),
        (
            {"fix": loop({"a": script()}), "review": script(output=VERDICT)},
            "steps.fix.until: No step of its body writes 'verdict', so no iteration can change it. "
            "Name a handoff of the body.",
        ),
        (
            {"fix": loop(REVIEW), "a": script(output=VERDICT)},
            "steps.a.output.handoff: 'fix' writes 'verdict' too, and both can run. "
            "Rename one of them.",
        ),
        (
            {"m": each({**REVIEW, "a": script(output=VERDICT)})},
            "steps.m.body.a.output.handoff: 'review' writes 'verdict' too, and both can run. "
            "Rename one of them.",
        ),
        (
            {"m": each({"a": script(output={"artifact": "a"})}, output={"artifact": "m/0/a"})},
            "steps.m.output.artifact: The artifacts of the body of 'm' go there. "
            "Choose another name.",
        ),
        (
            {"a": script(output=X), "gate": ask(context_from=["x"])},
            "steps.gate.context_from: "
            "No step before it writes the handoff 'x'. Add 'a' to depends_on.",
        ),
        (
            {"a": prompt(session="s"), "m": each({"b": prompt(session="s", provider="codex")})},
            "steps.m.body.b.session: 'a' has this session too. "
            "Give both the same provider and pool.",
        ),
    ],
    ids=range(19),
)
def test_a_fault_among_steps_names_its_place_and_the_way_out(steps, said):
    assert faults(flow_of, steps) == [said]


@pytest.mark.parametrize(
    "made",
    [
        each(REVIEW, over="input.tasks.0.titel"),
        each(REVIEW, over="input.tasks", worktree={"key": {"from": "item.titel"}}),
        each({"a": reading("item.titel")}, over="input.tasks"),
        each({"fix": loop({**REVIEW, "a": reading("item.titel")})}, over="input.tasks"),
        loop({"a": script(output={**X, "schema": Task})}, until=until("handoff.x.titel")),
        ask(questions="input.tasks.0.titel"),
    ],
)
def test_a_path_is_checked_against_the_schema_of_an_item_too(made):
    [fault] = faults(flow_of, {"s": made}, input=Plan)
    assert fault.endswith("Its schema has no field 'titel'. Did you mean 'title'?")


def test_a_template_is_checked_against_it_as_well():
    root = Graph({"m": each(REVIEW, over="input.tasks").spec})

    def problems(template, graph):
        return list(template_problems(template, [], graph, Plan.model_json_schema()))

    assert problems("{{index}} {{item.title}}", root.bodies["m"]) == []
    assert "Did you mean 'title'?" in problems("{{item.titel}}", root.bodies["m"])[0]
    assert "only in the body of a map" in problems("{{item}}", root)[0]


@pytest.mark.parametrize("value", ["\ud800", [1e999]])
def test_a_value_that_cannot_travel_is_refused(value):
    [fault] = faults(lambda: loop(REVIEW, until={"from": "handoff.verdict", "equals": value}))
    assert fault.startswith("until.equals: Not JSON")
    [fault] = faults(lambda: ask(questions=[{**OK, "kind": "text", "default": value}]))
    assert fault.startswith("questions.0.default: Not JSON")


def test_the_steps_of_bodies_count_towards_the_limit():
    wide = each(dict.fromkeys(map(str, range(4999)), script()))
    assert flow_of({"m": wide}).name == "test"
    [fault] = faults(flow_of, {"m": wide, "more": script()})
    assert fault.startswith("steps: There are 5,001, over the limit of 5,000")


def test_a_body_that_comes_as_json_is_checked_again():
    body = {"a": {"kind": "prompt", "prompt_file": "a.md"}}
    steps = {"m": {"kind": "map", "over": "input", "body": body}}
    flow = read_flow(json.dumps({"name": "f", "version": "1", "steps": steps}).encode())
    assert faults(check_flow, flow) == [
        "steps.m.body.a.prompt_file: Send the file's text as 'prompt'."
    ]
