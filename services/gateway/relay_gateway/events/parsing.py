"""The parser that reads CloudEvents from an HTTP request or a NATS message.

A request holds one event in binary mode, one in structured mode, or a batch. One fault refuses all
of it. The `cloudevents` library maps headers to attributes. JSON is read here, because the library
has no batches, accepts bad Base64 and NaN, and makes up a missing `id`, by which Relay could not
recognize a repeat.
"""

import binascii
import re
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

from cloudevents.core.base import EventFactory
from cloudevents.core.bindings.http import CE_PREFIX, HTTPMessage, from_binary
from cloudevents.core.formats.json import JSONFormat
from pydantic import ValidationError

from relay_proto import jsontext
from relay_proto.errors import InvalidEvent, LimitExceeded, UnsupportedFormat
from relay_proto.events.cloudevents import (
    BATCH_MEDIA_TYPE,
    MAX_BATCH,
    STRUCTURED_MEDIA_TYPE,
    CloudEventAttributes,
    DataForm,
    EventReceived,
)
from relay_proto.faults import Fault, faults_of
from relay_proto.limits import limits

MAX_FAULTS = 20


class _UncheckedEvent(NamedTuple):
    """An event as the library has decoded it, before Relay checks its attributes."""

    attributes: dict[str, Any]
    data: bytes


class _RawData(JSONFormat):
    """Leaves an event's data as bytes. The library would take broken JSON for text."""

    def read_data(self, body: bytes, datacontenttype: str | None) -> bytes:
        return body


def parse_events(headers: Mapping[str, str], body: bytes) -> list[EventReceived]:
    """Return the events of a request in any mode. The headers' names must be in lower case."""
    content_type = headers.get("content-type", "")
    media_type = _parse_content_type(content_type).get_content_type()
    if media_type == BATCH_MEDIA_TYPE:
        return _parse_batch(parse_json(body))
    check_event_size(len(body))
    if media_type == STRUCTURED_MEDIA_TYPE:
        return [parse_structured(parse_json(body))]
    if media_type.startswith("application/cloudevents"):
        raise UnsupportedFormat(f"Events are read only as JSON. Send {STRUCTURED_MEDIA_TYPE}.")
    if any(name.startswith(CE_PREFIX) for name in headers):
        return [_parse_binary(headers, body)]
    if not content_type:
        return [parse_structured(parse_json(body))]
    raise InvalidEvent(
        f"That is no CloudEvent. Send one as {STRUCTURED_MEDIA_TYPE}, or put its attributes in "
        "the headers ce-specversion, ce-id, ce-source and ce-type."
    )


def check_event_size(size: int) -> None:
    """Refuse an event that is over the limit."""
    if size > limits().event_bytes:
        raise LimitExceeded(
            f"The event takes {size:,} bytes, over {limits().describe('event_bytes')}. "
            "Send a link to the data instead."
        )


def parse_json(body: bytes) -> Any:
    """Parse a body as strict JSON in UTF-8, or raise `InvalidEvent`."""
    try:
        value = jsontext.parse(body.decode("utf-8-sig"))
    except ValueError as error:
        raise InvalidEvent(f"The body is not JSON in UTF-8: {error}.") from None
    if not jsontext.is_unicode(value):
        raise InvalidEvent("The body has half of a surrogate pair. Send valid Unicode.")
    return value


def parse_structured(event: Any) -> EventReceived:
    """Read one event from its parsed JSON, which holds both its attributes and its data."""
    if isinstance(event, list):
        raise _invalid("", f"An event is a JSON object. Send a list of them as {BATCH_MEDIA_TYPE}.")
    if not isinstance(event, dict):
        raise _invalid("", "An event is a JSON object.")
    fields = {name: value for name, value in event.items() if value is not None}
    data = fields.pop("data", None)
    data_base64 = fields.pop("data_base64", None)
    attributes = _validate_attributes(fields)
    if data_base64 is not None:
        if data is not None:
            raise _invalid("data_base64", "Give 'data' or 'data_base64', and not both.")
        return EventReceived.of(attributes, "binary", _decode_base64(data_base64))
    if isinstance(data, str) and not _is_json(attributes.datacontenttype):
        return EventReceived.of(attributes, "text", data.encode())
    return EventReceived.of(attributes, "json", None if data is None else _compact_json(data))


