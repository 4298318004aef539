"""Runs, read straight from the log, so that they are right whatever else is down."""

from functools import cache

from relay_flows.run.decider import RunDecider, existing
from relay_flows.run.state import Run
from relay_platform.runtime import Runtime
from relay_platform.service import Platform
from relay_proto.messages import Stream


class RunStates:
    def __init__(self, platform: Platform) -> None:
        self._runtime = Runtime([RunDecider()], platform.stores)
        self._replayed: dict[tuple[Stream, int], Run] = {}

    async def now(self, stream: Stream) -> Run:
        return await self._runtime.read(stream, existing)

    async def at(self, stream: Stream, version: int) -> Run:
        """It is built from the first event, so the last one is kept while somebody looks at it."""
        if not (run := self._replayed.get((stream, version))):
            run = await self._runtime.read(stream, existing, version)
            self._replayed = {(stream, version): run}
        return run


@cache
def run_states(platform: Platform) -> RunStates:
    return RunStates(platform)
