"""`relay down`, `up --restart` and fewer replicas, while steps and turns are running."""

import json
import os
import pty
import re
import resource
import shlex
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.stacks import (
    RELAY,
    eventually,
    flow_of,
    handles,
    pids,
    result_of,
    scratch_cli,
    sh,
    start_run,
    until,
    write_flow,
)

pytestmark = pytest.mark.xdist_group("stopping")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with scratch_cli(tmp_path_factory.mktemp("stack"), RELAY_WORKSPACE="shop") as cli:
        yield cli


@pytest.fixture
def cli(stack, tmp_path, monkeypatch):
    """Its spawners have no drain time of their own, so any wait is the command's."""
    monkeypatch.setenv("RELAY_HOME", str(stack.home.path))
    monkeypatch.setenv("RELAY_WORKSPACE", "shop")
    monkeypatch.chdir(tmp_path)
    stack.json("up", RELAY_DRAIN_SECONDS="0")
    yield stack
    Path("go").touch()


def start_held_run(then="true"):
    """Its one step is running, and ends once the file `go` exists."""
    run_id = start_run(flow_of(build=sh(f"touch $RELAY_RUN_ID; {until('go')}; {then}")))
    eventually(Path(run_id).exists)
    return run_id


def attempts_of(run_id):
    run = result_of(run_id)
    assert run.status == "succeeded"
    return run.steps["build"].attempts


def step_of(run_id):
    return {"workspace": "shop", "run_id": run_id, "step": "build", "agent": None}


def read_until(process, text):
    assert any(text in line for line in process.stderr)


@contextmanager
def on_a_terminal(cli, *args):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*RELAY, *args, "--json"],
        env=cli.environment(),
        stdin=theirs,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def cut_by(process):
    printed, said = process.communicate()
    assert process.returncode == 0, said
    return json.loads(printed)["cut"]


def test_on_a_terminal_down_names_a_step_and_waits_for_it_and_for_the_run_that_it_starts(cli):
    write_flow(Path("inner"), "'a': step.script(run=['true'])")
    relay = shlex.join(["env", f"RELAY_HOME={cli.home.path}", *RELAY])
    run_id = start_held_run(then=f"{relay} run inner")
    with on_a_terminal(cli, "down") as down:
        read_until(down, f"step build of run {run_id}, in shop")
        Path("go").touch()
        assert cut_by(down) == []

    assert cli.json("status", exits=69)["processes"] == {}
    cli.json("up", RELAY_DRAIN_SECONDS="0")
    assert attempts_of(run_id) == 1


def test_elsewhere_a_restart_waits_for_the_drain_time_and_names_what_it_cuts(cli):
    run_id = start_held_run()

    restart = cli.run("up", "--restart", "--json", RELAY_DRAIN_SECONDS="0.2")

    assert json.loads(restart.stdout)["cut"] == [step_of(run_id)]
    assert "Waiting up to 0.2 s" in restart.stderr
    assert f"before it has finished:\n  step build of run {run_id}" in restart.stderr
    Path("go").touch()
    assert attempts_of(run_id) == 2


@pytest.mark.full
def test_fewer_replicas_wait_only_for_the_spawner_that_goes(cli):
    stays = start_held_run()
    before = cli.json("up", "--replicas", "2")
    [first] = handles(before, "spawner")
    runs_on_second = (
        "select split_part(stream, '/', 2) from events join streams using (stream)"
        " where not resting and convert_from(data, 'UTF8') ~ 'spawner-2'"
    )
    goes = eventually(lambda: start_held_run() and cli.sql(runs_on_second))

    with cli.started("up", "--replicas", "1", "--json", RELAY_DRAIN_SECONDS="600") as up:
        read_until(up, "Waiting up to 600 s")
        assert goes in up.stderr.readline()
        Path("go").touch()
        assert cut_by(up) == []

    assert (attempts_of(goes), attempts_of(stays)) == (1, 1)
    assert pids(cli.json("status"))["spawner"] == first.pid


@pytest.mark.full
def test_a_stack_goes_on_if_the_command_is_killed_while_it_waits(cli):
    run_id, before = start_held_run(), cli.json("status")
    with on_a_terminal(cli, "down") as down:
        read_until(down, run_id)
    Path("go").touch()

    cli.recovered(before, "spawner")
    assert attempts_of(run_id) == 1


def test_ctrl_c_ends_the_wait_for_an_agents_turn(cli):
    program = "printf 'ready> '; read -r _; while :; do echo Working.; sleep 0.05; done"
    harness = {"command": ["sh", "-c", program], "ready": "^ready> $"}
    with cli.http() as http:
        http.headers["X-Relay-Workspace"] = "shop"
        body = {"cli": "toiler", "harnesses": {"toiler": harness}, "name": "Ada", "task": "Work."}
        assert (spawned := http.post("/v1/agents", json=body)).is_success, spawned.text
        eventually(lambda: http.get("/v1/agents/Ada").json()["status"] == "busy")

    with on_a_terminal(cli, "down") as down:
        read_until(down, "agent Ada, in shop")
        down.send_signal(signal.SIGINT)
        assert [work["agent"] for work in cut_by(down)] == ["Ada"]


@pytest.mark.full
def test_now_does_not_wait_even_behind_a_command_that_does(cli):
    run_id = start_held_run()
    with on_a_terminal(cli, "down") as waiting:
        read_until(waiting, run_id)
        assert cli.json("down", "--now")["cut"] == [step_of(run_id)]
        assert waiting.wait() == 0


@pytest.mark.full
def test_every_process_outgrows_a_limit_of_256_open_files(stack):
    def as_on_macos():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 4096))

    restart = [*RELAY, "up", "--restart", "--now"]
    subprocess.run(restart, env=stack.environment(), preexec_fn=as_on_macos, check=True)

    limits = [
        Path(f"/proc/{pid}/limits").read_text() for pid in pids(stack.json("status")).values()
    ]
    assert all(re.search(r"Max open files +4096 ", text) for text in limits)
