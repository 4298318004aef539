"""A machine's sleep, imitated by an event loop whose clock jumps, as uvloop's does on macOS."""

import asyncio
import os

import pytest

from relay import Provider, ProviderRegistry, create_orchestrator, step
from relay_harness.providers.base import InvocationResponse
from relay_harness.providers.conversing import converse
from relay_harness.providers.vendor_cli import Command, Reader
from tests.support import processes
from tests.support.stacks import flow_of, sh, until

WAITS = f"touch began; {until('go')}"
HOUR = 3600


class SleepingLoop(asyncio.SelectorEventLoop):
    slept = 0

    def time(self):
        return super().time() + self.slept


class Silence(Reader):
    def read(self, event):
        return []

    def conclude(self, stderr):
        return InvocationResponse(text="done")


class SilentCli(Provider):
    name = "silent"

    async def invoke(self, request, context):
        command = Command(["sh", "-c", WAITS], {"PATH": os.defpath}, "get it")
        return await converse(command, Silence(), context, idle_timeout=HOUR)


def run_through_a_night(folder, work, finishes):
    providers = ProviderRegistry()
    providers.register(SilentCli())
    orchestrator = create_orchestrator(providers=providers, run_dir=folder / "runs")

    async def main():
        running = asyncio.create_task(orchestrator.run(flow_of(work=work), cwd=folder))
        await processes.until((folder / "began").exists)
        asyncio.get_running_loop().slept = 8 * HOUR
        await asyncio.sleep(0.01)  # Every timer that the jump made due comes before this one.
        if finishes:
            (folder / "go").touch()
        return await running

    with asyncio.Runner(loop_factory=SleepingLoop) as runner:
        return runner.run(main())


@pytest.mark.parametrize(
    "work",
    [sh(WAITS, timeout=HOUR), step.prompt(prompt="Go", provider="silent", max_retries=0)],
    ids=["timeout", "idle_timeout"],
)
def test_a_sleep_fires_no_timeout(tmp_path, work):
    result = run_through_a_night(tmp_path, work, finishes=True)
    assert (result.status, result.error) == ("succeeded", None)


def test_the_time_awake_still_counts_after_a_sleep(tmp_path):
    result = run_through_a_night(tmp_path, sh(WAITS, timeout=2), finishes=False)
    assert result.error.code == "TIMEOUT"
