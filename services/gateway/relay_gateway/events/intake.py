"""Storing events from outside, each once."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from nats.aio.msg import Msg

from relay_gateway.events.parsing import parse_events
from relay_platform.bus.client import Bus, as_relay_error
from relay_platform.log.stores import Append, AppendRejection, StreamChange
from relay_platform.logging import logger
from relay_platform.outages import OUTAGE_ERRORS, retry_on_outage
from relay_platform.service.platform import Platform
from relay_platform.tasks import BackgroundTasks
from relay_platform.workspaces.backup import ImportCheck
from relay_proto import subjects
from relay_proto.decider import StreamSchedule
from relay_proto.errors import InvalidRequest, Unavailable
from relay_proto.events.cloudevents import EventReceived
from relay_proto.events.views import PublishReceipt
from relay_proto.limits import MIB
from relay_proto.model import SLUG_PATTERN, Model
from relay_proto.streams import Origin, new_id
from relay_proto.traces import traceparent_or_new


class Intake:
    def __init__(self, platform: Platform, imports: ImportCheck) -> None:
        self._platform = platform
        self._imports = imports
        self._under_way: dict[str, asyncio.Future[int | AppendRejection]] = {}

    async def store(self, origin: Origin, events: Sequence[EventReceived]) -> PublishReceipt:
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
        return PublishReceipt(stored=stored, duplicates=len(events) - stored)

    def _append(
        self, origin: Origin, key: str, event: EventReceived, now: datetime
    ) -> asyncio.Future[int | AppendRejection]:
        """Its stream must be new. That tells a repeat for good, so no answer is kept."""
        traceparent = traceparent_or_new(
            str(event.attributes.get("traceparent") or origin.traceparent)
        )
        change = StreamChange(key, 0, [event], StreamSchedule(closed=True))
        append = Append(origin, "", b"", traceparent, now, [change], woken=True)
        self._under_way[key] = task = asyncio.ensure_future(self._platform.log.append(append))
        task.add_done_callback(lambda _: self._under_way.pop(key))
        return task


AT_ONCE, BUFFER_BYTES = 256, 32 * MIB
"""Past both, NATS's client drops what comes, and its sender gets no reply."""


class InboundSubject:
    def __init__(self, bus: Bus, intake: Intake) -> None:
        self._bus, self._intake = bus, intake
        self._room, self._tasks = asyncio.Semaphore(AT_ONCE), BackgroundTasks()

    async def listen(self) -> None:
        self._subscription = await self._bus.nats.subscribe(
            subjects.ALL_INBOUND, "relay", self._receive, pending_bytes_limit=BUFFER_BYTES
        )

    async def drain(self) -> None:
        await self._bus.leave(self._subscription)
        await self._tasks.finished()

    async def _receive(self, message: Msg) -> None:
        await self._room.acquire()
        self._tasks.start(self._answer(message)).add_done_callback(lambda _: self._room.release())

    async def _answer(self, message: Msg) -> None:
        try:
            answer = await self._store(message)
        except Exception as error:
            answer = as_relay_error(error).problem()
            logger.warning("refused an event", subject=message.subject, why=str(error))
        # The sender chooses the reply's subject, and must not reach Relay's own through it.
        if message.reply.startswith(subjects.INBOXES):
            with suppress(*OUTAGE_ERRORS):
                await self._bus.nats.publish(message.reply, answer.encode())

    async def _store(self, message: Msg) -> Model:
        if not re.fullmatch(SLUG_PATTERN, workspace := message.subject.rpartition(".")[2]):
            raise InvalidRequest("A workspace's name is up to 64 of a-z, 0-9, '_' and '-'.")
        headers = {name.lower(): value for name, value in (message.headers or {}).items()}
        events = parse_events(headers, message.data)
        traceparent = headers.get("traceparent")
        origin = Origin(id=new_id(), workspace=workspace, actor="nats", traceparent=traceparent)
        return await retry_on_outage(lambda: self._intake.store(origin, events), "storing an event")
