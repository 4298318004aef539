"""The Python API, on the real services."""

import asyncio
import logging
from pathlib import Path

import pytest
from pydantic import BaseModel

from relay import (
    FlowDefinitionError,
    InvalidInput,
    NoProvider,
    NotFound,
    Unauthenticated,
    create_orchestrator,
    define_flow,
    load_flow,
    step,
)
from relay_proto.errors import AmbiguousId
from tests.support.stacks import flow_of, sh, until, write_flow

pytestmark = pytest.mark.usefixtures("relay")


class Topic(BaseModel):
    topic: str


async def test_a_run_gives_its_handoffs_artifacts_steps_and_cost(tmp_path):
    folder = write_flow(
        tmp_path / "essay",
        """'outline': step.prompt(prompt_file='outline.md', output={'handoff': 'outline'}),
        'write': step.prompt(prompt='Write', depends_on=['outline'], context_from=['outline'],
                             output={'artifact': 'out/é #1.md'})""",
        files={"outline.md": "Outline", "replies.json": {"outline": {"n": 1}, "write": "Café"}},
    )
    run = await create_orchestrator().run(
        load_flow(folder), flow_path=folder / "flow.py", flag_provider="scripted"
    )
    assert (run.status, run.error, run.cost_usd) == ("succeeded", None, 0)
    assert run.handoffs == {"outline": {"n": 1}}
    assert Path(run.artifacts["out/é #1.md"]).read_text() == "Café"
    assert [(s.status, s.attempts) for s in run.steps.values()] == [("succeeded", 1)] * 2
    assert run.duration > 0


@pytest.mark.parametrize(
    ("flow", "refusal"),
    [
        (define_flow(name="x", version="1", input=Topic, steps={"a": sh("true")}), InvalidInput),
        (flow_of(a=step.prompt(prompt="Hi")), NoProvider),
        (flow_of(a=step.prompt(prompt_file="gone.md")), FlowDefinitionError),
    ],
)
async def test_what_is_raised_leaves_no_run(flow, refusal, tmp_path):
    orchestrator = create_orchestrator()
    with pytest.raises(refusal):
        await orchestrator.run(flow, flow_dir=tmp_path, run_id="refused")
    with pytest.raises(NotFound):
        await orchestrator.get("refused")


async def test_a_failure_is_a_result():
    run = await create_orchestrator().run(flow_of(a=sh("echo why; exit 3")))
    assert (run.status, run.error.code, run.error.step) == ("failed", "STEP_FAILED", "a")
    assert run.error.reason == "exit-code"
    assert run.error.message.endswith("why")


async def test_an_artifact_that_cannot_be_written_does_not_lose_the_result(relay, caplog):
    blocked = relay.home.artifacts_dir("unwritable", relay.variables["RELAY_WORKSPACE"])
    blocked.touch()
    flow = flow_of(a=sh("echo hi", output={"artifact": "a.txt"}))
    run = await create_orchestrator().run(flow, run_id="unwritable")
    assert run.artifacts == {"a.txt": "/v1/runs/unwritable/artifacts/a.txt"}
    assert "relay artifacts unwritable --out DIR" in caplog.text


async def test_a_started_run_can_be_watched_and_then_waited_for():
    handle = await create_orchestrator().start(flow_of(a=sh(until("go"))))
    seen = []
    async for event in handle.events():
        seen.append(event)
        if event.type == "relay.attempt.started":
            assert (await handle.get()).status == "running"
            Path("go").touch()
    assert [event.relayversion for event in seen] == list(range(1, len(seen) + 1))
    assert (seen[0].type, seen[-1].type) == ("relay.run.started", "relay.run.ended")
    assert [event async for event in handle.events(after=2)] == seen[2:]
    assert (await handle.result()).status == "succeeded"


async def test_a_resume_repeats_no_finished_step_and_takes_the_environment_afresh(monkeypatch):
    flow = flow_of(a=sh("echo once >> ran"), b=sh('test "$MENDED"', depends_on=["a"]))
    failed = await create_orchestrator().run(flow)
    monkeypatch.setenv("MENDED", "yes")
    resumed = await create_orchestrator().resume(failed.run_id)
    assert (failed.status, resumed.status) == ("failed", "succeeded")
    assert Path("ran").read_text() == "once\n"


async def test_a_cancelled_run_can_be_resumed():
    handle = await create_orchestrator().start(flow_of(a=sh(until("go"))))
    cancelled = await handle.cancel()
    assert (cancelled.status, cancelled.error.code) == ("cancelled", "CANCELLED")
    Path("go").touch()
    assert (await create_orchestrator().resume(handle.run_id)).status == "succeeded"


async def test_the_same_id_at_once_starts_one_run_and_the_others_are_told(caplog):
    flow = flow_of(a=sh("echo once >> ran"))
    await asyncio.gather(*(create_orchestrator().run(flow, run_id="twin") for _ in range(3)))
    assert Path("ran").read_text() == "once\n"
    assert caplog.text.count("The run 'twin' exists already") == 2


async def test_a_logger_hears_of_each_thing_once(caplog):
    caplog.set_level(logging.INFO, "mine")
    orchestrator = create_orchestrator(logger=logging.getLogger("mine"))
    await orchestrator.run(flow_of(a=sh("test -e go")), run_id="told")
    Path("go").touch()
    await orchestrator.resume("told")
    assert [r.message.removeprefix("told: ") for r in caplog.records if r.name == "mine"] == [
        "a started",
        "a attempt 1 failed: It exited with code 1.",
        "a failed",
        "the run resumed",
        "a started attempt 2",
        "a succeeded",
    ]


async def test_a_whole_id_finds_a_run_in_any_workspace():
    await create_orchestrator().start(flow_of(a=step.terminal()), run_id="whole-id")
    elsewhere = create_orchestrator(workspace="elsewhere")
    assert (await elsewhere.get("whole-id")).run_id == "whole-id"

    twin = create_orchestrator(workspace="whole-id-twin")
    await twin.start(flow_of(a=step.terminal()), run_id="whole-id")
    assert (await twin.get("whole-id")).workspace == "whole-id-twin"
    with pytest.raises(AmbiguousId, match=r"whole-id in .*whole-id in"):
        await elsewhere.get("whole-id")


@pytest.fixture
def remote(relay, monkeypatch, tmp_path):
    endpoint = relay.home.endpoint()
    monkeypatch.setenv("RELAY_URL", endpoint.url)
    monkeypatch.setenv("RELAY_TOKEN", endpoint.token)
    monkeypatch.setenv("RELAY_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("RELAY_WORKSPACE")


@pytest.mark.usefixtures("remote")
async def test_a_remote_stack_gets_only_the_variables_that_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVATE", "private")
    flow = flow_of(a=sh('echo "$PRIVATE,$SENT,$RELAY_TOKEN"', output={"artifact": "env"}))
    run = await create_orchestrator().run(flow, env={"SENT": "sent"})
    assert Path(run.artifacts["env"]).read_text() == ",sent,\n"
    assert run.workspace == "default"
    assert not (tmp_path / "home" / "stack").exists()


@pytest.mark.usefixtures("remote")
@pytest.mark.parametrize("token", ["", "wrong"])
async def test_a_remote_stack_needs_its_token(monkeypatch, token):
    monkeypatch.setenv("RELAY_TOKEN", token)
    with pytest.raises(Unauthenticated):
        await create_orchestrator().run(flow_of(a=sh("true")))
