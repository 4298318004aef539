"""How much of the host a launch looks at. The work is counted, and never timed."""

import asyncio
import os
import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack

import psutil
import pytest

from tests.support.processes import NEW_SESSION, REPORT, alive

TABLE = "relay_host.processes.table"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows its last pid.")


@pytest.fixture
def strangers():
    """Idle processes that were there before, each in a session of its own."""
    started = [subprocess.Popen(["sleep", "300"], start_new_session=True) for _ in range(20)]
    yield {process.pid for process in started}
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def environments_read(monkeypatch):
    """How often each process's environment has been read."""
    read, environ = Counter(), psutil.Process.environ

    def counted(process):
        read[process.pid] += 1
        return environ(process)

    monkeypatch.setattr(psutil.Process, "environ", counted)
    return read


@pytest.fixture
def without_a_last_pid(monkeypatch):
    """As on macOS."""

    def missing(path):
        raise FileNotFoundError(path)

    monkeypatch.setattr(f"{TABLE}._read", missing)


async def leaves_a_daemon_behind(host):
    async with host.launch(f"{NEW_SESSION} {REPORT} &") as child:
        await child.wait()
        [daemon] = await host.pids(1)
    return alive(daemon)


@on_linux
async def test_a_launch_does_not_look_at_processes_that_were_there_before(
    host, strangers, monkeypatch
):
    asked, getsid = set(), os.getsid
    monkeypatch.setattr(os, "getsid", lambda pid: asked.add(pid) or getsid(pid))
    assert not await leaves_a_daemon_behind(host)
    assert asked.isdisjoint(strangers)


@pytest.mark.usefixtures("without_a_last_pid")
async def test_launches_that_must_list_the_host_share_what_they_read(
    host, strangers, environments_read, monkeypatch
):
    monkeypatch.setattr(f"{TABLE}.REMEMBER_SECONDS", 300)
    for _ in range(5):
        await host.run("true")
    assert not await leaves_a_daemon_behind(host)
    assert {environments_read[pid] for pid in strangers} == {1}


async def test_ending_many_launches_at_once_does_not_read_each_process_for_each(
    host, environments_read
):
    launches = [AsyncExitStack() for _ in range(20)]
    for number, launch in enumerate(launches):
        await launch.enter_async_context(host.launch(["sleep", "300"], step=f"step-{number}"))
    pids = [child.pid for child in psutil.Process().children() if child.name() == "sleep"]
    assert len(pids) == len(launches)

    await asyncio.gather(*(launch.aclose() for launch in launches))

    assert not any(map(alive, pids))
    # The median, since one that is caught while it exits shows no environment, and is asked again.
    assert sorted(environments_read[pid] for pid in pids)[len(pids) // 2] <= 2


@on_linux
@pytest.mark.parametrize(
    ("name", "value"),
    [("MAX_PROBED_PIDS", 0), ("_forks_since_boot", iter(range(0, 10**12, 10**7)).__next__)],
    ids=["many new pids", "the pids came full circle"],
)
async def test_a_daemon_is_found_after_a_long_time_on_a_busy_host(host, monkeypatch, name, value):
    monkeypatch.setattr(f"{TABLE}.{name}", value)
    assert not await leaves_a_daemon_behind(host)


def test_new_pids_are_known_after_the_numbers_have_started_again(monkeypatch):
    from relay_host.processes import table

    proc = {"stat": b"\nprocesses 9\n", "ns_last_pid": b"32760", "pid_max": b"32768"}
    monkeypatch.setattr(table, "_read", lambda path: proc[path.rpartition("/")[2]])
    monkeypatch.setattr(psutil, "pids", lambda: [305, 311, 32760, 32765])
    listing = table.pids_from_now_on()
    proc["ns_last_pid"] = b"310"
    assert listing() == [305, 32765]
