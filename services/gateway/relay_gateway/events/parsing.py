"""A request, over HTTP or NATS, as CloudEvents. One fault refuses all of it."""

import binascii
import re
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from typing import Any
from urllib.parse import unquote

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
_PREFIX = "ce-"


def parse_events(headers: Mapping[str, str], body: bytes) -> list[EventReceived]:
    """The names of the `headers` are in lower case."""
    content_type = headers.get("content-type", "")
    media = _media(content_type).get_content_type()
    if media == BATCH_MEDIA_TYPE:
        return _batch(json_of(body))
    check_size(len(body))
    if media.startswith("application/cloudevents") and media != STRUCTURED_MEDIA_TYPE:
        raise UnsupportedFormat(f"Events are read only as JSON. Send {STRUCTURED_MEDIA_TYPE}.")
    if media != STRUCTURED_MEDIA_TYPE and any(name.startswith(_PREFIX) for name in headers):
        return [_binary(headers, body)]
    if media == STRUCTURED_MEDIA_TYPE or not content_type:
        return [structured(json_of(body))]
    raise InvalidEvent(
        f"That is no CloudEvent. Send one as {STRUCTURED_MEDIA_TYPE}, or put its attributes in the headers "
        "ce-specversion, ce-id, ce-source and ce-type."
    )


def check_size(size: int) -> None:
    if size > limits().event_bytes:
        raise LimitExceeded(
            f"The event takes {size:,} bytes, over {limits().describe('event_bytes')}. "
            "Send a link to the data instead."
        )


def json_of(body: bytes) -> Any:
    try:
        value = jsontext.parse(body.decode("utf-8-sig"))
    except ValueError as error:
        raise InvalidEvent(f"The body is not JSON in UTF-8: {error}.") from None
    if not jsontext.is_unicode(value):
        raise InvalidEvent("The body has half of a surrogate pair. Send valid Unicode.")
    return value


def structured(event: Any) -> EventReceived:
    if not isinstance(event, dict):
        advice = f" Send a list of them as {BATCH_MEDIA_TYPE}." * isinstance(event, list)
        raise _refusal("", f"An event is a JSON object.{advice}")
    fields = {name: value for name, value in event.items() if value is not None}
    data, encoded = fields.pop("data", None), fields.pop("data_base64", None)
    attributes = _attributes(fields)
    if encoded is None:
        if isinstance(data, str) and not _is_json(attributes.datacontenttype):
            return EventReceived.of(attributes, "text", data.encode())
        return EventReceived.of(attributes, "json", None if data is None else _one_line(data))
    if data is not None:
        raise _refusal("data_base64", "Give 'data' or 'data_base64', and not both.")
    try:
        decoded = binascii.a2b_base64(encoded, strict_mode=True)
    except (TypeError, ValueError):
        raise _refusal("data_base64", "This is not Base64.") from None
    return EventReceived.of(attributes, "binary", decoded)


def _batch(events: Any) -> list[EventReceived]:
    if not isinstance(events, list):
        raise InvalidEvent(f"A batch is a JSON list. Send one event as {STRUCTURED_MEDIA_TYPE}.")
    if len(events) > MAX_BATCH:
        raise LimitExceeded(f"The batch has {len(events):,} events. Send up to {MAX_BATCH:,}.")
    received, faults = [], []
    for number, event in enumerate(events):
        try:
            received.append(one := structured(event))
            check_size((one.data and one.data.size) or 0)
        except InvalidEvent as error:
            faults += [
                Fault(path=f"{number}.{fault.path}".rstrip("."), message=fault.message)
                for fault in error.faults
            ]
    if faults:
        raise InvalidEvent("The batch has faults, so none of it is stored:", faults[:MAX_FAULTS])
    return received


def _binary(headers: Mapping[str, str], body: bytes) -> EventReceived:
    fields = {
        name.removeprefix(_PREFIX): _header_value(name, value)
        for name, value in headers.items()
        if name.startswith(_PREFIX)
    }
    if content_type := headers.get("content-type"):
        fields["datacontenttype"] = content_type
    attributes = _attributes(fields)
    if not body:
        return EventReceived.of(attributes, "json", None)
    return EventReceived.of(attributes, *_data(attributes.datacontenttype, body))


def _data(content_type: str | None, body: bytes) -> tuple[DataForm, bytes]:
    if content_type and _is_json(content_type):
        return "json", _one_line(json_of(body))
    if not content_type:  # The CloudEvents SDKs send JSON so, unless they are told its type.
        with suppress(InvalidEvent):
            return "json", _one_line(json_of(body))
    with suppress(LookupError, ValueError):
        if (media := _media(content_type or "")).get_content_maintype() == "text":
            return "text", body.decode(media.get_content_charset("utf-8")).encode()
    return "binary", body


def _header_value(name: str, value: str) -> str:
    quoted = len(value) > 1 and value[0] == value[-1] == '"'
    try:
        return unquote(re.sub(r"\\(.)", r"\1", value[1:-1]) if quoted else value, errors="strict")
    except UnicodeDecodeError:
        raise _refusal(name, "Percent-encode it from UTF-8.") from None


def _attributes(fields: Mapping[str, Any]) -> CloudEventAttributes:
    try:
        return CloudEventAttributes.model_validate(fields)
    except ValidationError as error:
        raise InvalidEvent("The event has faults:", faults_of(error)[:MAX_FAULTS]) from None


def _media(content_type: str) -> Message:
    parsed = Message()
    parsed["Content-Type"] = content_type
    return parsed


def _is_json(content_type: str | None) -> bool:
    media = (content_type or "application/json").partition(";")[0].strip().lower()
    return media.endswith(("/json", "+json"))


def _one_line(value: Any) -> bytes:
    return jsontext.dump(value).encode()


def _refusal(path: str, message: str) -> InvalidEvent:
    return InvalidEvent("The event has faults:", [Fault(path=path, message=message)])
