"""The orchestrator's one reader of the log, for all that events set going."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NoReturn

from relay_orchestrator.triggers import TriggerMatcher
from relay_orchestrator.waits import WaitMatcher
from relay_platform.log.runtime import Runtime
from relay_platform.log.subscribers import Reactor, Subscription
from relay_platform.outages import run_every
from relay_proto.events.patterns import BOOKKEEPING_PATTERN
from relay_proto.runs.commands import CloseWaits
from relay_proto.runs.events import StepAwaitingEvent
from relay_proto.streams import Origin, RecordedEvent, Stream, new_id


class EventSubscriber(Reactor):
    name = "listeners"
    condition = f"type = '{StepAwaitingEvent.type}' OR type !~ '{BOOKKEEPING_PATTERN}'"

    def __init__(self, waits: WaitMatcher, matcher: TriggerMatcher) -> None:
        self._waits, self._matcher = waits, matcher

    async def remember(self, imported: Sequence[RecordedEvent]) -> None:
        await self._waits.keep_table(imported)

    async def react(self, events: Sequence[RecordedEvent]) -> None:
        await self._waits.follow(events)
        await self._matcher.follow(events, self.effect_id)


class WaitTimeouts:
    """Times waits out, once the events that came before their deadlines have been offered."""

    def __init__(self, listeners: Subscription, runtime: Runtime) -> None:
        self._listeners, self._runtime = listeners, runtime
        self._overdue: set[Stream] = set()
        self._wanted = asyncio.Event()

    def close_soon(self, run: Stream) -> None:
        self._overdue.add(run)
        self._wanted.set()

    async def run(self) -> NoReturn:
        await run_every(0, self._close, "timing out waits")

    async def _close(self) -> None:
        """After a fault, each run's next wake-up names it again."""
        await self._wanted.wait()
        self._wanted.clear()
        runs, self._overdue, as_of = self._overdue, set(), datetime.now(UTC)
        await self._listeners.catch_up()
        for run in runs:
            origin = Origin(id=new_id(), workspace=run.workspace, actor="orchestrator")
            await self._runtime.execute(origin, CloseWaits(run_id=run.id, as_of=as_of), run)
