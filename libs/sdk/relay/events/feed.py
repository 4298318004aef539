"""Follows the events of a workspace's agents and messages, over server-sent events.

An open `AgentRelay` has one feed, from which its listeners are called.
"""

import asyncio
from collections.abc import Awaitable, Callable

import httpx2

from relay.connection import LOGGER, OUTAGES, Connection
from relay_proto import http
from relay_proto.agents.values import AGENT
from relay_proto.errors import RelayError, Unavailable
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.messages.values import MAILBOX, MESSAGE

SILENCE_SECONDS = 30
"""A longer silence is an outage, since the gateway sends a comment more often than this."""
RETRY_SECONDS = 0.5


class EventFeed:
    """Passes each event to `on_event`, once and in order, across any outage.

    If `on_event` itself meets an outage, it is given the same event again.
    """

    def __init__(
        self, connection: Connection, on_event: Callable[[CloudEvent], Awaitable[None]]
    ) -> None:
        self._connection = connection
        self._on_event = on_event
        self._position: str | None = None
        self._opened = asyncio.Event()

    async def start(self) -> "asyncio.Task[None]":
        """Start following, and return the task that does so.

        This returns once the feed's position in the log is fixed, so no later event can be missed.
        """
        task = asyncio.create_task(self._follow())
        opened = asyncio.create_task(self._opened.wait())
        try:
            await asyncio.wait([task, opened], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            task.cancel()
            raise
        finally:
            opened.cancel()
        if task.done():
            task.result()
        return task

    async def _follow(self) -> None:
        await self._connection.retry_on_outage(self._read_until_opened, following=False)
        while True:
            try:
                await self._connection.retry_on_outage(self._read, following=True)
            except RelayError as error:
                if error.status < 500:
                    LOGGER.error("Listeners get no more events: %s", error)
                    return
                # The stack may come back, as it does after `relay down` and `relay up`.
                await asyncio.sleep(RETRY_SECONDS)

    async def _read_until_opened(self) -> None:
        """Read the feed, and raise an outage only if the feed has never been open."""
        try:
            await self._read()
        except OUTAGES:
            if not self._opened.is_set():
                raise

    async def _read(self) -> None:
        async with self._connection.stream(
            "GET",
            "/v1/events",
            params={"category": [AGENT, MESSAGE, MAILBOX]},
            headers={"Last-Event-ID": self._position} if self._position else None,
            held=SILENCE_SECONDS,
        ) as response:
            self._position = self._position or response.headers[http.POSITION]
            self._opened.set()
            async for frame in httpx2.EventSource(response):
                if frame.data:
                    event = CloudEvent.model_validate_json(frame.data)
                    await self._deliver(event)
                    self._position = event.id
        raise Unavailable("The stream of events was cut off.")

    async def _deliver(self, event: CloudEvent) -> None:
        try:
            await self._on_event(event)
        except OUTAGES:
            raise
        except (RelayError, ValueError) as error:
            LOGGER.warning("Listeners miss event %s, a %s: %s", event.id, event.type, error)
