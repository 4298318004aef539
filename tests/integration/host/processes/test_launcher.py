"""A child's input, output and end, and that of its whole tree."""

import asyncio
import os
import sys
import time
from pathlib import Path

import psutil
import pytest

from relay_host.processes.launcher import Launcher
from relay_proto.runs.failures import StepFailureError
from tests.support.processes import (
    ENV,
    FAMILY,
    NEW_SESSION,
    REPORT,
    STEP,
    alive,
    on_both_loops,
    sweepers,
)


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
