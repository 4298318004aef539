"""What a step is given, and what becomes of its output."""

import asyncio
import json
import os
import sys
from pathlib import Path

import psutil
import pytest

from relay import create_orchestrator, define_flow, step
from relay_cli.stack.processes import is_alive
from relay_cli.stack.state import Stack
from relay_proto.limits import MIB
from tests.support.stacks import (
    eventually,
    flow_of,
    result_of,
    run_to_end,
    sh,
    start_run,
    until,
    write_flow,
)

pytestmark = pytest.mark.usefixtures("relay")

TREE = "(trap '' TERM; sleep 300) & a=$!; sleep 300 & echo $$ $a $! > draft; mv draft pids; wait"


def python(code, **fields):
    return step.script(run=[sys.executable, "-S", "-c", f"import json, os, sys; {code}"], **fields)


def dumps_its_environment(**fields):
    return python("print(json.dumps(dict(os.environ)))", output={"handoff": "env"}, **fields)


def output_of(relay, run, name):
    with relay.http() as http:
        return http.get(f"/v1/runs/{run.run_id}/output?step={name}&attempt=1").content


def survivors():
    pids = Path("pids").read_text().split()
    return [p for p in psutil.process_iter() if str(p.pid) in pids and is_alive(p)]


def test_a_script_gets_the_callers_environment_and_relays_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("MINE", "é =\n")
    folder = write_flow(tmp_path / "flow", "", files={"note": "kept"})
    flow = flow_of(
        a=sh("echo '[1]'", output={"handoff": "first"}), b=dumps_its_environment(depends_on=["a"])
    )
    run = run_to_end(flow, {"n": 1}, flow_dir=folder)
    env = run.handoffs["env"]
    assert (env["MINE"], env["PWD"]) == ("é =\n", str(tmp_path.resolve()))
    assert [env[f"RELAY_{n}"] for n in ("RUN_ID", "STEP_ID", "ATTEMPT")] == [run.run_id, "b", "1"]
    assert Path(env["RELAY_FLOW_DIR"], "note").read_text() == "kept"
    assert Path(env["RELAY_HANDOFFS_DIR"], "first.json").read_text() == "[1]"
    assert json.loads(Path(env["RELAY_INPUT_JSON"]).read_text()) == {"n": 1}
    assert Path(env["RELAY_RUN_DIR"]).is_dir()


def test_references_arrive_as_text_or_json_and_are_never_run():
    env = {
        "TEXT": {"from": "input.text"},
        "DEEP": {"from": "handoff.first.list.1"},
        "ABSENT": {"from": "input.absent", "required": False},
        "PLAIN": "$HOME",
    }
    flow = flow_of(
        a=sh("""echo '{"list": [0, {"é": null}]}'""", output={"handoff": "first"}),
        b=dumps_its_environment(depends_on=["a"], env=env),
    )
    got = run_to_end(flow, {"text": "$(touch made)"}).handoffs["env"]
    assert [got.get(name) for name in env] == ["$(touch made)", '{"é": null}', None, "$HOME"]


def test_a_missing_reference_fails_the_step_before_it_starts():
    run = run_to_end(flow_of(a=sh("touch ran", env={"X": {"from": "input.topic"}})), {"topc": 1})
    assert run.error.code == "MISSING_VALUE"
    assert "Did you mean 'topc'?" in run.error.message
    assert not Path("ran").exists()


@pytest.mark.parametrize("source", ["caller", "spawner"])
def test_no_step_gets_the_stacks_secrets(relay, monkeypatch, source):
    stack, endpoint = Stack.of(relay.home), relay.home.endpoint()
    monkeypatch.setenv("RELAY_DATABASE_URL", stack.database_url)
    monkeypatch.setenv("RELAY_TOKEN", endpoint.token)
    if source == "spawner":
        monkeypatch.setenv("RELAY_URL", endpoint.url)
    seen = json.dumps(run_to_end(flow_of(a=dumps_its_environment())).handoffs["env"])
    secrets = [stack.database_url, stack.nats_url, stack.identity.secret_key, endpoint.token]
    assert [secret for secret in secrets if secret in seen] == []


