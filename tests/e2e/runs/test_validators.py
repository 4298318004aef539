"""The validators of a flow's types, on the services."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Annotated

import psutil
import pytest
from pydantic import AfterValidator

from relay import FlowDefinitionError, RelayError, create_orchestrator
from tests.support.bots import HARNESSES, acting_as
from tests.support.events import Publisher, event
from tests.support.stacks import (
    eventually,
    flow_of,
    handles,
    run_to_end,
    sh,
    start_run,
    write_flow,
)

TYPES = """
import json, os, sys, time
from datetime import date
from pathlib import Path
from pydantic import Field, field_validator

print("Importing.")
if log := os.environ.get("IMPORTS"):
    with open(log, "a") as file:
        facts = {"pid": os.getpid(), "parent": os.getppid(), "file": __file__, "path": sys.path}
        print(json.dumps(facts), file=file)

class Count(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def is_even(cls, n):
        from rules import refuses
        if refuses(n):
            raise ValueError("Give an even number." + os.environ.get("A_TOKEN", ""))
        return n

class Depth(BaseModel):
    levels: int = 2

class Input(BaseModel):
    topic: str
    day: date | None = None
    tags: list[str] = Field(default_factory=lambda: [os.environ.get("TAG", "none")])
    depth: Depth = Field(default_factory=Depth)

    @field_validator("topic")
    @classmethod
    def is_named(cls, topic):
        if not topic:
            raise ValueError("Name a topic.")
        return topic + "!"

class Plain(BaseModel):
    n: int = 1

COUNT = {"handoff": "count", "schema": Count}
"""
RULES = {"rules.py": "def refuses(n):\n    return n % 2\n"}
SHOW = """
    'show': step.script(run=['sh', '-c', 'cat "$RELAY_INPUT_JSON"'], output={'handoff': 'seen'})
"""
COUNTS = """'a': step.script(run=['echo', '{"n": %d}'], output=COUNT)"""


@pytest.fixture
def typed_flow(tmp_path):
    def write(steps, fields="", name="flow", **files):
        return write_flow(
            tmp_path / name, steps, fields=fields, preamble=TYPES, files=RULES | files
        )

    return write


@pytest.fixture
def stack(relay):
    with relay.http() as http:
        yield Publisher(relay, http, relay.variables["RELAY_WORKSPACE"])


def imports(log):
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def test_a_handoffs_validator_runs_in_a_spawners_child_and_its_refusal_is_retried(
    relay, typed_flow, tmp_path
):
    replies = {"replies.json": {"a": [{"n": 1}, {"n": 2}]}}
    folder = typed_flow("'a': step.prompt(prompt='Count.', output=COUNT)", **replies)
    (tmp_path / "pydantic.py").write_text("raise SystemExit('It came from the working directory.')")
    env = {"IMPORTS": str(log := tmp_path / "imports"), "PYTHONPATH": f".::{tmp_path}"}

    result = run_to_end(folder, flag_provider="scripted", env=env)

    assert (result.handoffs, result.steps["a"].attempts) == ({"count": {"n": 2}}, 2)
    [spawner] = handles(relay.json("status"), "spawner")
    assert {one["parent"] for one in imports(log)} == {spawner.pid}
    assert all(Path(one["file"]).is_relative_to(relay.home.path) for one in imports(log))
    assert all({"", str(tmp_path)}.isdisjoint(one["path"]) for one in imports(log))


def test_the_callers_interpreter_runs_it_and_a_secret_in_its_words_is_masked(
    relay, typed_flow, tmp_path, monkeypatch
):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ntouch "$0.used"\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))

    error = run_to_end(typed_flow(COUNTS % 1), env={"A_TOKEN": "s3cret-s3cret"}).error

    assert error.code == "HANDOFF_SCHEMA"
    assert error.message.endswith("$.n: Give an even number.*************")
    assert python.with_suffix(".used").exists()


def test_a_flow_that_the_spawner_cannot_import_fails_before_its_step_runs(relay, typed_flow):
    steps = "'a': step.script(run='touch ran', output=COUNT)"
    folder = typed_flow(steps, **{".relayignore": "local.py", "local.py": ""})
    (folder / "flow.py").write_text("import local\n" + (folder / "flow.py").read_text())

    error = run_to_end(folder).error

    assert "No module named 'local'" in error.message
    assert not Path("ran").exists()


def test_a_file_that_starts_a_run_as_it_is_imported_starts_no_second_one(relay, typed_flow):
    folder = typed_flow(COUNTS % 2)
    with (folder / "flow.py").open("a") as file:
        file.write(
            "import asyncio, relay\n"
            "if 'AGAIN' in os.environ: asyncio.run(relay.create_orchestrator().run(flow))"
        )
    assert '__name__ == "__main__"' in run_to_end(folder, env={"AGAIN": "1"}).error.message


def test_a_flow_with_validators_and_no_folder_is_refused(relay):
    even = Annotated[int, AfterValidator(abs)]
    with pytest.raises(FlowDefinitionError, match=r"flow\.py .* flow_dir"):
        run_to_end(flow_of(a=sh("echo 1", output={"handoff": "a", "schema": even})))


def test_a_slow_validator_holds_up_no_other_run_and_ends_with_its_own(relay, typed_flow):
    waits = "import os, time\ndef refuses(n):\n    os.mkdir(str(os.getpid()))\n    time.sleep(99)"
    slow = start_run(typed_flow(COUNTS % 2, name="slow", **{"rules.py": waits}))
    [pid] = eventually(lambda: [int(path.name) for path in Path().glob("[0-9]*")])

    assert run_to_end(typed_flow(COUNTS % 2)).status == "succeeded"

    assert asyncio.run(create_orchestrator().cancel(slow)).status == "cancelled"
    assert not psutil.pid_exists(pid)


def test_a_pushed_flow_gets_the_input_or_the_refusal_that_relay_run_gives(stack, typed_flow):
    folder = typed_flow(SHOW, "input=Input")
    stack.json("push", folder, "--env", "TAG=pushed")
    direct = stack.json("run", folder, "--topic", "queues", TAG="pushed")["handoffs"]
    assert direct["seen"] == {
        "topic": "queues!",
        "day": None,
        "tags": ["pushed"],
        "depth": {"levels": 2},
    }

    def post(**given):
        return stack.http.post("/v1/runs", json={"flow": "sample", "input": given})

    started = post(topic="queues").json()["run_id"]
    assert stack.run(started)["handoffs"] == direct
    unfit = {"topic": "", "day": "2026-13-45"}
    by_cli = stack.json("run", folder, "--input", json.dumps(unfit), exits=2)["error"]
    assert post(**unfit).json()["errors"] == by_cli["errors"]
    assert [fault["path"] for fault in by_cli["errors"]] == ["input.topic", "input.day"]

    stack.json(
        "trigger", "add", "review", "--on", "ci.*", "--run", "sample", "--input", "topic=data"
    )
    stack.publish([event(data=""), event(data="queues")])
    fired, refused = stack.trigger(failed=1, fired=1)["recent"]
    assert "Name a topic." in refused["error"]
    assert stack.run(fired["run_id"])["handoffs"] == direct


def test_a_forks_input_goes_through_the_parents_type(relay, typed_flow):
    parent = run_to_end(typed_flow(SHOW, "input=Input"), {"topic": "a"}).run_id
    fork = ("fork", parent, "--from", "show", "--input")

    [fault] = relay.json(*fork, '{"topic": ""}', exits=2)["error"]["errors"]
    seen = relay.json(*fork, '{"topic": "b", "depth": {}}')["handoffs"]["seen"]

    assert fault["message"] == "Name a topic."
    assert (seen["topic"], seen["depth"]) == ("b!", {"levels": 2})


def test_a_plain_type_is_imported_only_to_convert_or_refuse_a_value(stack, typed_flow, tmp_path):
    steps = SHOW.replace("'seen'", "'seen', 'schema': Plain")
    stack.json("push", typed_flow(steps, "input=Plain"), "--env", f"IMPORTS={tmp_path}/imports")

    def seen(**given):
        started = stack.http.post("/v1/runs", json={"flow": "sample", "input": given})
        return stack.run(started.json()["run_id"])["handoffs"]["seen"]

    assert (seen(), seen(n=2), imports(tmp_path / "imports")) == ({"n": 1}, {"n": 2}, [])
    assert seen(n="3", unknown=1) == {"n": 3}


def test_answers_and_a_maps_output_are_validated(relay, typed_flow):
    steps = """
        'ask': step.ask(questions=[{'id': 'n', 'label': 'N?', 'kind': 'number'}], output=COUNT),
        'each': step.map(
            over='input',
            depends_on=['ask'],
            body={'a': step.script(run=['echo', '{"n": 1}'], output={'handoff': 'one'})},
            output={'handoff': 'all', 'schema': list[Count]},
        ),
    """
    orchestrator = create_orchestrator()
    run_id = run_to_end(typed_flow(steps), [1], env={"A_TOKEN": "s3cret-s3cret"}).run_id

    with pytest.raises(RelayError, match=r"answers\.n: Give an even number\.\*{13}"):
        asyncio.run(orchestrator.answer(run_id, {"n": 1}))
    error = asyncio.run(orchestrator.answer(run_id, {"n": 2})).error

    assert (error.step, error.code) == ("each", "HANDOFF_SCHEMA")
    assert "$.0.n: Give an even number." in error.message


async def test_an_agent_steps_refused_result_goes_back_to_the_agent(relay, typed_flow):
    cli, *args = HARNESSES["bot"]["command"]
    folder = typed_flow(f"'a': step.agent(cli={cli!r}, args={args!r}, name='Judge', output=COUNT)")
    running = asyncio.create_task(create_orchestrator().run(folder))
    await asyncio.to_thread(eventually, Path("Judge.pid").exists)

    async with acting_as("Judge") as itself:
        with pytest.raises(RelayError, match=r"data\.n: Give an even number"):
            await itself.submit_result({"n": 1})
        await itself.submit_result({"n": 2})

    assert (await running).handoffs == {"count": {"n": 2}}
