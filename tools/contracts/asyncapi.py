"""Builds `asyncapi.json`: every NATS subject, and the two ways in which events leave over HTTP."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from relay_proto import __version__, subjects
from relay_proto.errors import Problem
from relay_proto.events.cloudevents import (
    BATCH_MEDIA_TYPE,
    MAX_BATCH,
    STRUCTURED_MEDIA_TYPE,
    StructuredEvent,
)
from relay_proto.events.views import PublishReceipt
from relay_proto.json_schemas import Schema
from relay_proto.model import Model
from relay_proto.runs.commands import AttemptOffer
from relay_proto.streams import Stream
from tools.contracts import json_schema
from tools.contracts import json_schema as catalog

_DESCRIPTION = """\
Outside programs need only `events`, `inbound`, `sse` and `webhook`. On the other channels Relay's \
services talk among themselves. Each action is Relay's own.

A command or an answer is a frame: a line of JSON, the `FrameHead` of schema.json, and then the \
body, which is the payload given here."""
_SERVERS = {
    "nats": {"host": "{host}", "protocol": "nats", "description": "`relay status` has its URL."},
    "gateway": {"host": "{host}", "protocol": "http", "description": "`relay status` has its URL."},
    "receiver": {"host": "{host}", "protocol": "https", "description": "A webhook's target."},
}
_PARAMETERS = {
    "workspace": "The workspace's name.",
    "category": "The kind of stream, such as `run`, `agent` or `inbound`.",
    "id": "The stream's id, such as a run's.",
    "change": "`rested` if one of the streams has ended or paused, or else `grew`.",
    "pool": "A pool of spawners.",
    "node": "A spawner's id.",
}


@dataclass
class Channel:
    """One AsyncAPI channel with its operation. Its messages and answers are given by name."""

    address: str | None
    action: Literal["send", "receive"]
    description: str | None
    messages: dict[str, Schema]
    answers: dict[str, Schema] = field(default_factory=dict)
    server: str = "nats"


def document() -> Schema:
    """Build the whole AsyncAPI document."""
    channels = dict([*_event_channels(), *_hint_channels(), *_command_channels()])
    answers = {
        name: answer for channel in channels.values() for name, answer in channel.answers.items()
    }
    replies = Channel(None, "send", "The reply subject of a request.", answers)
    all_channels = channels | {"replies": replies}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Relay", "version": __version__, "description": _DESCRIPTION},
        "defaultContentType": "application/json",
        "servers": {
            name: server | {"variables": {"host": {}}} for name, server in _SERVERS.items()
        },
        "channels": {name: _channel_object(channel) for name, channel in all_channels.items()},
        "operations": {
            name: _operation_object(name, channel) for name, channel in channels.items()
        },
        "components": {
            "parameters": {name: {"description": text} for name, text in _PARAMETERS.items()},
            "messages": {
                name: message
                for channel in all_channels.values()
                for name, message in channel.messages.items()
            },
        },
    }


def _event_channels() -> Iterator[tuple[str, Channel]]:
    names = [*(event.type for event in catalog.all_events()), json_schema.INBOUND_EVENT]
    events = {
        name: {"contentType": STRUCTURED_MEDIA_TYPE, "payload": _schema_ref(name)} for name in names
    }
    any_event = {
        "Event": {"contentType": STRUCTURED_MEDIA_TYPE, "payload": {"$ref": json_schema.FILE}}
    }
    structured = _schema_ref(StructuredEvent.__name__)
    published: dict[str, Schema] = {
        "StructuredEvent": {"contentType": STRUCTURED_MEDIA_TYPE, "payload": structured},
        "EventBatch": {
            "contentType": BATCH_MEDIA_TYPE,
            "payload": {"type": "array", "items": structured, "maxItems": MAX_BATCH},
        },
        "BinaryEvent": {"summary": "The data alone, with the attributes in `ce-` headers."},
    }
    yield from {
        "events": Channel(
            subjects.events(Stream("{category}", "{id}", "{workspace}")),
            "send",
            "Every event of the log, in order and at least once, through JetStream.",
            events,
        ),
        "inbound": Channel(
            subjects.inbound("{workspace}"),
            "receive",
            "CloudEvents from outside. Only the reply to a request says that one is stored.",
            published,
            _messages(PublishReceipt, Problem),
        ),
        "sse": Channel(
            "/v1/events",
            "send",
            "Server-sent events. Each `id` is a position, from which `Last-Event-ID` resumes.",
            any_event,
            server="gateway",
        ),
        "webhook": Channel(
            None,
            "send",
            "A POST of each chosen event, signed as Standard Webhooks describes, with retries.",
            any_event,
            server="receiver",
        ),
    }.items()


def _hint_channels() -> Iterator[tuple[str, Channel]]:
    for name, subject, model in (
        ("work", subjects.work("{pool}"), AttemptOffer),
        ("committed", subjects.committed("{category}", "{change}"), subjects.CommitHint),
        ("digest", subjects.DIGEST, subjects.CommitHint),
    ):
        yield name, Channel(subject, "send", _docstring(model), _messages(model))


def _command_channels() -> Iterator[tuple[str, Channel]]:
    for command in catalog.all_commands():
        # At the end of a subject, what takes the node's place is a pool.
        subject = re.sub(r"\{node\}$", "{pool}", command.subject)
        framed = _framed_messages(command)
        answer = _framed_messages(command.answer_type())
        yield command.__name__, Channel(subject, "receive", _docstring(command), framed, answer)


def _channel_object(channel: Channel) -> Schema:
    described: Schema = {"address": channel.address}
    if channel.description:
        described["description"] = channel.description
    if names := re.findall(r"\{(\w+)\}", channel.address or ""):
        described["parameters"] = {
            name: _local_ref("components/parameters", name) for name in names
        }
    return described | {
        "servers": [_local_ref("servers", channel.server)],
        "messages": {name: _local_ref("components/messages", name) for name in channel.messages},
    }


def _operation_object(name: str, channel: Channel) -> Schema:
    described: Schema = {"action": channel.action, "channel": _local_ref("channels", name)}
    if channel.answers:
        answers = [_local_ref("channels/replies/messages", answer) for answer in channel.answers]
        described["reply"] = {"channel": _local_ref("channels", "replies"), "messages": answers}
    return described


def _messages(*models: type[Model]) -> dict[str, Schema]:
    return {model.__name__: {"payload": _schema_ref(model.__name__)} for model in models}


def _framed_messages(model: type[Model]) -> dict[str, Schema]:
    name = model.__name__
    return {name: {"contentType": "application/x-ndjson", "payload": _schema_ref(name)}}


def _docstring(model: type[Model]) -> str | None:
    return model.__doc__ and inspect.cleandoc(model.__doc__)


def _schema_ref(name: str) -> Schema:
    return {"$ref": f"{json_schema.FILE}#/$defs/{name}"}


def _local_ref(section: str, name: str) -> Schema:
    return {"$ref": f"#/{section}/{name}"}
