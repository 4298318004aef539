"""Turns an event into what a trigger sends: a run's input, or a message's text.

This module also has the checks that catch a trigger which could never fire, when it is added.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from relay_flows.schemas.json_schema import path_problem
from relay_flows.templates import render_template, syntax_problem
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest
from relay_proto.events.patterns import OWN_TYPE_PREFIX, is_awaitable, type_matches, value_at
from relay_proto.events.values import TriggerSpec
from relay_proto.faults import Fault, did_you_mean
from relay_proto.fields import JsonSchema
from relay_proto.limits import limits
from relay_proto.streams import event_types


def listens_to(spec: TriggerSpec, event_type: str) -> bool:
    """Return whether the trigger's `on` pattern covers an event type.

    A pattern covers Relay's own events only if it starts with their prefix.
    """
    if not spec.on or event_type.startswith(OWN_TYPE_PREFIX) != spec.on.startswith(OWN_TYPE_PREFIX):
        return False
    return type_matches(spec.on, event_type)


def build_payload(spec: TriggerSpec, event: Mapping[str, Any]) -> bytes:
    """Return the run's input or the message's text for an event, or raise `InvalidRequest`."""
    return _run_input(spec, event) if spec.text is None else _message_text(spec.text, event)


def _run_input(spec: TriggerSpec, event: Mapping[str, Any]) -> bytes:
    fields: dict[str, Any] = dict(spec.values)
    for field, path in spec.input.items():
        try:
            fields[field] = value_at(event, path)
        except LookupError:
            raise InvalidRequest(f"The event has no {path}, for the input {field!r}.") from None
    return jsontext.dump(fields).encode()


def _message_text(template: str, event: Mapping[str, Any]) -> bytes:
    try:
        text = jsontext.clean(render_template(template, event)).encode()
    except ValueError as error:
        advice = "A field of the event's data is {{data.FIELD}}."
        raise InvalidRequest(f"The text cannot be rendered. {error}. {advice}") from None
    if not text.strip():
        raise InvalidRequest("The text came out empty.")
    if len(text) > limits().message_bytes:
        raise InvalidRequest(f"The text came out over {limits().describe('message_bytes')}.")
    return text


def type_faults(pattern: str) -> list[Fault]:
    """Return a fault for a misspelt type of Relay's own, which would silently never fire."""
    if not pattern.startswith(OWN_TYPE_PREFIX):
        return []
    known = sorted(kind for kind in event_types() if is_awaitable(kind))
    if any(type_matches(pattern, kind) for kind in known):
        return []
    return [Fault(path="on", message=f"Relay has no such event.{did_you_mean(pattern, known)}")]


def text_faults(template: str) -> list[Fault]:
    """Return a fault if the template of a trigger's message is invalid."""
    problem = syntax_problem(template)
    return [Fault(path="text", message=problem)] if problem else []


def input_faults(spec: TriggerSpec, schema: JsonSchema) -> Iterator[Fault]:
    """Yield what would fail every firing, given the input schema of the flow as it is now."""
    given = {**dict.fromkeys(spec.values, "values"), **dict.fromkeys(spec.input, "input")}
    for field, place in given.items():
        if problem := path_problem(schema, [field]):
            yield Fault(path=f"{place}.{field}", message=problem)
    for field in schema.get("required", ()):
        if field not in given:
            message = f"The flow needs it. Add --input {field}=PATH, or give it in --values."
            yield Fault(path=f"input.{field}", message=message)
