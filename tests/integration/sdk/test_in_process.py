"""Flows in the caller's own process, with no server."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from relay import (
    InvalidRequest,
    InvalidSettings,
    NotFound,
    ProviderRegistry,
    Usage,
    create_orchestrator,
    define_flow,
    step,
)
from relay.testing import InvocationResponse, MockProvider
from tests.support.stacks import eventually, flow_of, sh, until, write_flow

CANNED = InvocationResponse(
    text="{}",
    usage=Usage(input_tokens=10, output_tokens=5),
    cost_usd=0,
    duration=0,
    num_turns=1,
    model="mock",
    stop_reason="end_turn",
)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mocked(responses, run_dir="runs", **more):
    registry = ProviderRegistry()
    registry.register(MockProvider(responses=responses))
    return create_orchestrator(providers=registry, run_dir=run_dir, **more)


async def test_a_prompt_step_is_answered_by_the_mock(tmp_path):
    class Input(BaseModel):
        pass

    greet = step.prompt(prompt_file="prompts/greet.md", output={"handoff": "greet-out"})
    flow = define_flow(name="hello", version="0.1.0", input=Input, steps={"greet": greet})
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts/greet.md").write_text("# greet")

    orchestrator = mocked({"greet": CANNED}, run_dir=tmp_path)
    result = await orchestrator.run(flow, {}, flow_dir=tmp_path, flag_provider="mock")

    assert (result.status, result.handoffs) == ("succeeded", {"greet-out": {}})
    assert (result.cost_usd, result.usage) == (0, CANNED.usage)
    assert not Path(os.environ["RELAY_HOME"]).exists(), "it started a stack"


async def test_a_response_may_be_a_function_that_sees_what_was_sent():
    sent = []

    async def summarise(request, context):
        sent.append((request.prompt.splitlines()[-1], context.step_id, context.attempt))
        return CANNED.model_copy(update={"text": "summary complete"})

    flow = flow_of(
        inventory=step.prompt(prompt="Count.", output={"handoff": "inventory"}),
        summarise=step.prompt(
            prompt="There are {{inventory.files}} files.",
            depends_on=["inventory"],
            context_from=["inventory"],
            output={"artifact": "summary.md"},
        ),
    )
    responses = {
        "inventory": lambda *_: InvocationResponse(text=json.dumps({"files": 42})),
        "summarise": summarise,
    }
    result = await mocked(responses).run(flow, flag_provider="mock")

    assert sent == [("There are 42 files.", "summarise", 1)]
    assert Path(result.artifacts["summary.md"]).read_text() == "summary complete"


@pytest.mark.parametrize(
    ("responses", "said"),
    [
        ({"gret": CANNED}, "no response for 'greet'. Did you mean 'gret'?"),
        ({"greet": "hello"}, "is a str. Give an InvocationResponse"),
        ({"greet": lambda *_: 1 / 0}, "ZeroDivisionError"),
    ],
)
async def test_a_step_that_the_mock_cannot_answer_fails(responses, said):
    result = await mocked(responses).run(
        flow_of(greet=step.prompt(prompt="Hi")), flag_provider="mock"
    )

    assert (result.status, result.error.step) == ("failed", "greet")
    assert said in result.error.message


async def test_a_run_dir_alone_has_the_built_in_providers_and_a_logger_is_told(tmp_path, caplog):
    steps = "'a': step.prompt(prompt='Hi', output={'artifact': 'a.md'})"
    flow = write_flow(tmp_path / "flow", steps, files={"replies.json": {"a": "Hello"}})
    caplog.set_level(logging.INFO, "mine")

    orchestrator = create_orchestrator(run_dir="runs", logger=logging.getLogger("mine"))
    result = await orchestrator.run(flow, flag_provider="scripted", run_id="one")

    assert result.artifacts == {"a.md": str(tmp_path / "runs/one/artifacts/a.md")}
    assert caplog.messages[-2:] == ["one: a started", "one: a succeeded"]


async def test_a_run_whose_process_was_killed_goes_on_from_its_checkpoints(tmp_path):
    steps = f"""
        'a': step.script(run=['sh', '-c', 'echo a >> ran']),
        'b': step.script(run=['sh', '-c', 'echo b >> ran; {until("go")}'], depends_on=['a']),
    """
    program = (
        "import asyncio, relay; asyncio.run("
        "relay.create_orchestrator(run_dir='runs').run('flow', run_id='cut'))"
    )
    write_flow(tmp_path / "flow", steps)
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        eventually(lambda: Path("ran").exists() and "b" in Path("ran").read_text())
        process.kill()
    with Path("runs/cut/events.jsonl").open("a") as log:
        log.write('{"half of a comm')

    resuming = asyncio.create_task(create_orchestrator(run_dir="runs").resume("cut"))
    await asyncio.to_thread(eventually, lambda: Path("ran").read_text() == "a\nb\nb\n")
    Path("go").touch()

    result = await resuming
    assert [attempt.status for attempt in result.steps["b"].history] == ["lost", "succeeded"]
    assert (result.status, Path("ran").read_text()) == ("succeeded", "a\nb\nb\n")


async def test_two_callers_of_one_run_do_its_steps_once():
    flow = flow_of(a=sh("echo a >> ran"), b=sh("echo b >> ran", depends_on=["a"]))
    callers = [create_orchestrator(run_dir="runs").run(flow, run_id="same") for _ in range(2)]

    assert {result.status for result in await asyncio.gather(*callers)} == {"succeeded"}
    assert Path("ran").read_text() == "a\nb\n"


async def test_a_run_dir_that_cannot_be_used_is_named():
    flow = flow_of(a=step.terminal())
    Path("file").touch()
    with pytest.raises(InvalidSettings, match=r"Cannot write in .*file"):
        await create_orchestrator(run_dir="file").run(flow)
    Path("src").mkdir()
    Path("src/mine.py").touch()
    with pytest.raises(InvalidRequest, match="holds other files"):
        await create_orchestrator(run_dir=".").run(flow, run_id="src")
    with pytest.raises(NotFound, match="no run 'absent'"):
        await create_orchestrator(run_dir=".").get("absent")


async def test_a_damaged_log_is_named_with_its_line():
    await create_orchestrator(run_dir="runs").run(flow_of(a=sh("true")), run_id="one")
    log = Path("runs/one/events.jsonl")
    first, _, *rest = log.read_text().splitlines(keepends=True)
    log.write_text("".join([first, "oops\n", *rest]))

    with pytest.raises(InvalidSettings, match=r"events\.jsonl:2 is damaged"):
        await create_orchestrator(run_dir="runs").get("one")


async def test_under_a_string_schema_an_artifact_is_the_text_and_not_its_json():
    output = {"schema": str, "artifact": "said.txt"}
    flow = flow_of(
        asked=step.prompt(prompt="Hi", output=output),
        printed=sh("""echo '"two"'""", output=output | {"artifact": "printed.txt"}),
    )
    reply = InvocationResponse(text='"one\\nline more"')
    result = await mocked({"asked": reply}).run(flow, flag_provider="mock")

    texts = {name: Path(path).read_text() for name, path in result.artifacts.items()}
    assert texts == {"said.txt": "one\nline more", "printed.txt": '"two"\n'}


@pytest.mark.parametrize("run", ["./check.sh", "sh check.sh"])
async def test_a_script_beside_the_flow_is_pointed_to_and_then_runs_as_it_was_saved(tmp_path, run):
    (folder := tmp_path / "flow").mkdir()
    (folder / "check.sh").write_bytes("\ufeff#!/bin/sh\r\necho süß\r\n".encode())
    (folder / "check.sh").chmod(0o755)

    lost = await mocked({}).run(flow_of(a=step.script(run=run)), flow_dir=folder)
    advice = '"$RELAY_FLOW_DIR/check.sh"'
    assert f"and the step runs in {tmp_path}. With `sh -c`, name it {advice}" in lost.error.message

    found = step.script(run=["sh", "-c", advice], output={"handoff": "said", "schema": str})
    assert (await mocked({}).run(flow_of(a=found), flow_dir=folder)).handoffs == {"said": "süß"}


async def test_a_script_whose_env_line_ends_in_cr_says_so(tmp_path):
    (tmp_path / "check.sh").write_bytes(b"#!/usr/bin/env sh\r\n")
    (tmp_path / "check.sh").chmod(0o755)
    result = await mocked({}).run(flow_of(a=step.script(run="./check.sh")))
    assert result.error.message.startswith("It exited with code 127. Its #! line ends in CR")


async def test_an_unknown_option_is_met_with_the_nearest():
    with pytest.raises(TypeError, match=r"no option 'provider'. Did you mean 'flag_provider'"):
        await mocked({}).run(flow_of(a=step.terminal()), provider="mock")
