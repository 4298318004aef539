"""Events that are published to `relay.in.<workspace>`. Only a reply says that one is stored."""

import asyncio
import re
from contextlib import suppress

from nats.aio.msg import Msg

from relay_gateway.events.intake import Intake
from relay_gateway.events.parsing import events_in
from relay_platform.bus.client import Bus, as_refusal
from relay_platform.logging import log
from relay_platform.outages import OUTAGES, persist
from relay_platform.tasks import Tasks
from relay_proto import subjects
from relay_proto.errors import InvalidRequest
from relay_proto.limits import MIB
from relay_proto.model import SLUG_PATTERN, Model
from relay_proto.streams import Origin, new_id

AT_ONCE, BUFFER_BYTES = 256, 32 * MIB
"""Past both, NATS's client drops what comes, and its sender gets no reply."""


class InboundSubject:
    def __init__(self, bus: Bus, intake: Intake) -> None:
        self._bus, self._intake = bus, intake
        self._room, self._tasks = asyncio.Semaphore(AT_ONCE), Tasks()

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
            answer = as_refusal(error).problem()
            log.warning("refused an event", subject=message.subject, why=str(error))
        # The sender chooses the reply's subject, and must not reach Relay's own through it.
        if message.reply.startswith(subjects.INBOXES):
            with suppress(*OUTAGES):
                await self._bus.nats.publish(message.reply, answer.encode())

    async def _store(self, message: Msg) -> Model:
        if not re.fullmatch(SLUG_PATTERN, workspace := message.subject.rpartition(".")[2]):
            raise InvalidRequest("A workspace's name is up to 64 of a-z, 0-9, '_' and '-'.")
        headers = {name.lower(): value for name, value in (message.headers or {}).items()}
        events = events_in(headers, message.data)
        traceparent = headers.get("traceparent")
        origin = Origin(id=new_id(), workspace=workspace, actor="nats", traceparent=traceparent)
        return await persist(lambda: self._intake.store(origin, events), "storing an event")
