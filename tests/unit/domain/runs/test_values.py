"""A run's input, and references into it and into handoffs."""

import json
from datetime import date
from functools import partial
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from relay_flows.references import ValuePath
from relay_flows.schemas import json_schema
from relay_flows.schemas.json_schema import path_problem
from relay_host.processes import workers
from relay_proto.errors import FlowDefinitionError, InvalidInput
from tests.support.runs import flow_of, script


class Input(BaseModel):
    topic: str
    rounds: int = 2
    due: date | None = Field(default=None, alias="dueOn")


class Checked(BaseModel):
    input: Input

    @field_validator("input")
    @classmethod
    def _has_a_topic(cls, given):
        if not given.topic:
            raise ValueError("Name a topic.")
        return given


SCHEMA = {
    "type": "object",
    "properties": {"tags": {"type": "array"}, "rounds": {"type": "integer", "default": 2}},
    "required": ["tags"],
}


def as_input(kind, value):
    return json.loads(flow_of({"a": script()}, input=kind).input_type.to_input_json(value))


def faults(kind, value):
    with pytest.raises(InvalidInput) as refusal:
        as_input(kind, value)
    return [str(fault) for fault in refusal.value.faults]


@pytest.mark.parametrize(
    "value", [{"topic": "x", "dueOn": "2030-01-02"}, Input(topic="x", dueOn=date(2030, 1, 2))]
)
def test_a_typed_input_becomes_json_with_its_defaults(value):
    assert as_input(Input, value) == {"topic": "x", "rounds": 2, "dueOn": "2030-01-02"}


def test_a_json_schema_fills_in_defaults_and_leaves_the_callers_value_alone():
    value = {"tags": ("a", Path("b"))}
    assert as_input(SCHEMA, value) == {"tags": ["a", "b"], "rounds": 2}
    assert list(value) == ["tags"]


def test_with_no_input_type_any_json_will_do():
    assert as_input(None, {"\ud800": "\0"}) == {"\ud800": "\0"}


@pytest.mark.parametrize("kind", [Input, SCHEMA])
def test_every_fault_of_an_input_is_listed(kind):
    found = faults(kind, {"rounds": "many"})
    assert len(found) == 2
    assert any(fault.startswith("input.rounds: ") for fault in found)


def test_validators_run_on_an_input():
    assert faults(Checked, {"input": {"topic": ""}}) == ["input.input: Name a topic."]


def nested(wrap, depth):
    value = 0
    for _ in range(depth):
        value = wrap([value])
    return value


@pytest.mark.parametrize("kind", [None, dict])
@pytest.mark.parametrize(
    "value", [object(), b"\xff", nested(list, 100), nested(tuple, 5000)], ids=range(4)
)
def test_an_input_that_is_not_json_is_refused(kind, value):
    [fault] = faults(kind, {"x": value})
    assert fault.startswith("input: Not JSON")


@pytest.mark.parametrize("kind", [None, dict[str, float]])
def test_a_number_that_json_cannot_hold_is_refused(kind):
    [fault] = faults(kind, {"x": float("inf")})
    assert fault.startswith("input: Not JSON")


class Login(BaseModel):
    token: SecretStr | None = None


@pytest.mark.parametrize("kind", [SecretStr, Login, dict[str, list[Login]]])
def test_an_input_cannot_hold_a_secret(kind):
    with pytest.raises(FlowDefinitionError, match=r"input: .* cannot hold a secret.* --env"):
        flow_of({"a": script()}, input=kind)


VALUES = {"input": {"topic": "x"}, "plan": {"tasks": [{"id": None}]}}


@pytest.mark.parametrize(
    ("reference", "value"),
    [("input", {"topic": "x"}), ("input.topic", "x"), ("handoff.plan.tasks.0.id", None)],
)
def test_a_reference_finds_its_value(reference, value):
    assert ValuePath.of(reference).find(VALUES) == value


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("handoff.other", "No step has written the handoff 'other'."),
        ("input.topik", "input has no 'topik'. Did you mean 'topic'?"),
        ("input.topic.0", "input.topic has no '0'."),
        ("handoff.plan.tasks.1", "plan.tasks has no '1'."),
        ("handoff.plan.tasks.-1", "plan.tasks has no '-1'."),
    ],
)
def test_a_reference_says_what_is_missing(reference, said):
    with pytest.raises(LookupError) as missing:
        ValuePath.of(reference).find(VALUES)
    assert str(missing.value) == said


def test_a_path_is_checked_through_lists_and_nested_models():
    schema = flow_of({"a": script()}, input=list[Checked]).spec.input
    assert path_problem(schema, ["0", "input", "topic"]) is None
    assert "Did you mean 'topic'?" in path_problem(schema, ["0", "input", "topik"])


@pytest.mark.parametrize(
    "more", [{"additionalProperties": {}}, {"allOf": [{"properties": {"extra": {}}}]}]
)
def test_a_schema_that_allows_more_fields_allows_any_path(more):
    assert path_problem(SCHEMA | more, ["extra"]) is None


async def test_a_pattern_that_backtracks_is_given_up(monkeypatch):
    monkeypatch.setattr(json_schema, "CHECK_SECONDS", 0.1)
    check = partial(json_schema.value_faults, "a" * 60 + "!", {"pattern": r"^(\w+\s?)+$"}, "data")
    [fault] = await workers.evaluate("a run", check)
    assert "may backtrack" in fault.message
