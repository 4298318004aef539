"""Starting, finding and ending a stack's processes, and what they are given."""

import os
import signal
import socket
import subprocess

import psutil
import pytest

from relay.home import Home
from relay_cli.stack import ports, processes
from relay_cli.stack.layout import StackLayout, read_model
from relay_cli.stack.plan import StackPlan
from relay_cli.stack.processes import ProcessRecord, Program
from relay_cli.stack.programs import service_environment
from relay_cli.stack.state import Stack, StackIdentity, without_credentials
from relay_cli.stack.supervisor import STEADY_SECONDS, backoff, count_failures
from relay_proto.errors import StackError


@pytest.fixture
def layout(tmp_path):
    layout = StackLayout(Home(tmp_path / "home"))
    layout.create()
    return layout


@pytest.fixture
def sleeper(layout):
    child = processes.launch(layout, "gateway", Program(["sleep", "60"], layout.folder, os.environ))
    yield child
    child.kill()
    child.wait()


def test_a_launched_process_has_its_own_session_and_is_found_again(layout, sleeper):
    assert processes.find(layout, "gateway").pid == sleeper.pid == os.getsid(sleeper.pid)


def test_a_reused_pid_is_not_taken_for_ours(layout, sleeper):
    ProcessRecord.load(layout, "gateway").model_copy(update={"pid": os.getpid()}).save(
        layout, "gateway"
    )
    assert processes.find_all(layout) == {}


def test_a_frozen_process_is_woken_to_stop_and_its_zombie_counts_as_ended(layout, sleeper):
    sleeper.send_signal(signal.SIGSTOP)
    processes.stop(processes.find_all(layout))
    assert psutil.Process(sleeper.pid).status() == psutil.STATUS_ZOMBIE
    assert processes.find_all(layout) == {}
    assert -sleeper.wait() in (signal.SIGTERM, signal.SIGINT)


def test_a_process_that_ignores_its_signals_is_killed(monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 1.0)
    argv = ["sh", "-c", "trap '' TERM INT; echo ready; exec sleep 60"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        processes.stop({"gateway": psutil.Process(child.pid)})
    assert child.returncode == -signal.SIGKILL


def test_a_process_that_could_not_be_recorded_never_runs(layout, monkeypatch):
    pids = []

    def fail(record, *_):
        pids.append(record.pid)
        raise OSError("No space left on device")

    monkeypatch.setattr(ProcessRecord, "save", fail)
    with pytest.raises(OSError, match="No space"):
        processes.launch(layout, "gateway", Program(["touch", "ran"], layout.folder, os.environ))
    assert not psutil.pid_exists(pids[0])
    assert not (layout.folder / "ran").exists()


def test_only_a_crash_loop_is_slowed_down():
    assert count_failures(5, -signal.SIGKILL, lifetime=0.1) == 0
    assert count_failures(5, 0, lifetime=0.1) == 0
    assert count_failures(5, 1, lifetime=STEADY_SECONDS) == 1
    assert count_failures(5, 1, lifetime=STEADY_SECONDS - 1) == 6
    assert [backoff(n) for n in (0, 2, 3, 4, 7, 10**6)] == [0, 0, 0.5, 1, 5, 5]


def test_a_port_is_kept_unless_a_stranger_holds_it(layout):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        held = stranger.getsockname()[1]
        first = ports.assign(layout, ["gateway"], {"gateway": held})
    assert first["gateway"] != held
    assert ports.assign(layout, ["gateway", "nats"], first)["gateway"] == first["gateway"]


def test_ports_lie_outside_the_ephemeral_range_if_any_do():
    assert not set(ports.candidates(range(32768, 61000))) & set(range(32768, 61000))
    assert ports.candidates(range(1024, 65536))


def test_a_long_log_is_cut_while_its_writer_holds_it(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "MAX_LOG_BYTES", 4)
    log = tmp_path / "gateway.log"
    with log.open("ab", buffering=0) as writer:
        writer.write(b"1234")
        processes.trim_log(log)
        assert log.read_bytes() == b"1234"
        writer.write(b"5")
        processes.trim_log(log)
        writer.write(b"6")
    assert (log.read_bytes(), (tmp_path / "gateway.log.1").read_bytes()) == (b"6", b"2345")


def test_services_inherit_the_environment_but_not_the_step_that_ran_up(layout):
    plan = StackPlan(version="1", services=("gateway", "spawner"), replicas=2)
    stack = Stack(
        layout, plan, StackIdentity.load_or_create(layout), ports.assign(layout, plan.names, {})
    )
    caller = {"EDITOR": "vi", "RELAY_RUN_ID": "r", "TRACEPARENT": "t", "RELAY_OWNER_TOKEN": "o"}
    gateway, first, second = (
        service_environment(stack, name, caller) for name in ("gateway-2", "spawner", "spawner-2")
    )
    assert first.keys() & caller.keys() == {"EDITOR"}
    assert gateway["RELAY_OWNER_TOKEN"] == StackIdentity.load_or_create(layout).owner_token
    assert {name for name in first if first[name] != second[name]} == {
        "RELAY_PORT",
        "RELAY_SPAWNER_ID",
        "RELAY_SPOOL_DIR",
    }


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("nats://me:p@s,s@bus:4222", "nats://bus:4222"),
        ("nats://token@a,nats://token@b", "nats://a,nats://b"),
        ("postgresql://db/relay?password=secret", "postgresql://db/relay"),
        ("me:secret@bus", "bus"),
    ],
)
def test_urls_are_shown_without_credentials(url, shown):
    assert without_credentials(url) == shown


def test_a_shared_folder_is_refused_as_a_home_and_left_as_it_is(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(StackError, match="must be private"):
        StackLayout(Home(tmp_path)).create()
    assert tmp_path.stat().st_mode & 0o7777 == 0o1777


def test_a_damaged_file_is_named(layout):
    layout.identity_file.write_text("{")
    with pytest.raises(StackError, match=r"identity\.json is damaged"):
        read_model(layout.identity_file, StackIdentity)


def test_a_purge_deletes_read_only_folders_and_follows_no_link(layout, tmp_path):
    (layout.work / "cache" / "module").mkdir(parents=True)
    (layout.work / "cache").chmod(0o500)
    (tmp_path / "project").mkdir(mode=0o500)
    (layout.work / "link").symlink_to(tmp_path / "project")
    layout.purge(print)
    assert not layout.folder.exists()
    assert (tmp_path / "project").stat().st_mode & 0o777 == 0o500
