"""Publishes every event of the log to JetStream, as a CloudEvent on `relay.evt.>`.

Programs outside Relay can subscribe there. Events go out in order and at least once, and each has a
fixed message id, by which JetStream drops a repeat.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import nats.errors

from relay_platform.bus.client import Bus
from relay_platform.bus.jetstream import EVENTS, ensure_stream
from relay_platform.log.subscribers import Reactor
from relay_proto import subjects
from relay_proto.errors import Unavailable
from relay_proto.events.cloudevents import encode_cloud_event
from relay_proto.streams import RecordedEvent, Stream


class Publisher(Reactor):
    """The subscriber that publishes the log."""

    name = "publisher"

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._ensured_at_reconnect: int | None = None
        """The count of reconnects when the JetStream stream was last known to exist."""

    async def react(self, events: Sequence[RecordedEvent]) -> None:
        """Publish a batch. Raise unless JetStream has all of it, so that it is sent again."""
        client = self._bus.nats
        reconnects = client.stats["reconnects"]
        if not client.is_connected:
            raise Unavailable("NATS is not reachable.")
        if self._ensured_at_reconnect != reconnects:
            await ensure_stream(self._bus, EVENTS)
            self._ensured_at_reconnect = reconnects
        # One connection keeps order, so the last event's acknowledgement stands for them all. Not
        # so with replicas: what comes while a stream has no leader is dropped without a word.
        unacknowledged = events[:-1] if self._bus.replicas == 1 else ()
        acknowledged = events[len(unacknowledged) :]
        for event in unacknowledged:
            await client.publish(**self._message(event))
        jetstream = client.jetstream(timeout=2)
        try:
            await asyncio.gather(
                *(jetstream.publish(**self._message(event)) for event in acknowledged)
            )
        except nats.errors.Error:
            # While anyone listens on the subject, a missing stream shows only as a timeout.
            self._ensured_at_reconnect = None
            raise
        if client.stats["reconnects"] != reconnects:
            raise Unavailable("NATS was lost in the middle of a batch.")

    def _message(self, event: RecordedEvent) -> dict[str, Any]:
        subject = subjects.events(Stream.of(event.stream))
        headers = {
            "Nats-Msg-Id": self.effect_id(event, subject),
            "Content-Type": "application/cloudevents+json",
        }
        return {"subject": subject, "payload": encode_cloud_event(event), "headers": headers}
