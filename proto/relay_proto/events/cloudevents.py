"""A recorded event as a structured CloudEvent, the form in which it leaves Relay."""

from datetime import datetime
from typing import Any

from pydantic_core import to_json

from relay_proto.events.inbound import EventReceived
from relay_proto.model import Model
from relay_proto.streams import Event, Recorded, Stream, decode_event


class CloudEvent(Model):
    specversion: str
    id: str
    """The position in the log. Attribute integers have 32 bits, so it is a string."""
    source: str
    type: str
    subject: str
    time: datetime
    traceparent: str
    relayversion: int
    """The event's number in its stream, from 1."""
    relayschema: int
    relayactor: str
    data: dict[str, Any]

    def event(self) -> Event:
        return decode_event(self.type, self.relayschema, to_json(self.data))


def encode_cloud_event(recorded: Recorded) -> bytes:
    """Large data from outside is left out, and `dataref` says where it is."""
    if recorded.is_inbound:
        return encode_inbound(recorded, EventReceived.model_validate_json(recorded.data))
    stream = Stream.of(recorded.stream)
    attributes = {
        "specversion": "1.0",
        "id": str(recorded.position),
        "source": f"/relay/{stream.workspace}/{stream.category}",
        "type": recorded.type,
        "subject": stream.id,
        "time": recorded.time,
        "traceparent": recorded.traceparent,
        "relayversion": recorded.version,
        "relayschema": recorded.schema_version,
        "relayactor": recorded.actor,
    }
    # The stored data is JSON already, and goes out byte for byte.
    return b'%b,"data":%b}' % (to_json(attributes)[:-1], recorded.data)


def encode_inbound(recorded: Recorded, received: EventReceived) -> bytes:
    """As it came, so that its `source` and `id` still tell a repeat downstream."""
    attributes = {
        "time": recorded.time,
        **received.attributes,
        "traceparent": recorded.traceparent,
        "relayposition": str(recorded.position),
        "relayactor": recorded.actor,
    }
    if received.data and not received.data.loaded:
        attributes.pop("dataref", None)
    return b"%b%b}" % (to_json(attributes)[:-1], received.member())