def _parse_batch(batch: Any) -> list[EventReceived]:
    if not isinstance(batch, list):
        raise InvalidEvent(f"A batch is a JSON list. Send one event as {STRUCTURED_MEDIA_TYPE}.")
    if len(batch) > MAX_BATCH:
        raise LimitExceeded(f"The batch has {len(batch):,} events. Send up to {MAX_BATCH:,}.")
    events = []
    faults = []
    for index, item in enumerate(batch):
        try:
            event = parse_structured(item)
        except InvalidEvent as error:
            faults += [
                Fault(path=f"{index}.{fault.path}".rstrip("."), message=fault.message)
                for fault in error.faults
            ]
            continue
        if event.data and event.data.size:
            check_event_size(event.data.size)
        events.append(event)
    if faults:
        raise InvalidEvent("The batch has faults, so none of it is stored:", faults[:MAX_FAULTS])
    return events


def _parse_binary(headers: Mapping[str, str], body: bytes) -> EventReceived:
    """Read an event whose attributes are `ce-` headers, and whose data is the body."""
    event_headers = {
        name: _check_header(name, value)
        for name, value in headers.items()
        if name.startswith(CE_PREFIX)
    }
    if content_type := headers.get("content-type"):
        event_headers["content-type"] = content_type
    # The time bypasses the library, which would respell it, and fail on a leap second.
    time = event_headers.pop("ce-time", None)
    message = HTTPMessage(event_headers, body)
    event: Any = from_binary(message, _RawData(), cast(EventFactory, _UncheckedEvent))
    if time is not None:
        event.attributes["time"] = unquote(time)
    attributes = _validate_attributes(event.attributes)
    if not event.data:
        return EventReceived.of(attributes, "json", None)
    form, data = _classify_data(attributes.datacontenttype, event.data)
    return EventReceived.of(attributes, form, data)


def _check_header(name: str, value: str) -> str:
    """Strip a header's quotes, and refuse a bad percent-encoding. The library does neither."""
    if len(value) > 1 and value.startswith('"') and value.endswith('"'):
        value = re.sub(r"\\(.)", r"\1", value[1:-1])
    try:
        unquote(value, errors="strict")
    except UnicodeDecodeError:
        raise _invalid(name, "Percent-encode it from UTF-8.") from None
    return value


def _classify_data(content_type: str | None, body: bytes) -> tuple[DataForm, bytes]:
    """Tell whether a body is JSON, text or bytes, and return it in the form that is stored."""
    if not content_type:  # The CloudEvents SDKs send JSON with no type, unless they are told one.
        with suppress(InvalidEvent):
            return "json", _compact_json(parse_json(body))
    elif _is_json(content_type):
        return "json", _compact_json(parse_json(body))
    parsed_type = _parse_content_type(content_type or "")
    if parsed_type.get_content_maintype() == "text":
        with suppress(LookupError, ValueError):  # An unknown charset, or bytes that are not in it.
            return "text", body.decode(parsed_type.get_content_charset("utf-8")).encode()
    return "binary", body


def _validate_attributes(fields: Mapping[str, Any]) -> CloudEventAttributes:
    try:
        return CloudEventAttributes.model_validate(fields)
    except ValidationError as error:
        raise InvalidEvent("The event has faults:", faults_of(error)[:MAX_FAULTS]) from None


def _decode_base64(text: Any) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except (TypeError, ValueError):
        raise _invalid("data_base64", "This is not Base64.") from None


def _parse_content_type(content_type: str) -> Message:
    """Parse the header with the `email` package, which reads a blank one as `text/plain`."""
    parsed = Message()
    parsed["Content-Type"] = content_type
    return parsed


def _is_json(content_type: str | None) -> bool:
    media_type = (content_type or "application/json").partition(";")[0].strip().lower()
    return media_type.endswith(("/json", "+json"))


def _compact_json(value: Any) -> bytes:
    """Encode JSON on one line, as a server-sent event needs it."""
    return jsontext.dump(value).encode()


def _invalid(path: str, message: str) -> InvalidEvent:
    return InvalidEvent("The event has faults:", [Fault(path=path, message=message)])
