"""Runs, read straight from the log, so that they are right whatever else is down."""

from functools import cache

from relay_domain.runs.decide import RunDecider, require_run
from relay_domain.runs.state import Run
from relay_platform.log.runtime import Runtime
from relay_platform.service.platform import Platform
from relay_proto.streams import Stream


class RunStates:
    def __init__(self, platform: Platform) -> None:
        self._runtime = Runtime([RunDecider()], platform.stores)
        self._replayed: dict[tuple[Stream, int], Run] = {}

    async def now(self, stream: Stream) -> Run:
        return await self._runtime.read(stream, require_run)

    async def at(self, stream: Stream, version: int) -> Run:
        """It is built from the first event, so the last one is kept while somebody looks at it."""
        if not (run := self._replayed.get((stream, version))):
            run = await self._runtime.read(stream, require_run, version)
            self._replayed = {(stream, version): run}
        return run


@cache
def run_states(platform: Platform) -> RunStates:
    return RunStates(platform)
