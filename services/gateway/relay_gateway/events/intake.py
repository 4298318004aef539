"""Storing events from outside, each once."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime

from relay_platform.log.stores import Append, Change, Verdict
from relay_platform.service.process import Platform
from relay_platform.workspaces.imports import ImportCheck
from relay_proto.decider import Attention
from relay_proto.errors import Unavailable
from relay_proto.events.inbound import EventReceived, Receipt
from relay_proto.streams import Origin, trace_context


class Intake:
    def __init__(self, platform: Platform, imports: ImportCheck) -> None:
        self._platform = platform
        self._imports = imports
        self._under_way: dict[str, asyncio.Future[int | Verdict]] = {}

    async def store(self, origin: Origin, events: Sequence[EventReceived]) -> Receipt:
        """In their order. After an outage some may be stored, and the sender repeats them all."""
        await self._imports.require_whole(origin.workspace)  # Its waits would miss the events.
        await self._platform.blobs.put(origin.workspace, (e.data for e in events if e.data))
        now, appends, ours = datetime.now(UTC), [], []
        for event in events:
            # Two appends to one stream would fail their group, which then goes one by one.
            if (key := event.stream(origin.workspace).key) not in self._under_way:
                ours.append(self._append(origin, key, event, now))
            appends.append(self._under_way[key])
        verdicts = await asyncio.shield(asyncio.gather(*appends))
        if "blob_missing" in verdicts:
            raise Unavailable("The event's data was pruned as it came in. Send it again.")
        stored = sum(isinstance(append.result(), int) for append in ours)
        return Receipt(stored=stored, duplicates=len(events) - stored)

    def _append(
        self, origin: Origin, key: str, event: EventReceived, now: datetime
    ) -> asyncio.Future[int | Verdict]:
        """Its stream must be new. That tells a repeat for good, so no answer is kept."""
        traceparent = trace_context(str(event.attributes.get("traceparent") or origin.traceparent))
        change = Change(key, 0, [event], Attention(closed=True))
        append = Append(origin, "", b"", traceparent, now, [change], woken=True)
        self._under_way[key] = task = asyncio.ensure_future(self._platform.log.append(append))
        task.add_done_callback(lambda _: self._under_way.pop(key))
        return task
