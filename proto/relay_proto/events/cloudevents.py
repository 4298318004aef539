"""CloudEvents: the form in which events come in from outside, and in which all events leave.

Each event from outside is stored in a stream of its own, whose id is a hash of the event's `source`
and `id`. A repeat finds that stream taken, so the event is stored only once.
"""

import re
from base64 import b64encode
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, StrictStr, model_validator
from pydantic_core import to_json

from relay_proto.content import Content
from relay_proto.events.patterns import OWN_TYPE_PREFIX
from relay_proto.fields import must_match
from relay_proto.limits import KIB
from relay_proto.model import Model
from relay_proto.streams import INBOUND, Event, RecordedEvent, Stream, decode_event

STRUCTURED_MEDIA_TYPE = "application/cloudevents+json"
BATCH_MEDIA_TYPE = "application/cloudevents-batch+json"
MAX_BATCH = 1000
MAX_ATTRIBUTES_BYTES = 16 * KIB
INLINE_DATA_BYTES = 64 * KIB
"""Larger data is a blob, and leaves as a `dataref` where the whole event might not fit."""

DataForm = Literal["json", "text", "binary"]

_OWN_SOURCES = ("/relay/", "/hooks/", "/triggers/")
"""With such a source, a publisher could pass for a hook, or use up the id of its next event."""
_LINE = r"[^\0-\x1f\x7f-\x9f\ud800-\udfff]"
_EXTENSION = re.compile(r"[a-z0-9]{1,64}")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_Line = Annotated[StrictStr, must_match(f"{_LINE}+", "must be one line of text, and not empty.")]


def _refuse_own_type(event_type: str) -> str:
    if event_type.startswith(OWN_TYPE_PREFIX):
        raise ValueError(
            f"Types that start with {OWN_TYPE_PREFIX!r} are Relay's own. Choose another."
        )
    return event_type


def _refuse_own_source(source: str) -> str:
    if source.startswith(_OWN_SOURCES):
        raise ValueError(f"Sources under {', '.join(_OWN_SOURCES)} are Relay's. Choose another.")
    return source


def _check_timestamp(text: str) -> str:
    if not _TIMESTAMP.fullmatch(text.upper()):
        raise ValueError("Give an RFC 3339 time with its zone, such as 2030-01-31T12:00:00Z.")
    datetime.fromisoformat(text.upper().replace(":59:60", ":59:59"))  # A leap second.
    return text


class CloudEventAttributes(Model):
    """The attributes of a CloudEvent 1.0. Any other field is an extension."""

    model_config = ConfigDict(extra="allow")

    specversion: Literal["1.0"]
    id: _Line
    source: Annotated[_Line, AfterValidator(_refuse_own_source)]
    type: Annotated[_Line, Field(max_length=256), AfterValidator(_refuse_own_type)]
    subject: _Line | None = None
    time: Annotated[_Line, AfterValidator(_check_timestamp)] | None = None
    datacontenttype: _Line | None = None
    dataschema: _Line | None = None

    @model_validator(mode="after")
    def _check_extensions(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if not _EXTENSION.fullmatch(name) or name == "data":
                raise ValueError(f"{name[:80]!r} cannot name an attribute. Use a-z and 0-9.")
            is_text = isinstance(value, str) and re.fullmatch(f"{_LINE}*", value)
            is_int32 = isinstance(value, int) and -(2**31) <= value < 2**31
            if not (is_text or is_int32):
                raise ValueError(
                    f"The attribute {name!r} must be one line of text, true, false or a 32-bit "
                    "integer. Put anything else in 'data'."
                )
        if len(self.encode()) > MAX_ATTRIBUTES_BYTES:
            raise ValueError("Its attributes take over 16 KiB. Put what is large in 'data'.")
        return self


class StructuredEvent(CloudEventAttributes):
    """A CloudEvent in structured mode, with its attributes and its data in one JSON object."""

    data: Any = None
    data_base64: str | None = None


class EventReceived(Event):
    """A CloudEvent from outside. The log stores it under the type that its sender gave it."""

    type = "relay.inbound.received"
    attributes: dict[str, str | bool | int]
    form: DataForm = "json"
    data: Content | None = None
    """If inline, the JSON value of the event's data member. If a blob, the data's own bytes."""

    @classmethod
    def of(cls, attributes: CloudEventAttributes, form: DataForm, data: bytes | None) -> Self:
        """Build the event to store. JSON data must be on one line."""
        content = None
        if data is not None:
            member = _as_json_value(form, data) if len(data) <= INLINE_DATA_BYTES else data
            fits = len(member) <= INLINE_DATA_BYTES
            content = Content(text=member.decode()) if fits else Content.blob_of(data)
        return cls(attributes=attributes.model_dump(exclude_none=True), form=form, data=content)

    @property
    def stored_type(self) -> str:
        """The type that the sender gave the event."""
        return str(self.attributes["type"])

    def contents(self) -> Sequence[Content | None]:
        return (self.data,)

    def stream(self, workspace: str) -> Stream:
        """Return the event's own stream, which a repeat of it would also get."""
        identity = to_json([self.attributes["source"], self.attributes["id"]])
        return Stream(INBOUND, sha256(identity).hexdigest()[:32], workspace)

    def data_member(self) -> bytes:
        """Return the member that holds the data in a structured event, with a leading comma."""
        if not self.data:
            return b""
        if not self.data.loaded:
            return b',"dataref":"/v1/blobs/%b"' % str(self.data.blob).encode()
        json = _as_json_value(self.form, self.data.data) if self.data.blob else self.data.data
        name = b"data_base64" if self.form == "binary" else b"data"
        return b',"%b":%b' % (name, json)


def _as_json_value(form: DataForm, data: bytes) -> bytes:
    if form == "json":
        return data
    return to_json(data.decode() if form == "text" else b64encode(data).decode())


class CloudEvent(Model):
    """One of Relay's own events, as it leaves Relay."""

    specversion: str
    """The version of CloudEvents, which is `1.0`."""
    id: str
    """The event's position in the log. Attribute integers have 32 bits, so it is a string."""
    source: str
    """`/relay/<workspace>/<category>`, where the category is such as `run` or `agent`."""
    type: str
    """What happened, such as `relay.run.ended`."""
    subject: str
    """The id of the run, the agent or the other thing that it happened to."""
    time: datetime
    """When the event was stored."""
    traceparent: str
    """The W3C trace context of the command that caused it."""
    relayversion: int
    """The event's number in its stream, from 1."""
    relayschema: int
    """The version of the shape of `data`."""
    relayactor: str
    """Who sent the command that caused it."""
    data: dict[str, Any]
    """The event's fields, as `proto/schema.json` describes them for its type."""

    def event(self) -> Event:
        """Parse `data` into the model for the event's type."""
        return decode_event(self.type, self.relayschema, to_json(self.data))


def encode_cloud_event(recorded: RecordedEvent) -> bytes:
    """Encode a recorded event as a structured CloudEvent.

    Large data from outside is left out, and `dataref` says where it is.
    """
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


def encode_inbound(recorded: RecordedEvent, received: EventReceived) -> bytes:
    """Encode an event from outside as it came, so that `source` and `id` still tell a repeat."""
    attributes = {
        "time": recorded.time,
        **received.attributes,
        "traceparent": recorded.traceparent,
        "relayposition": str(recorded.position),
        "relayactor": recorded.actor,
    }
    if received.data and not received.data.loaded:
        attributes.pop("dataref", None)
    return b"%b%b}" % (to_json(attributes)[:-1], received.data_member())
