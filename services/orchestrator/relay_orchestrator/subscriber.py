"""The orchestrator's subscriber to the log, which passes events to waits and triggers.

Waits are timed out here too, since a timeout must not overtake an event that came in time.
"""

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
    """Passes each batch of events to the waiting steps, and then to the triggers."""

    name = "listeners"  # The subscriber's position is stored under this name.
    condition = f"type = '{StepAwaitingEvent.type}' OR type !~ '{BOOKKEEPING_PATTERN}'"

    def __init__(self, waits: WaitMatcher, triggers: TriggerMatcher) -> None:
        self._waits = waits
        self._triggers = triggers

    async def remember(self, imported: Sequence[RecordedEvent]) -> None:
        """Index the open waits of imported runs, without reacting to their events."""
        await self._waits.update_table(imported)

    async def react(self, events: Sequence[RecordedEvent]) -> None:
        await self._waits.follow(events)
        await self._triggers.follow(events, self.effect_id)


class WaitTimeouts:
    """Times out overdue waits, once the events from before their deadlines have been offered."""

    def __init__(self, subscription: Subscription, runtime: Runtime) -> None:
        self._subscription = subscription
        self._runtime = runtime
        self._overdue: set[Stream] = set()
        self._wanted = asyncio.Event()

    def close_soon(self, run: Stream) -> None:
        """Ask for a run's overdue waits to be timed out."""
        self._overdue.add(run)
        self._wanted.set()

    async def run(self) -> NoReturn:
        """Time out waits as they are asked for, for ever."""
        await run_every(0, self._close, "timing out waits")

    async def _close(self) -> None:
        """Time out the pending runs' waits. After an error, each run's next wake-up asks again."""
        await self._wanted.wait()
        self._wanted.clear()
        runs = self._overdue
        self._overdue = set()
        as_of = datetime.now(UTC)
        await self._subscription.catch_up()
        for run in runs:
            origin = Origin(id=new_id(), workspace=run.workspace, actor="orchestrator")
            await self._runtime.execute(origin, CloseWaits(run_id=run.id, as_of=as_of), run)
