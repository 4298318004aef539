"""Real processes, on both event loops. A spawner that gets killed or frozen is a process too."""

import asyncio
import os
import signal
import sys
import time
import uuid
from contextlib import asynccontextmanager, suppress
from functools import wraps
from pathlib import Path

import psutil
import pytest
import uvloop

from relay_harness.processes.guardian import Guardian
from relay_harness.processes.launcher import Launcher, Superseded
from relay_proto.failures import StepFailureError

ENV = {"PATH": os.defpath}
STEP = "waves[3]/../gate ✓"
NEW_SESSION = (
    f"{sys.executable} -c 'import os,sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
)
REPORT = "sh -c 'echo $$; exec sleep 300'"
FAMILY = f"{REPORT} & env -i {REPORT} & {NEW_SESSION} {REPORT} & echo $$; wait"
"""Prints four pids: a plain child, one with no mark, one in another session, and their parent."""

SPAWNER = """
import asyncio, os, signal, subprocess, sys
from pathlib import Path
from relay_harness.processes.guardian import Guardian
from relay_harness.processes.launcher import Launcher, Superseded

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


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def until(condition):
    async with asyncio.timeout(20):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


def sweepers(parent):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            if "relay_harness.processes.sweeper" in child.cmdline():
                found.append(child)
    return found


class Host:
    """One run's folder, and the launches in it."""

    def __init__(self, guardian, folder):
        self.guardian, self.folder = guardian, folder
        self.out, self.err = bytearray(), bytearray()

    def launch(self, command, attempt=1, step=STEP, **options):
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        defaults = {"cwd": self.folder, "env": ENV}
        defaults |= {"on_stdout": self.out.extend, "on_stderr": self.err.extend}
        launcher = Launcher(self.guardian, self.folder / "run", step, attempt)
        return launcher.launch(argv, **defaults | options)

    async def run(self, command, **options):
        async with self.launch(command, **options) as child:
            return await child.wait()

    async def pids(self, count):
        await until(lambda: self.out.count(b"\n") >= count)
        return [int(word) for word in self.out.split()]


def new_owner():
    return uuid.uuid4().hex


@pytest.fixture
async def host(tmp_path):
    async with Guardian(new_owner()) as guardian:
        yield Host(guardian, tmp_path)


def on_both_loops(test):
    @wraps(test)
    def run(tmp_path, loop_factory):
        async def main():
            async with Guardian(new_owner()) as guardian:
                await test(Host(guardian, tmp_path))

        with asyncio.Runner(loop_factory=loop_factory) as runner:
            runner.run(main())

    del run.__wrapped__  # pytest would look for the wrapped test's arguments.
    factories = [asyncio.SelectorEventLoop, uvloop.new_event_loop]
    return pytest.mark.parametrize("loop_factory", factories, ids=["asyncio", "uvloop"])(run)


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


@on_both_loops
async def test_a_child_gets_its_input_folder_and_environment_and_gives_its_output_and_code(host):
    script = 'cat; pwd -P; echo "$WORD" >&2; exit 3'
    code = await host.run(script, stdin=b"\0\xff", env=ENV | {"WORD": "a b"})
    assert (code, host.err) == (3, b"a b\n")
    assert host.out == b"\0\xff%s\n" % bytes(host.folder.resolve())


async def test_the_environment_arrives_unchanged_but_for_the_mark(host):
    await host.run(["env"], env=ENV | {"odd.name": "1"})
    names = [line.partition(b"=")[0] for line in host.out.splitlines()]
    assert names == [b"PATH", b"odd.name", b"RELAY_PROCESS_MARK"]


async def test_death_by_a_signal_is_128_plus_its_number(host):
    assert await host.run("kill -9 $$") == 137


async def test_nothing_is_written_or_started_before_the_first_launch(host):
    Launcher(host.guardian, host.folder / "run", STEP, 1)
    assert list(host.folder.iterdir()) == []
    assert sweepers(os.getpid()) == []


@on_both_loops
async def test_wait_returns_while_a_background_child_holds_the_pipes(host):
    async with host.launch("sleep 300 & echo $!") as child:
        assert await child.wait() == 0
        assert alive(int(host.out))
    assert not alive(int(host.out))


async def test_a_daemon_that_is_still_detaching_when_its_parent_exits_is_ended(host):
    detach = "setsid" if sys.platform == "linux" else NEW_SESSION
    for _ in range(30):
        await host.run(f"{detach} sleep 300 & echo $!")
    assert not any(map(alive, await host.pids(30)))


@on_both_loops
async def test_leaving_the_block_ends_children_that_left_the_session_or_dropped_the_mark(host):
    async with host.launch(f"{NEW_SESSION} env -i {REPORT} & {FAMILY}"):
        pids = await host.pids(5)
    assert not any(map(alive, pids))


