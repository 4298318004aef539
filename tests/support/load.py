"""Runs that keep coming while a stack is disturbed, and the proof that no step ran twice."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

from relay import create_orchestrator
from tests.support.bots import SECONDS, soon
from tests.support.stacks import flow_of, sh

CALLERS = 4
_NOTED = 'echo "$RELAY_RUN_ID $RELAY_STEP_ID" >> ledger; sleep 0.1'
FLOW = flow_of(
    first=sh(_NOTED),
    left=sh(_NOTED, depends_on=["first"]),
    right=sh(_NOTED, depends_on=["first"]),
)


class Load:
    def __init__(self, folder):
        self._folder, self.results, self.goes_on = folder, [], True

    async def call(self):
        while self.goes_on:
            async with asyncio.timeout(SECONDS):
                self.results.append(await create_orchestrator().run(FLOW, cwd=self._folder))

    async def flows(self):
        """Returns once a run that began after this call has ended."""
        enough = len(self.results) + CALLERS + 1
        await soon(lambda: len(self.results) >= enough)

    def check(self):
        assert [run.error for run in self.results if run.status != "succeeded"] == []
        began = Counter((self._folder / "ledger").read_text().splitlines())
        assert began == {f"{run.run_id} {step}": 1 for run in self.results for step in run.steps}


@asynccontextmanager
async def under_load(folder):
    """On the stack of RELAY_HOME. Afterwards every run has succeeded, with each step run once."""
    load = Load(folder)
    async with asyncio.TaskGroup() as callers:
        for _ in range(CALLERS):
            callers.create_task(load.call())
        await load.flows()
        yield load
        await load.flows()
        load.goes_on = False
    load.check()
