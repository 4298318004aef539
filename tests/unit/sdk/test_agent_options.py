import json

import pytest

from relay import AgentRelay, InvalidRequest, InvalidSettings, Models
from relay.agents.options import spawn_request
from relay.caller import Caller
from relay.home import Home
from relay.settings import read_settings
from relay.stack import LogTail, TargetStack
from relay.workspaces.selection import Workspace
from relay_proto.errors import StackError

SETTINGS = {"billing": "api", "provider": "codex", "harnesses": {"a": {"command": "run a"}}}


def caller_of(home, url=""):
    return Caller(None, TargetStack(Home(home), url), Workspace("w", "/project"), "user")


def test_a_remote_stack_gets_only_what_was_set(tmp_path):
    (tmp_path / "settings.json").write_text(json.dumps(SETTINGS))
    options = {"model": Models.Claude.OPUS, "name": None, "worktree": False, "channels": []}
    request = spawn_request(caller_of(tmp_path, "http://gateway"), "claude", options)
    assert request == {"cli": "claude", "model": "opus", "channels": []}


def test_a_local_stack_gets_the_callers_surroundings_under_the_options(tmp_path, monkeypatch):
    (tmp_path / "settings.json").write_text(json.dumps(SETTINGS))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ODD", "\udcff")
    defaults = {"env": {"A": "1", "B": "1"}, "harnesses": {"b": {"command": ["b"]}}, "cwd": None}
    request = spawn_request(
        caller_of(tmp_path), "a", defaults, {"env": {"B": "2"}, "worktree": True}
    )
    assert request.pop("base_env")["ODD"] == "\ufffd"
    assert {n: h["command"] for n, h in request.pop("harnesses").items()} == {
        "a": ["run", "a"],
        "b": ["b"],
    }
    assert request == {
        "cli": "a",
        "cwd": str(tmp_path),
        "billing": "api",
        "env": {"A": "1", "B": "2"},
        "worktree": {},
        "project": "/project",
    }


def test_every_fault_of_the_options_is_named(tmp_path):
    options = {"args": "-v", "restart": {"tries": 1}, "runtime": "tty", "env": "A=1"}
    with pytest.raises(InvalidRequest) as refused:
        spawn_request(caller_of(tmp_path), "sh", options)
    assert {f.path for f in refused.value.faults} == {"args", "restart.tries", "runtime", "env"}


def test_only_the_users_settings_may_name_harnesses(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_HOME", str(tmp_path / "home"))
    (tmp_path / "settings.json").write_text(json.dumps({"harnesses": SETTINGS["harnesses"]}))
    settings = read_settings(tmp_path)
    assert settings.options == {}
    assert "A flow cannot set 'harnesses'" in settings.warnings[0].message

    (tmp_path / "settings.json").write_text('{"harnesses": {"a": {"command": "a", "ready": "("}}}')
    with pytest.raises(InvalidSettings, match=r"harnesses\.a\.ready: Not a regular expression"):
        spawn_request(caller_of(tmp_path), "a")


def stand_in(folder, script):
    (program := folder / "relay").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return program


async def test_the_stack_is_started_with_the_binary_and_all_that_goes_with_it(tmp_path):
    lines, home = [], tmp_path / "home"
    relay = AgentRelay(
        binary_path=stand_in(tmp_path, 'echo "$* in $PWD: $NOTE, $RELAY_HOME" >&2; exit 1'),
        binary_args=["--replicas", "2"],
        cwd=tmp_path,
        env={"NOTE": "noted", "RELAY_HOME": str(home)},
        on_stderr=lines.append,
    )
    with pytest.raises(StackError, match="`relay up` failed"):
        await relay.agents()
    assert lines == [f"relay up: up --json --replicas 2 in {tmp_path}: noted, {home}"]


async def test_a_binary_that_is_missing_or_slow_is_named_as_the_cause(tmp_path):
    with pytest.raises(StackError, match="Check binary_path"):
        await AgentRelay(binary_path=tmp_path / "missing").agents()
    slow = stand_in(tmp_path, "exec sleep 600")
    with pytest.raises(StackError, match=r"not ready within 0\.1 s"):
        await AgentRelay(binary_path=slow, startup_timeout=0.1).agents()


def test_a_log_is_followed_by_whole_lines_also_once_it_is_emptied(tmp_path):
    (log := tmp_path / "nats.log").write_text("An old line.\n")
    tail = LogTail(tmp_path)
    log.write_text("An old line.\nOne.\nTw")
    assert list(tail.new_lines()) == ["nats: One."]
    log.write_text("An old line.\nOne.\nTwo.\n")
    assert list(tail.new_lines()) == ["nats: Two."]
    log.write_text("Three.\n")
    assert list(tail.new_lines()) == ["nats: Three."]
