"""One JSON Schema, whose `$defs` are all that is stored or sent on the bus."""

from typing import Any

from pydantic.json_schema import JsonSchemaMode, models_json_schema

from relay_proto.errors import Problem
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.events.inbound import Receipt, StructuredEvent
from relay_proto.events.patterns import OWN_TYPES
from relay_proto.json_schemas import Schema, finish_definitions, parts
from relay_proto.model import Model
from relay_proto.planrelay.contract import Contract
from relay_proto.runs.commands import Offer
from relay_proto.runs.flow import FlowSpec
from relay_proto.streams import Event, FrameHead
from relay_proto.subjects import Committed
from tools.contracts import catalog

FILE = "schema.json"
INBOUND_EVENT = "InboundEvent"
_DOCUMENTS = (FlowSpec, Contract, Problem)
_CARRIED = (CloudEvent, StructuredEvent, Receipt, FrameHead, Offer, Committed)
_MODE: JsonSchemaMode = "validation"


def document() -> Schema:
    events, commands = catalog.events(), catalog.commands()
    answers = [command.answer_type() for command in commands]
    models: list[type[Model]] = [*events, *commands, *answers, *_DOCUMENTS, *_CARRIED]
    definitions = models_json_schema([(model, _MODE) for model in models])[1]["$defs"]
    finish_definitions(definitions)
    for definition in definitions.values():
        for part in parts(definition):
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
    own: dict[str, Any] = {
        "type": {"const": event.type},
        "relayschema": {"const": event.schema_version()},
        "data": _definition(event.__name__),
    }
    return {"allOf": [_definition(CloudEvent.__name__)], "properties": own}


def _inbound() -> Schema:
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
            "type": {"not": {"pattern": "^" + OWN_TYPES.replace(".", "[.]")}},
            "dataref": {"description": "In place of large data, the path of its blob."},
        },
        "required": [*added, "time"],
    }


def _definition(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}
