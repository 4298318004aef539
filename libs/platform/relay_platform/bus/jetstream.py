"""The two JetStream streams: the events that leave Relay, and the offers of attempts.

Postgres is the only truth, and these streams only carry. So whichever service finds one missing
creates it again.

The queue of offers is kept in memory, so that a kill cannot leave it torn. Runs that steps started
use `relay.work.<pool>+nested`, which a full spawner still reads.
"""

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

# JetStream's error codes. An error with no code means that nothing listens for its requests.
_NO_JETSTREAM = (None, 10039, 10076)
_TOO_FEW_SERVERS = (10005, 10023, 10074)
_TOO_LITTLE_STORAGE = 10047


async def ensure_stream(bus: Bus, stream: api.StreamConfig) -> api.StreamInfo:
    """Create the stream if it is missing, and return its description.

    An existing stream is left as it is, since another release or another setting may have made it.
    """
    jetstream = bus.nats.jetstream(timeout=2)
    try:
        return await jetstream.stream_info(str(stream.name))
    except NotFoundError:
        return await jetstream.add_stream(stream.evolve(num_replicas=bus.replicas))


async def require_stream(bus: Bus, stream: api.StreamConfig) -> None:
    """Make sure, at a service's start, that the stream exists with enough replicas.

    Wait out an outage or an election. Raise `InvalidSettings` if this NATS can never keep the
    stream.
    """

    async def require() -> None:
        try:
            await _raise_replicas(bus, await ensure_stream(bus, stream))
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


async def _raise_replicas(bus: Bus, info: api.StreamInfo) -> None:
    """Add replicas, but never remove any, so that one service's short URL weakens no stream."""
    if (info.config.num_replicas or 1) < bus.replicas:
        if not (info.cluster and info.cluster.name):  # A lone server would agree, and keep one.
            raise _too_few_servers(bus, "it is no cluster")
        replicated = info.config.evolve(num_replicas=bus.replicas)
        await bus.nats.jetstream(timeout=2).update_stream(replicated)


def _too_few_servers(bus: Bus, reason: str | None) -> InvalidSettings:
    return InvalidSettings(
        f"NATS cannot keep {bus.replicas} replicas of a stream: {reason}. "
        "Start more servers, or lower RELAY_NATS_REPLICAS."
    )


class WorkQueue:
    """A spawner's pull consumer for one queue of the work stream.

    nats-py's `fetch` holds its first message back until the batch is full or the time is up. This
    class hands each message to `receive` as it comes.
    """

    def __init__(self, bus: Bus, name: str, receive: Callable[[Msg], None]) -> None:
        self._bus = bus
        self._name = name
        self._receive = receive
        self._inbox: Subscription | None = None
        self._outstanding = 0
        self._pull_ended = asyncio.Event()
        self._exists = False
        self._reconnects_when_checked = -1

    async def pull(self, max_messages: int) -> None:
        """Ask for up to `max_messages`. Return when they have come, or the pull has expired."""
        if not self._exists or self._reconnects_when_checked != self._bus.nats.stats["reconnects"]:
            await self._ensure_consumer()
        assert self._inbox
        self._outstanding = max_messages
        self._pull_ended.clear()
        request = b'{"batch":%d,"expires":%d}' % (max_messages, PULL_SECONDS * 10**9)
        next_message = f"$JS.API.CONSUMER.MSG.NEXT.{WORK.name}.{self._name}"
        await self._bus.nats.publish(next_message, request, reply=self._inbox.subject)
        with suppress(TimeoutError):
            async with asyncio.timeout(PULL_SECONDS + 1):
                await self._pull_ended.wait()
                return
        self._exists = False

    async def leave(self) -> None:
        """Withdraw a pull that is still open. The server drops a pull that nobody listens for."""
        if self._inbox:
            await self._bus.leave(self._inbox)

    async def _ensure_consumer(self) -> None:
        reconnects = self._bus.nats.stats["reconnects"]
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
        self._exists = True
        self._reconnects_when_checked = reconnects

    async def _on_message(self, message: Msg) -> None:
        if status := (message.headers or {}).get(api.Header.STATUS):
            self._exists = status == api.StatusCode.REQUEST_TIMEOUT
            self._outstanding = 0
        else:
            self._outstanding -= 1
            self._receive(message)
        if self._outstanding <= 0:
            self._pull_ended.set()
