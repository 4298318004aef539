"""The log of a workspace, as CloudEvents."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from relay_gateway.calls import Call
from relay_platform.log.event_log import EventFilter, EventPage
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.tasks import wait_for_signal
from relay_proto.events.cloudevents import encode_cloud_event

GATHER_SECONDS, POLL_SECONDS = 0.02, 2


async def newest(call: Call, choice: EventFilter, before: int | None, limit: int) -> EventPage:
    """For the next page, pass its `end` as `before`. At 1, there is none."""
    log = call.platform.log
    return await log.read_backwards(choice, before or await log.head() + 1, limit)


async def frames(call: Call, choice: EventFilter, after: int, follow: bool) -> AsyncIterator[bytes]:
    """A page is read only when the last has gone out, so a slow reader holds no more than one.

    An outage ends the stream with no `end`, and the reader comes back with its last id.
    """
    log = call.platform.log
    with suppress(*OUTAGE_ERRORS), call.gateway.watch.signal(call.workspace) as grown:
        while True:
            head = await log.head()
            while after < head:
                events, after = await log.read_workspace(choice, after, head)
                if events:
                    yield b"".join(
                        b"id: %d\ndata: %b\n\n" % (event.position, encode_cloud_event(event))
                        for event in events
                    )
            if not follow:
                yield b"event: end\ndata: {}\n\n"
                return
            await asyncio.sleep(GATHER_SECONDS)
            await wait_for_signal(grown, POLL_SECONDS)
