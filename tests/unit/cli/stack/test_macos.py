"""What differs on macOS, imitated."""

import asyncio
import errno
import fcntl
import os
import re
import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from relay import create_orchestrator
from relay.home import Home
from relay_cli.stack import postgres, processes
from relay_cli.stack.layout import StackLayout, write_private
from relay_cli.stack.plan import StackPlan
from relay_cli.stack.processes import ProcessRecord, Program
from relay_cli.stack.state import Stack, StackIdentity
from relay_spawner.runs.spool import Spool
from tests.support.stacks import flow_of, sh

F_FULLFSYNC = 51
ROOT = Path(__file__).parents[4]


@pytest.fixture
def layout(tmp_path):
    layout = StackLayout(Home(tmp_path / "home"))
    layout.create()
    return layout


@pytest.fixture
def sleeper(layout, monkeypatch):
    """A process that a stack on macOS has recorded."""
    monkeypatch.setattr(processes, "psutil", SimpleNamespace(**vars(psutil) | {"LINUX": False}))
    with processes.launch(layout, "postgres", Program(["sleep", "60"], ROOT, os.environ)) as child:
        yield child
        child.kill()


def test_a_process_is_still_known_after_a_sleep_has_shifted_its_start(layout, sleeper, monkeypatch):
    create_time = psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda self: create_time(self) + 7)

    assert list(processes.find_all(layout)) == ["postgres"]

    ProcessRecord.load(layout, "postgres").model_copy(update={"pid": os.getpid()}).save(
        layout, "postgres"
    )
    assert processes.find_all(layout) == {}


def test_a_process_that_0_1_0_recorded_is_known(layout, sleeper):
    birth = f"{psutil.Process(sleeper.pid).create_time():.2f}"
    ProcessRecord(pid=sleeper.pid, birth=birth).save(layout, "postgres")
    assert list(processes.find_all(layout)) == ["postgres"]


@pytest.fixture
def syncs(monkeypatch):
    """The inodes that got a full sync, and those that got only `fsync`."""
    seen = SimpleNamespace(full=set(), plain=set(), error=None)
    real = fcntl.fcntl

    def on_macos(descriptor, command, *arguments):
        if command != F_FULLFSYNC:
            return real(descriptor, command, *arguments)
        if seen.error:
            raise OSError(seen.error, os.strerror(seen.error))
        return seen.full.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", on_macos)
    monkeypatch.setattr(os, "fsync", lambda descriptor: seen.plain.add(os.fstat(descriptor).st_ino))
    return seen


def test_the_spool_the_in_process_log_and_the_stacks_files_are_synced_fully(syncs, tmp_path):
    with closing(Spool(tmp_path / "spool")):
        pass
    write_private(tmp_path / "identity.json", b"{}")
    orchestrator = create_orchestrator(run_dir=tmp_path / "runs")
    asyncio.run(orchestrator.run(flow_of(a=sh("true")), cwd=tmp_path))

    files = [*tmp_path.rglob("*.jsonl"), tmp_path / "identity.json"]
    assert len(files) == 3
    assert {path.stat().st_ino for file in files for path in (file, file.parent)} <= syncs.full
    assert syncs.plain == set()


def test_only_a_file_system_that_lacks_full_syncs_gets_plain_ones(syncs, tmp_path):
    syncs.error = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        write_private(tmp_path / "file", b"")

    syncs.error = errno.ENOTSUP
    write_private(tmp_path / "file", b"")
    assert (tmp_path / "file").stat().st_ino in syncs.plain


def test_every_sync_goes_through_one_module():
    sources = [*(ROOT / "libs").rglob("*.py"), *(ROOT / "services").rglob("*.py")]
    syncing = [file.name for file in sources if re.search(r"os\.f(data)?sync", file.read_text())]
    assert syncing == ["files.py"]


def test_postgres_writes_its_log_through_the_drives_cache(layout, monkeypatch):
    stack = Stack(
        layout, StackPlan(version="1"), StackIdentity.load_or_create(layout), {"postgres": 1}
    )
    monkeypatch.setattr(postgres, "binary_for", lambda _: SimpleNamespace(path="postgres"))
    setting = "--wal_sync_method=fsync_writethrough"
    assert setting not in postgres.prepare(stack).argv

    monkeypatch.setattr(sys, "platform", "darwin")
    assert setting in postgres.prepare(stack).argv


def test_an_in_process_run_outgrows_256_open_files(tmp_path):
    program = """
import asyncio
from relay import create_orchestrator, define_flow, step
flow = define_flow(name="f", version="1", steps={"a": step.script(run=["true"])})
assert asyncio.run(create_orchestrator(run_dir="runs").run(flow)).status == "succeeded"
files = [open("/dev/null") for _ in range(1000)]
"""

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 2048))

    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, preexec_fn=limit, check=True)
