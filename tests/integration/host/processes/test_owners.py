"""A higher attempt, or a guardian, ends what a dead or frozen spawner has left running."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from relay_host.processes.guardian import Guardian
from relay_host.processes.step_lock import Superseded
from tests.support.processes import (
    FAMILY,
    REPORT,
    STEP,
    Host,
    alive,
    new_owner,
    sweepers,
    until,
)

SPAWNER = """
import asyncio, os, signal, subprocess, sys
from pathlib import Path
from relay_host.processes.guardian import Guardian
from relay_host.processes.launcher import Launcher
from relay_host.processes.step_lock import Superseded

owner, step, script, freeze = sys.argv[1:]
popen = subprocess.Popen

def freezing_popen(argv, **options):
    if argv[0] == "sh" and freeze == "before-fork":
        signal.raise_signal(signal.SIGSTOP)
    process = popen(argv, **options)
    if argv[0] == "sh" and freeze == "after-fork":
        signal.raise_signal(signal.SIGSTOP)
    return process

subprocess.Popen = freezing_popen

async def main():
    say = lambda data: os.write(1, data)
    async with Guardian(owner) as guardian:
        try:
            async with Launcher(guardian, Path("run"), step, 1).launch(
                ["sh", "-c", script], cwd=Path(), env=os.environ, on_stdout=say, on_stderr=say
            ) as child:
                print(await child.wait())
        except Superseded:
            print("superseded")

asyncio.run(main())
"""


@asynccontextmanager
async def spawner(folder, script, owner=None, freeze="never"):
    argv = [sys.executable, "-c", SPAWNER, owner or new_owner(), STEP, script, freeze]
    process = await asyncio.create_subprocess_exec(
        *argv, cwd=folder, stdout=asyncio.subprocess.PIPE, start_new_session=True
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def read_pids(process, count):
    return [int(await process.stdout.readline()) for _ in range(count)]


async def frozen(process):
    await until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


async def test_a_higher_attempt_ends_the_lower_one_before_it_starts(host):
    async with host.launch(f"trap 'exit 0' TERM; {FAMILY}") as first:
        pids = await host.pids(4)
        async with host.launch("true", attempt=2):
            assert not any(map(alive, pids))
        with pytest.raises(Superseded, match="Attempt 2"):
            await first.wait()


async def test_a_lower_attempt_never_starts_even_after_the_higher_has_ended(host):
    await host.run("true", attempt=10)
    with pytest.raises(Superseded):
        await host.run("touch ran", attempt=9)
    assert not (host.folder / "ran").exists()


async def test_attempts_of_different_steps_leave_each_other_alone(host):
    async with host.launch(REPORT, step="a"):
        [pid] = await host.pids(1)
        assert await host.run("true", step="b", attempt=2) == 0
        assert alive(pid)


async def test_a_higher_attempt_does_not_wait_for_a_frozen_spawner(host):
    async with spawner(host.folder, f"exec env -i {REPORT}") as other:
        [pid] = await read_pids(other, 1)
        other.send_signal(signal.SIGSTOP)
        assert await host.run("true", attempt=2) == 0
        assert not alive(pid)
        other.send_signal(signal.SIGCONT)
        assert await other.stdout.read() == b"superseded\n"


async def test_a_spawner_frozen_between_its_check_and_its_fork_never_runs_its_program(host):
    async with spawner(host.folder, "trap '' TERM; : > ran", freeze="before-fork") as other:
        await frozen(other)
        await host.run("true", attempt=2)
        other.send_signal(signal.SIGCONT)
        assert await other.stdout.read() == b"superseded\n"
    assert not (host.folder / "ran").exists()


async def test_the_child_of_a_spawner_frozen_just_after_its_fork_is_ended(host):
    pid_file = host.folder / "pid"
    async with spawner(host.folder, f"exec {REPORT} > pid", freeze="after-fork") as other:
        await frozen(other)
        pid = int(await until(lambda: pid_file.exists() and pid_file.read_text()))
        await host.run("true", attempt=2)
        assert not alive(pid)


async def test_a_stale_record_does_not_end_a_stranger_that_now_has_its_pid(host):
    await host.run("true")
    [record] = host.folder.glob("run/locks/*/1.tree")
    async with host.launch(REPORT, step="stranger"):
        [pid] = await host.pids(1)
        record.write_text(f"gone.life.launch {pid} 1000.0")
        await host.run("true", attempt=2)
        assert alive(pid)


async def test_killing_a_spawner_and_its_group_ends_its_children_and_its_sweeper(tmp_path):
    async with spawner(tmp_path, FAMILY) as process:
        pids = await read_pids(process, 4)
        [sweeper] = sweepers(process.pid)
        os.killpg(process.pid, signal.SIGKILL)
        await until(lambda: not any(map(alive, [*pids, sweeper.pid])))


async def test_a_sweeper_that_dies_is_replaced_by_one_that_knows_the_running_children(host):
    guardian = Guardian(new_owner())
    async with guardian:
        launch = Host(guardian, host.folder).launch(
            f"exec env -i {REPORT}", on_stdout=host.out.extend
        )
        child = await launch.__aenter__()
        await host.pids(1)
        [first] = sweepers(os.getpid())
        first.kill()
        await until(lambda: set(sweepers(os.getpid())) - {first})
    assert await child.wait() == 128 + signal.SIGTERM
    await launch.__aexit__(None, None, None)


async def test_the_next_life_sweeps_what_was_left_and_spares_other_owners(host):
    owner = new_owner()
    async with (
        spawner(host.folder, FAMILY, owner) as process,
        Guardian(f"{owner}-2") as neighbour,
        Host(neighbour, host.folder).launch(["sleep", "300"], step="other") as bystander,
    ):
        pids = await read_pids(process, 4)
        process.send_signal(signal.SIGSTOP)
        await frozen(process)
        sweepers(process.pid)[0].kill()
        process.kill()
        await process.wait()
        assert all(map(alive, pids))
        async with Guardian(owner):
            assert not any(map(alive, pids))
        assert alive(bystander.pid)


async def test_a_late_sweeper_spares_the_children_of_the_next_life(tmp_path):
    owner = new_owner()
    async with spawner(tmp_path, REPORT, owner) as process:
        await read_pids(process, 1)
        [sweeper] = sweepers(process.pid)
        sweeper.suspend()
        try:
            process.kill()
            async with (
                Guardian(owner) as guardian,
                Host(guardian, tmp_path).launch(["sleep", "300"], attempt=2) as child,
            ):
                sweeper.resume()
                await until(lambda: not alive(sweeper.pid))
                assert alive(child.pid)
        finally:
            with suppress(psutil.NoSuchProcess):
                sweeper.kill()


async def test_a_lower_attempt_is_known_after_the_clock_has_moved(host, monkeypatch):
    """As psutil's `create_time()` moves on macOS after a sleep, and anywhere if the time is set."""
    async with host.launch(f"exec env -i {REPORT}"):
        [pid] = await host.pids(1)
        create_time = psutil.Process.create_time
        monkeypatch.setattr(psutil.Process, "create_time", lambda one: create_time(one) + 60)
        await host.run("true", attempt=2)
        assert not alive(pid)
