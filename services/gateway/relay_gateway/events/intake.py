"""The intake, which stores each event from outside exactly once.

Routes and hooks pass it the events that come over HTTP, and `InboundSubscription` those that come
over NATS. An event's stream is named by a hash of its `source` and `id`, so a repeat finds that
stream taken.
"""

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

# Past both limits, the NATS client drops what arrives, and the sender gets no reply.
MAX_CONCURRENT_MESSAGES = 256
MAX_PENDING_BYTES = 32 * MIB


class Intake:
    """Appends events from outside to the log."""

    def __init__(self, platform: Platform, import_check: ImportCheck) -> None:
        self._platform = platform
        self._import_check = import_check
        self._appends_in_flight: dict[str, asyncio.Future[int | AppendRejection]] = {}

    async def store(self, origin: Origin, events: Sequence[EventReceived]) -> PublishReceipt:
        """Store events in their order, and count the new ones and the duplicates.

        After an outage some of the events may be stored, and the sender repeats them all.
        """
        # The waits of a partly imported workspace would miss the events.
        await self._import_check.require_whole(origin.workspace)
        contents = [event.data for event in events if event.data]
        await self._platform.blobs.put(origin.workspace, contents)
        now = datetime.now(UTC)
        awaited = []
        started_here = []
        for event in events:
            key = event.stream(origin.workspace).key
            # Two appends to one stream would fail their group commit, which then goes one by one.
            # So a duplicate of an event that is in flight waits for that event's append.
            if key not in self._appends_in_flight:
                started_here.append(self._start_append(origin, key, event, now))
            awaited.append(self._appends_in_flight[key])
        outcomes = await asyncio.shield(asyncio.gather(*awaited))
        if "blob_missing" in outcomes:
            raise Unavailable("The event's data was pruned as it came in. Send it again.")
        stored = sum(isinstance(append.result(), int) for append in started_here)
        return PublishReceipt(stored=stored, duplicates=len(events) - stored)

    def _start_append(
        self, origin: Origin, key: str, event: EventReceived, now: datetime
    ) -> asyncio.Future[int | AppendRejection]:
        """Append to a stream that must be new. That detects any repeat, so no answer is stored."""
        traceparent = traceparent_or_new(
            str(event.attributes.get("traceparent") or origin.traceparent)
        )
        change = StreamChange(key, 0, [event], StreamSchedule(closed=True))
        append = Append(origin, "", b"", traceparent, now, [change], woken=True)
        task = asyncio.ensure_future(self._platform.log.append(append))
        self._appends_in_flight[key] = task
        task.add_done_callback(lambda _: self._appends_in_flight.pop(key))
        return task


class InboundSubscription:
    """Stores the events on `relay.in.<workspace>`. Only a reply says that an event is stored."""

    def __init__(self, bus: Bus, intake: Intake) -> None:
        self._bus = bus
        self._intake = intake
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_MESSAGES)
        self._tasks = BackgroundTasks()

    async def listen(self) -> None:
        """Subscribe, in a queue group that all gateways share."""
        self._subscription = await self._bus.nats.subscribe(
            subjects.ALL_INBOUND, "relay", self._receive, pending_bytes_limit=MAX_PENDING_BYTES
        )

    async def drain(self) -> None:
        """Unsubscribe, and wait until the events that have arrived are answered."""
        await self._bus.leave(self._subscription)
        await self._tasks.finished()

    async def _receive(self, message: Msg) -> None:
        await self._slots.acquire()
        task = self._tasks.start(self._store_and_reply(message))
        task.add_done_callback(lambda _: self._slots.release())

    async def _store_and_reply(self, message: Msg) -> None:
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
        workspace = message.subject.rpartition(".")[2]
        if not re.fullmatch(SLUG_PATTERN, workspace):
            raise InvalidRequest("A workspace's name is up to 64 of a-z, 0-9, '_' and '-'.")
        headers = {name.lower(): value for name, value in (message.headers or {}).items()}
        events = parse_events(headers, message.data)
        traceparent = headers.get("traceparent")
        origin = Origin(id=new_id(), workspace=workspace, actor="nats", traceparent=traceparent)
        return await retry_on_outage(lambda: self._intake.store(origin, events), "storing an event")
