"""The two JetStream streams. They only carry, so whoever finds one missing makes it again."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from relay_platform.bus.client import Bus
from relay_platform.outages import retry_on_outage
from relay_proto import subjects
from relay_proto.errors import InvalidSettings
from relay_proto.limits import MIB

EVENTS = api.StreamConfig(
    name=subjects.EVENTS_STREAM,
    subjects=[subjects.ALL_EVENTS],
    max_age=24 * 3600,
    max_bytes=256 * MIB,
    duplicate_window=30,
)
OFFERED_AGAIN_SECONDS = 30
"""A run that waits for a claim repeats its offer, and the stream drops the repeats for so long."""
WORK = api.StreamConfig(
    name="RELAY_WORK",
    subjects=[subjects.ALL_WORK],
    retention=api.RetentionPolicy.WORK_QUEUE,
    # On disk, a killed server can keep a consumer that is ahead of its stream, and then skips new
    # offers. In memory they go together, and each run's wake-up makes its offers again.
    storage=api.StorageType.MEMORY,
    max_age=600,
    duplicate_window=OFFERED_AGAIN_SECONDS,
)
ACK_WAIT_SECONDS = 3
PULL_SECONDS = 2

# JetStream's error codes. With none, nothing listens for its requests.
_NO_JETSTREAM = (None, 10039, 10076)
_TOO_FEW_SERVERS = (10005, 10023, 10074)
_TOO_LITTLE_STORAGE = 10047


async def ensure_stream(bus: Bus, stream: api.StreamConfig) -> api.StreamInfo:
    """One that exists is taken as it is: another release, or another setting, may have made it."""
    jetstream = bus.nats.jetstream(timeout=2)
    try:
        return await jetstream.stream_info(str(stream.name))
    except NotFoundError:
        return await jetstream.add_stream(stream.evolve(num_replicas=bus.replicas))


async def require_stream(bus: Bus, stream: api.StreamConfig) -> None:
    """At a service's start. It waits out an election, but not a NATS that can never do."""

    async def require() -> None:
        try:
            await _replicate(bus, await ensure_stream(bus, stream))
        except APIError as error:
            if error.err_code in _NO_JETSTREAM:
                raise InvalidSettings(
                    "The server in RELAY_NATS_URL has no JetStream. Start it with --jetstream."
                ) from None
            if error.err_code in _TOO_FEW_SERVERS:
                raise _too_few_servers(bus, error.description) from None
            if error.err_code == _TOO_LITTLE_STORAGE:
                raise InvalidSettings(
                    f"The server in RELAY_NATS_URL is short of disk space: {stream.name} needs "
                    f"{(stream.max_bytes or 0) // MIB} MiB. Free some and restart that server, "
                    "or raise its max_file_store."
                ) from None
            raise

    await retry_on_outage(require, f"making {stream.name}")


async def _replicate(bus: Bus, found: api.StreamInfo) -> None:
    """Only upwards, so that one service with a short URL weakens no stream."""
    if (found.config.num_replicas or 1) < bus.replicas:
        if not (found.cluster and found.cluster.name):  # A lone server would agree, and keep one.
            raise _too_few_servers(bus, "it is no cluster")
        replicated = found.config.evolve(num_replicas=bus.replicas)
        await bus.nats.jetstream(timeout=2).update_stream(replicated)


def _too_few_servers(bus: Bus, why: str | None) -> InvalidSettings:
    return InvalidSettings(
        f"NATS cannot keep {bus.replicas} replicas of a stream: {why}. "
        "Start more servers, or lower RELAY_NATS_REPLICAS."
    )


class WorkQueue:
    """One of a pool's queues in the work stream.

    nats-py's `fetch` holds its first message back until the batch is full or the time is up. This
    hands each one over as it comes.
    """

    def __init__(self, bus: Bus, name: str, receive: Callable[[Msg], None]) -> None:
        self._bus, self._name, self._receive = bus, name, receive
        self._inbox: Subscription | None = None
        self._expected = 0
        self._pull_ended = asyncio.Event()
        self._exists = False
        self._checked_on = -1

    async def pull(self, most: int) -> None:
        """Take up to `most` messages. Returns when they have come, or after a quiet while."""
        if not self._exists or self._checked_on != self._bus.nats.stats["reconnects"]:
            await self._ensure()
        assert self._inbox
        self._expected = most
        self._pull_ended.clear()
        request = b'{"batch":%d,"expires":%d}' % (most, PULL_SECONDS * 10**9)
        next_message = f"$JS.API.CONSUMER.MSG.NEXT.{WORK.name}.{self._name}"
        await self._bus.nats.publish(next_message, request, reply=self._inbox.subject)
        with suppress(TimeoutError):
            async with asyncio.timeout(PULL_SECONDS + 1):
                await self._pull_ended.wait()
                return
        self._exists = False

    async def leave(self) -> None:
        """Withdraws a pull that is still open: the server drops one that nobody listens for."""
        if self._inbox:
            await self._bus.leave(self._inbox)

    async def _ensure(self) -> None:
        connection = self._bus.nats.stats["reconnects"]
        await ensure_stream(self._bus, WORK)
        consumer = api.ConsumerConfig(
            durable_name=self._name,
            filter_subject=subjects.work(self._name),
            ack_wait=ACK_WAIT_SECONDS,
            max_ack_pending=1_000_000,  # Postponed offers count, and must not hold up others.
        )
        await self._bus.nats.jetstream(timeout=2).add_consumer(str(WORK.name), consumer)
        if not self._inbox:
            inbox = self._bus.nats.new_inbox()
            self._inbox = await self._bus.nats.subscribe(inbox, cb=self._on_message)
        self._exists, self._checked_on = True, connection

    async def _on_message(self, message: Msg) -> None:
        if status := (message.headers or {}).get(api.Header.STATUS):
            self._exists = status == api.StatusCode.REQUEST_TIMEOUT
            self._expected = 0
        else:
            self._expected -= 1
            self._receive(message)
        if self._expected <= 0:
            self._pull_ended.set()
