"""What is unlikely to do what was meant: a warning, or a fault if it could give a wrong result."""

import json
import re
from typing import Annotated

import pytest
from pydantic import AfterValidator, ValidationError

from relay_flows import step
from relay_flows.compiled import read_flow
from relay_proto.errors import FlowDefinitionError
from relay_proto.runs.requests import StartRequest
from tests.support.runs import each, flow_of, script


def warnings(**steps):
    return [str(fault) for fault in flow_of(steps).warnings()]


def faults(**steps):
    with pytest.raises(FlowDefinitionError) as refusal:
        flow_of(steps)
    return [str(fault) for fault in refusal.value.faults]


def test_validators_of_a_handoff_run_and_so_earn_no_warning():
    checked = list[Annotated[int, AfterValidator(abs)]]
    assert warnings(a=script(output={"handoff": "a", "schema": checked})) == []


def test_a_concurrency_over_the_flows_parallelism_earns_a_warning():
    assert warnings(m=each({"a": script()}, concurrency=4)) == []
    assert warnings(m=each({"a": script()}, concurrency=5)) == [
        "steps.m.concurrency: Only 4 steps run at once. Raise the flow's parallelism too."
    ]


def test_an_on_fail_of_a_map_covers_its_body_and_so_earns_none():
    assert warnings(m=each({"a": script(on_fail="continue")}, on_fail="continue")) == []
    assert warnings(m=each({"a": script()}, on_fail="continue")) == []


@pytest.mark.parametrize(
    "operator", ["|", "&&", "||", ">", ">>", "<", ";", "2>&1", "&", "a;", "a&&b", ">log", "2>log"]
)
def test_a_shell_operator_in_a_command_that_is_a_string_is_refused(operator):
    command = f"""echo "it's" {operator} b | c"""
    said = f"There is no shell, so {operator!r} would be passed on as an argument."
    with pytest.raises(FlowDefinitionError, match=re.escape(said)):
        step.script(run=command)
    flow = {"name": "a", "version": "1", "steps": {"a": {"kind": "script", "run": command}}}
    with pytest.raises(ValidationError, match=re.escape(said)):
        StartRequest.model_validate({"flow": flow})
    assert operator in read_flow(json.dumps(flow).encode()).spec.steps["a"].run


@pytest.mark.parametrize(
    "run",
    [
        ["tr", "|", ";"],
        "tr '|' \";\"",
        r"find . -exec cat {} \;",
        "sh -c 'a | b && c'",
        r'awk --source="a \" > b"',
        "pip install a>=1",
    ],
)
def test_an_operator_that_is_quoted_or_in_a_list_is_meant_as_an_argument(run):
    assert warnings(a=step.script(run=run)) == []


def test_a_fault_names_its_place_in_a_body():
    inner = each({"a": step.branch(run="a $RELAY_RUN_ID", on_exit={0: "continue"})})
    [fault] = faults(outer=each({"inner": inner}))
    assert fault.startswith("steps.outer.body.inner.body.a.run: ")


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"run": "echo {{input.x}}"}, "run: Only prompts are templates, so {{input.x}} stays"),
        ({"run": "true", "env": {"X": "{{ input.x }}"}}, "env.X: Only prompts are templates"),
        ({"run": "echo $X", "env": {"X": "1"}}, "run: There is no shell, so $X is not replaced."),
        ({"run": ["${RELAY_FLOW_DIR}/a.sh"]}, "run: There is no shell, so $RELAY_FLOW_DIR is not"),
    ],
)
def test_a_placeholder_that_nothing_will_fill_is_refused(fields, start):
    [fault] = faults(a=step.script(**fields))
    assert fault.startswith(f"steps.a.{start}")


@pytest.mark.parametrize(
    "run", ["docker ps --format '{{index .Names 0}}'", "awk '$1'", ["bash", "-ec", "$RELAY_RUN_ID"]]
)
def test_a_programs_own_braces_and_dollars_earn_none(run):
    assert warnings(a=step.script(run=run)) == []


def test_a_match_that_may_lack_its_data_earns_a_warning():
    match = {"branch": "main", "subject": "shop", "data.ok": "true"}
    assert warnings(a=step.wait(event="ci.passed", match=match)) == [
        "steps.a.match.branch: "
        "'branch' is read as an extension attribute. A field of the data is 'data.branch'."
    ]