def test_the_callers_secrets_are_sealed_and_are_deleted_at_the_end(relay, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", secret := os.urandom(12).hex())
    run_id = start_run(flow_of(a=sh(f"echo $MY_TOKEN; {until('go')}; exit 1")))
    sealed = f"SELECT sealed FROM secrets WHERE stream LIKE 'run/{run_id}/%'"
    assert secret not in relay.sql(sealed)
    Path("go").touch()
    assert result_of(run_id).error.message.endswith("*" * len(secret))
    assert relay.sql(sealed) is None
    for table in relay.sql("SELECT array_agg(relname) FROM pg_stat_user_tables"):
        holds = f"t::text LIKE '%{secret}%' OR t::text LIKE '%{secret.encode().hex()}%'"
        assert relay.sql(f"SELECT count(*) FROM {table} t WHERE {holds}") == 0, table


@pytest.mark.parametrize("code", [0, 1])
def test_bytes_that_are_no_text_are_kept_and_wedge_nothing(relay, code):
    odd = b"nul \0 bad \xff surrogate \xed\xa0\x80 line \xe2\x80\xa8 \xc2\x85 end"
    run = run_to_end(flow_of(a=python(f"os.write(2, {odd!r}); sys.exit({code})")))
    assert run.status == ("failed" if code else "succeeded")
    assert output_of(relay, run, "a") == odd
    with relay.http() as http:
        listed = http.get("/v1/runs?all=true", headers={"Relay-Position": "latest"}).json()
    assert (listed["runs"][0]["run_id"], listed["runs"][0]["status"]) == (run.run_id, run.status)


async def test_line_separators_in_output_do_not_cut_an_event_in_two():
    text = "a\u2028b\x85c\x0bd\r\ne"
    handle = await create_orchestrator().start(flow_of(a=python(f"os.write(1, {text.encode()})")))
    [output] = [e.data["output"] async for e in handle.events() if "output" in e.data]
    assert output["content"]["text"] == text


def test_of_a_flood_both_ends_are_kept_and_the_cut_is_marked(relay):
    run = run_to_end(flow_of(a=sh(f"echo first; yes | head -c {60 * MIB}; echo last")))
    head, _, tail = output_of(relay, run, "a").partition(b"\n[... 52,428,811 bytes left out ...]\n")
    assert (len(head), head[:6], len(tail), tail[-5:]) == (5 * MIB, b"first\n", 5 * MIB, b"last\n")


def test_a_handoff_comes_back_exactly_as_it_was_written(relay):
    text = r'{"z": 1.10, "a": 123456789012345678901234567890, "\ud800": "\u0000 \udfff é {{x}}"}'
    Path("written").write_text(text)
    flow = flow_of(
        a=sh("cat written", output={"handoff": "odd"}),
        b=sh('cp "$RELAY_HANDOFFS_DIR/odd.json" read', depends_on=["a"]),
    )
    run = run_to_end(flow)
    assert list(run.handoffs["odd"].items()) == list(json.loads(text).items())
    assert Path("read").read_text() == text
    with relay.http() as http:
        assert text in http.get(f"/v1/runs/{run.run_id}").text
    assert relay.json("show", run.run_id)["handoffs"] == run.handoffs


def test_a_handoff_of_8_mib_and_a_big_binary_artifact_arrive_whole():
    Path("big").write_bytes(data := os.urandom(20 * MIB))
    flow = flow_of(
        a=python(f"print(json.dumps('x' * {8 * MIB - 2}), end='')", output={"handoff": "long"}),
        b=sh('wc -c < "$RELAY_HANDOFFS_DIR/long.json"', depends_on=["a"], output={"handoff": "n"}),
        c=sh("cat big", output={"artifact": "big.bin"}),
    )
    run = run_to_end(flow)
    assert run.handoffs == {"long": "x" * (8 * MIB - 2), "n": 8 * MIB}
    assert Path(run.artifacts["big.bin"]).read_bytes() == data


def test_a_big_input_reaches_a_step_as_a_file_and_is_refused_as_a_variable():
    steps = {
        "a": sh('wc -c < "$RELAY_INPUT_JSON"', output={"handoff": "size"}),
        "b": sh("true", depends_on=["a"], env={"BIG": {"from": "input"}}),
    }
    run = run_to_end(define_flow(name="big", version="1", steps=steps), "x" * 3 * MIB)
    assert run.handoffs == {"size": 3 * MIB + 2}
    assert "variable BIG" in run.error.message


def test_editing_a_flow_never_changes_a_run_under_way(tmp_path):
    def write(word):
        folder = write_flow(
            tmp_path / "flow",
            f"""'a': step.script(run=['sh', '-c', {until("go")!r}]),
            'b': step.script(run=['sh', '-c', '"$RELAY_FLOW_DIR/tool" {word}'], depends_on=['a'],
                             output={{'handoff': 'tool'}}),
            'c': step.prompt(prompt='Hi', depends_on=['a'], output={{'handoff': 'reply'}})""",
            files={"tool": f"#!/bin/sh\necho '\"{word} '$1'\"'", "replies.json": {"c": {word: 1}}},
        )
        (folder / "tool").chmod(0o755)
        return start_run(folder, flag_provider="scripted")

    old, new = write("old"), write("new")
    Path("go").touch()
    assert result_of(old).handoffs == {"tool": "old old", "reply": {"old": 1}}
    assert result_of(new).handoffs == {"tool": "new new", "reply": {"new": 1}}


def test_a_cancel_returns_once_the_whole_tree_has_ended():
    run_id = start_run(flow_of(a=sh(TREE)))
    eventually(Path("pids").exists)
    assert len(survivors()) == 3
    assert asyncio.run(create_orchestrator().cancel(run_id)).steps["a"].status == "cancelled"
    assert survivors() == []


def test_a_timeout_ends_the_whole_tree():
    assert run_to_end(flow_of(a=sh(TREE, timeout=2))).error.code == "TIMEOUT"
    assert survivors() == []
