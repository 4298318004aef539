"""A daemon that leaves its session, its parent and its environment still ends with its step."""

import signal
import subprocess
import sys

import psutil
import pytest

from tests.integration.host.processes.test_owners import spawner
from tests.support.processes import REPORT, alive, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has stamps.")

WAIT = "until test -e go; do sleep 0.01; done"
DETACH = f"(setsid env -i {REPORT} > daemon &); until test -s daemon; do sleep 0.01; done"
STARTS_A_SERVER = """
import subprocess
from pathlib import Path
from relay_cli.stack.processes import Program
print(Program(["/bin/sleep", "300"], Path(), {}).start(subprocess.DEVNULL, subprocess.DEVNULL).pid)
"""


def daemon(host):
    return int((host.folder / "daemon").read_text())


async def test_it_ends_with_its_own_step_and_with_no_other(host):
    async with host.launch("sleep 300", step="other") as other:
        async with host.launch(f"{WAIT}; {DETACH}") as child:
            (host.folder / "go").touch()
            await child.wait()
            await host.run("true", step="third")
            assert alive(daemon(host))
        assert not alive(daemon(host))
        assert alive(other.pid)


async def test_so_does_one_whose_parent_was_forked_before_the_spawner_could_stamp_it(
    host, monkeypatch
):
    await host.run("true")
    popen = subprocess.Popen

    def returning_after_the_first_output(*arguments, **options):
        process = popen(*arguments, **options)
        process.stdout.readline()
        return process

    monkeypatch.setattr(subprocess, "Popen", returning_after_the_first_output)
    async with host.launch(f"(echo forked; {WAIT}; {DETACH}) & wait") as child:
        (host.folder / "go").touch()
        await child.wait()
    assert not alive(daemon(host))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
async def test_it_ends_without_its_spawner(host, fate):
    async with spawner(host.folder, f"echo; {WAIT}; {DETACH}; echo; sleep 300") as other:
        await other.stdout.readline()  # Output is read only once the launch is stamped.
        (host.folder / "go").touch()
        await other.stdout.readline()
        other.send_signal(fate)
        if fate == signal.SIGSTOP:
            await host.run("true", attempt=2)
        await until(lambda: not alive(daemon(host)))


async def test_a_stack_that_a_step_starts_outlives_it(host):
    await host.run([sys.executable, "-c", STARTS_A_SERVER])
    [server] = await host.pids(1)
    assert alive(server)
    psutil.Process(server).kill()
