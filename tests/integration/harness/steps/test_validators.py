"""The validators of a flow's types, in the caller's own process."""

import json
import os
import subprocess
import sys

import pytest
from pydantic import BaseModel, Field, field_validator

from relay import (
    InvalidInput,
    ProviderRegistry,
    RelayError,
    create_orchestrator,
    define_flow,
    step,
)
from relay.testing import InvocationResponse, MockProvider
from tests.support.stacks import flow_of, sh, write_flow


class Count(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def is_even(cls, n):
        if n % 2:
            raise ValueError(f"Give an even number, says {os.getpid()}.")
        return n + 0 // n


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counting(n, **fields):
    return sh(f"""echo '{{"n": {n}}}'""", output={"handoff": "count", "schema": Count}, **fields)


def local():
    return create_orchestrator(run_dir="runs")


async def test_a_refused_reply_is_retried_with_the_validators_words():
    prompts = []

    def respond(request, context):
        prompts.append(request.prompt)
        return InvocationResponse(text=json.dumps({"n": context.attempt}))

    registry = ProviderRegistry()
    registry.register(MockProvider(responses={"a": respond}))
    flow = flow_of(a=step.prompt(prompt="Count.", output={"handoff": "count", "schema": Count}))

    result = await create_orchestrator(providers=registry).run(flow, flag_provider="mock")

    assert (result.status, result.handoffs) == ("succeeded", {"count": {"n": 2}})
    assert f"$.n: Give an even number, says {os.getpid()}." in prompts[1]


async def test_a_validator_that_raises_another_error_fails_the_step_and_says_where():
    error = (await local().run(flow_of(a=counting(0)))).error
    assert error.code == "STEP_FAILED"
    assert "raised ZeroDivisionError" in error.message
    assert "test_validators.py:" in error.message


async def test_a_refused_answer_leaves_the_question_open():
    question = {"id": "n", "label": "How many?", "kind": "number"}
    flow = flow_of(a=step.ask(questions=[question], output={"handoff": "count", "schema": Count}))
    run_id = (await local().run(flow)).run_id

    with pytest.raises(RelayError, match=r"still open:\n  - answers\.n: Give an even number"):
        await local().answer(run_id, {"n": 1})

    assert (await local().answer(run_id, {"n": 2})).handoffs == {"count": {"n": 2}}


@pytest.mark.parametrize(("n", "status"), [(1, "failed"), (2, "succeeded")])
async def test_a_maps_output_is_validated(n, status):
    body = {"a": sh(f"""echo '{{"n": {n}}}'""", output={"handoff": "one"})}
    each = step.map(over="input", body=body, output={"handoff": "all", "schema": list[Count]})
    assert (await local().run(flow_of(each=each), [1])).status == status


async def test_a_forks_input_goes_through_the_parents_type():
    class Input(Count):
        tags: list[str] = Field(default_factory=lambda: ["new"])

    show = sh('cat "$RELAY_INPUT_JSON"', output={"handoff": "seen"})
    flow = define_flow(name="a", version="1", input=Input, steps={"show": show})
    parent = (await local().run(flow, {"n": 2})).run_id

    with pytest.raises(InvalidInput, match="Give an even number"):
        await local().fork(parent, "show", input={"n": 3})
    with pytest.raises(InvalidInput, match="raised ZeroDivisionError"):
        await local().run(flow, {"n": 0})

    fork = await local().fork(parent, "show", input={"n": "4"})
    assert fork.handoffs == {"seen": {"n": 4, "tags": ["new"]}}


async def test_a_later_process_imports_the_runs_copy(tmp_path):
    steps = """
        'a': step.script(run='cat day.json', output={'handoff': 'day', 'schema': date}),
    """
    folder = write_flow(tmp_path / "flow", steps, preamble="from datetime import date")
    run_id = (await local().run(folder)).run_id
    (folder / "flow.py").unlink()
    program = (
        "import asyncio, relay\n"
        f"print(asyncio.run(relay.create_orchestrator(run_dir='runs').resume({run_id!r})).error)"
    )
    (tmp_path / "day.json").write_text("2026-13-45")

    printed = subprocess.check_output([sys.executable, "-c", program], text=True)

    assert "valid date" in printed
