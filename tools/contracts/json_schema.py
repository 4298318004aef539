"""Builds `schema.json`: a JSON Schema whose `$defs` are all that is stored or sent on the bus."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

from pydantic.json_schema import JsonSchemaMode, models_json_schema

import relay_proto
from relay_proto.errors import Problem
from relay_proto.events.cloudevents import CloudEvent, EventReceived, StructuredEvent
from relay_proto.events.patterns import OWN_TYPE_PREFIX
from relay_proto.events.views import PublishReceipt
from relay_proto.json_schemas import Schema, finish_definitions, subclasses, subschemas
from relay_proto.model import Model
from relay_proto.planrelay.contract import Contract
from relay_proto.runs.commands import AttemptOffer
from relay_proto.runs.flow import FlowSpec
from relay_proto.streams import Command, ContentHolder, Event
from relay_proto.subjects import CommitHint, FrameHead

FILE = "schema.json"
INBOUND_EVENT = "InboundEvent"
_DOCUMENTS = (FlowSpec, Contract, Problem)
_CARRIED = (CloudEvent, StructuredEvent, PublishReceipt, FrameHead, AttemptOffer, CommitHint)
_MODE: JsonSchemaMode = "validation"


def document() -> Schema:
    """Build the whole schema."""
    events = all_events()
    commands = all_commands()
    answers = [command.answer_type() for command in commands]
    models: list[type[Model]] = [*events, *commands, *answers, *_DOCUMENTS, *_CARRIED]
    definitions = models_json_schema([(model, _MODE) for model in models])[1]["$defs"]
    finish_definitions(definitions)
    for definition in definitions.values():
        for part in subschemas(definition):
            part.pop("discriminator", None)  # It is OpenAPI's, and means another thing in AsyncAPI.
    envelopes = {event.type: _envelope(event) for event in events} | {INBOUND_EVENT: _inbound()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Relay",
        "description": "Any event, as it leaves Relay. `$defs` has each by its type, and every "
        "command, answer and document by its name.",
        "anyOf": [_definition(name) for name in envelopes],
        "$defs": envelopes | definitions,
    }


def _envelope(event: type[Event]) -> Schema:
    """Describe the CloudEvent that carries one of Relay's own events."""
    properties: dict[str, Any] = {
        "type": {"const": event.type},
        "relayschema": {"const": event.schema_version()},
        "data": _definition(event.__name__),
    }
    return {"allOf": [_definition(CloudEvent.__name__)], "properties": properties}


def _inbound() -> Schema:
    """Describe an event from outside, as it leaves Relay again."""
    added = {
        "traceparent": {"type": "string"},
        "relayposition": {"type": "string", "description": "The position in the log."},
        "relayactor": {"type": "string"},
    }
    return {
        "description": "An event from outside, as it came, with these attributes added.",
        "allOf": [_definition(StructuredEvent.__name__)],
        "properties": added
        | {
            "type": {"not": {"pattern": "^" + OWN_TYPE_PREFIX.replace(".", "[.]")}},
            "dataref": {"description": "In place of large data, the path of its blob."},
        },
        "required": [*added, "time"],
    }


def _definition(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def all_events() -> list[type[Event]]:
    """Return Relay's own events, by type.

    `EventReceived` is left out: an event from outside leaves as it came, and not as the log holds
    it.
    """
    models = (
        model for model in _all_models() if issubclass(model, Event) and model is not EventReceived
    )
    return sorted(
        (model for model in models if "type" in vars(model)), key=lambda model: model.type
    )


def all_commands() -> list[type[Command[Any]]]:
    """Return the commands that travel on the bus. The others never leave their service."""
    models = (model for model in _all_models() if issubclass(model, Command))
    return sorted(
        (model for model in models if "subject" in vars(model)), key=lambda model: model.subject
    )


@cache
def _all_models() -> set[type[ContentHolder]]:
    """Find every command and event by importing all of `relay_proto`, so that none is forgotten."""
    for module in pkgutil.walk_packages(relay_proto.__path__, "relay_proto."):
        import_module(module.name)
    return set(subclasses(ContentHolder))