async def test_orphans_that_left_the_session_or_dropped_the_mark_are_ended(host):
    async with host.launch(f"env -i {REPORT} & {NEW_SESSION} {REPORT} &") as child:
        await child.wait()
        pids = await host.pids(2)
    assert not any(map(alive, pids))


@on_both_loops
async def test_what_a_child_says_on_term_is_delivered(host):
    async with host.launch(f"trap 'echo bye >&2; exit' TERM; {REPORT} & wait"):
        await host.pids(1)
    assert host.err == b"bye\n"


@on_both_loops
async def test_repeated_cancels_wait_for_the_kill_of_a_child_that_ignores_term(host):
    task = asyncio.create_task(host.run(f"trap '' TERM; {FAMILY}"))
    pids = await host.pids(4)
    started, cancels = time.monotonic(), 0
    while task.cancel():
        cancels += 1
        await asyncio.wait([task], timeout=0.01)
    assert task.cancelled()
    assert not any(map(alive, pids))
    assert time.monotonic() - started >= 2
    assert cancels > 10, "the loop kept turning"


async def test_a_cancel_at_any_point_of_the_start_leaves_nothing(host):
    await host.run("true")
    before = psutil.Process().children(), psutil.Process().num_fds()
    for delay in range(20):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(delay / 4000):
                await host.run(["sleep", "300"])
    assert (psutil.Process().children(), psutil.Process().num_fds()) == before


@on_both_loops
async def test_a_flood_leaves_the_loop_free_for_other_tasks(host):
    sizes = []
    async with host.launch(["yes"], on_stdout=lambda chunk: sizes.append(len(chunk))):
        while sum(sizes) < 20_000_000:
            before = len(sizes)
            await asyncio.sleep(0)
            assert len(sizes) - before <= 2


@on_both_loops
async def test_a_large_input_arrives_whole_and_need_not_be_read(host):
    data = os.urandom(8_000_000)
    assert await host.run(["cat"], stdin=data) == 0
    assert host.out == data
    assert await host.run(["true"], stdin=data) == 0


@on_both_loops
async def test_an_error_from_a_callback_comes_out_of_wait(host):
    def refuse(chunk):
        raise StepFailureError("too much")

    async with host.launch(["yes"], on_stdout=refuse) as child:
        with pytest.raises(StepFailureError, match="too much"):
            await child.wait()
    assert not alive(child.pid)


async def test_an_error_from_a_callback_after_the_last_wait_comes_out_of_the_block(host):
    def refuse(chunk):
        raise StepFailureError("too much")

    script = f"trap 'echo bye >&2; exit' TERM; {REPORT} & wait"
    with pytest.raises(StepFailureError, match="too much"):
        async with host.launch(script, on_stderr=refuse):
            await host.pids(1)


@pytest.mark.parametrize(
    ("argv", "options", "message"),
    [
        (["no-such-program"], {}, "'no-such-program': it was not found on the PATH.*Install it"),
        (["./plain"], {}, "permission denied.*chmod"),
        (["./headless"], {}, "give it a #! line"),
        (["./absent"], {}, "it was not found from /.*correct the name"),
        (["./orphan"], {}, "its interpreter was not found. Install that"),
        (["./crlf"], {}, "its interpreter was not found. Its #! line ends in CR"),
        (["./bom"], {}, "A BOM hides its #! line"),
        (["true"], {"cwd": Path("/no/such/folder")}, "directory /no/such/folder: No such.*Create"),
        (["true"], {"env": ENV | {"BIG": "x" * 3_000_000}}, "variable BIG has 3,000,000.*a file"),
        (["true"], {"env": ENV | {"BAD": "a\0b"}}, "Remove NUL"),
    ],
)
async def test_a_program_that_cannot_start_fails_with_cause_and_next_step(
    host, argv, options, message
):
    (host.folder / "plain").touch()
    for name, text in {
        "headless": "echo hello",
        "orphan": "#!/no/such/shell\n",
        "crlf": "#!/bin/sh\r\n",
        "bom": "\ufeff#!/bin/sh\n",
    }.items():
        (host.folder / name).write_bytes(text.encode())
        (host.folder / name).chmod(0o755)
    with pytest.raises(StepFailureError, match=message):
        await host.run(argv, **options)


async def test_a_run_folder_that_cannot_be_made_fails_the_step(host):
    (host.folder / "run").touch()
    with pytest.raises(StepFailureError, match="Check the permissions"):
        await host.run("true")


async def test_a_step_may_remove_the_folder_of_its_run(host):
    assert await host.run("rm -r run") == 0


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
