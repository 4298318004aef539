"""What is allowed in a flow, but is unlikely to do what was meant."""

from typing import Annotated

import pytest
from pydantic import AfterValidator

from relay_flows import step
from tests.support.runs import each, flow_of, script


def warnings(**steps):
    return [str(fault) for fault in flow_of(steps).warnings()]


def test_validators_of_a_handoff_earn_a_warning():
    assert warnings(
        plain=script(output={"handoff": "a", "schema": list[int]}),
        checked=script(
            output={"handoff": "b", "schema": list[Annotated[int, AfterValidator(abs)]]}
        ),
    ) == [
        "steps.checked.output.schema: "
        "Its validators will not run: a handoff is checked against JSON Schema only."
    ]


def test_so_does_a_concurrency_over_the_flows_parallelism():
    assert warnings(m=each({"a": script()}, concurrency=4)) == []
    assert warnings(m=each({"a": script()}, concurrency=5)) == [
        "steps.m.concurrency: Only 4 steps run at once. Raise the flow's parallelism too."
    ]


def test_so_does_an_on_fail_that_is_on_a_map_and_nowhere_in_its_body():
    assert warnings(m=each({"a": script(on_fail="continue")}, on_fail="continue")) == []
    [warning] = warnings(m=each({"a": script()}, on_fail="continue"))
    assert warning.startswith("steps.m.on_fail: It does not cover the body: if 'a' fails, the run")


@pytest.mark.parametrize("operator", ["|", "&&", "||", ">", ">>", "<", ";", "2>&1"])
def test_so_does_a_shell_operator_in_a_command_that_is_a_string(operator):
    assert warnings(a=step.script(run=f"""echo "it's" {operator} b | c""")) == [
        f"steps.a.run: There is no shell, so {operator!r} is passed on as an argument. "
        'To get one, write run=["sh", "-c", "..."]. If it is an argument, quote it.'
    ]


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


def test_a_warning_names_its_place_in_a_body():
    inner = each({"a": step.branch(run="a || b", on_exit={0: "continue"})})
    [warning] = warnings(outer=each({"inner": inner}))
    assert warning.startswith("steps.outer.body.inner.body.a.run: ")
