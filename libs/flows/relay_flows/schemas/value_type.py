"""Schemas as people give them: a Pydantic type, or a JSON Schema."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from inspect import isroutine
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from relay_flows import model_features
from relay_flows.schemas.json_schema import is_a_table_of_fields, json_faults, schema_problem
from relay_proto import jsontext
from relay_proto.deferred import Deferred, deferring
from relay_proto.errors import Fault, InvalidInput, faults_of
from relay_proto.runs.flow import JsonSchema

MAX_REFUSALS = 20


@dataclass(frozen=True)
class Typed:
    schema: JsonSchema
    adapter: TypeAdapter[Any] | None = None

    @staticmethod
    def of(given: Any) -> "Typed":
        """A ValueError says why `given` is no schema."""
        if isinstance(given, dict):
            if problem := schema_problem(given):
                raise ValueError(problem)
            if is_a_table_of_fields(given):
                raise ValueError(
                    "It has no JSON Schema keyword, so it would allow anything. "
                    'Write {"type": "object", "properties": {...}}.'
                )
            return Typed(_plain(given))
        # Pydantic would evaluate a string, and take a function for its arguments.
        if not isinstance(given, str) and not isroutine(given):
            with suppress(PydanticUserError, AttributeError, NameError, SyntaxError, TypeError):
                adapter: TypeAdapter[Any] = TypeAdapter(given)
                return Typed(adapter.json_schema(), adapter)
        advice = "Give a Pydantic type with a JSON form, or a JSON Schema dict."
        raise ValueError(f"{given!r} is not a schema. {advice}")

    @cached_property
    def has_validators(self) -> bool:
        """Whether the type checks something in Python, which JSON Schema cannot carry."""
        return bool(self.adapter and model_features.has_validators(self.adapter.core_schema))

    @property
    def has_formats(self) -> bool:
        return bool(self.adapter and model_features.has_formats(self.adapter.core_schema))

    @property
    def is_plain(self) -> bool:
        """Whether the type accepts, unchanged, what its JSON Schema does."""
        return not self.adapter or model_features.is_plain(self.adapter.core_schema)

    def refusals(self, value_json: str, under: str = "$") -> list[Fault]:
        """Return what the type refuses in an output or a result, with paths below `under`."""
        assert self.adapter
        try:
            self.adapter.validate_json(value_json)
        except ValidationError as error:
            return faults_of(error, under)[:MAX_REFUSALS]
        return []

    @property
    def has_secrets(self) -> bool:
        """As `SecretStr`, which Pydantic would turn into asterisks."""
        return bool(self.adapter) and '"writeOnly": true' in json.dumps(self.schema)

    def as_input(self, value: object) -> str:
        """`value` as the JSON of a run's input, with its defaults filled in."""
        try:
            if self.adapter:
                checked = _validated(self.adapter, value)
                value = self.adapter.dump_python(
                    checked, mode="json", by_alias=True, round_trip=True
                )
            else:
                value = self.with_defaults(_plain(value))
            jsontext.check_depth(value)
            text = jsontext.dump(value)
        except ValidationError as error:
            raise refused_input(faults_of(error, "input", self.fields)) from None
        except (RecursionError, TypeError, ValueError) as error:
            raise refused_input([Fault(path="input", message=f"Not JSON: {error}.")]) from None
        # A check that may be slow is left to the run's start, which puts a limit on it.
        with suppress(Deferred), deferring({}):
            if not self.adapter and (faults := json_faults(text, self.schema, "input")):
                raise refused_input(faults)
        return text

    @property
    def fields(self) -> dict[str, JsonSchema]:
        properties = self.schema.get("properties", {})
        return {name: s if isinstance(s, dict) else {} for name, s in properties.items()}

    def with_defaults(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        lacking = ((name, field) for name, field in self.fields.items() if name not in value)
        return value | {name: field["default"] for name, field in lacking if "default" in field}


def _validated(adapter: TypeAdapter[Any], value: object) -> Any:
    try:
        return adapter.validate_python(value)
    except (ValidationError, RecursionError):
        raise
    except Exception as error:
        advice = "To refuse a value, raise ValueError."
        message = f"A validator raised {type(error).__name__}: {error}. {advice}"
        raise refused_input([Fault(path="input", message=message)]) from None


def _plain(value: object) -> Any:
    """A copy as JSON holds it, so that what is checked is what travels."""
    jsontext.check_depth(value)
    return json.loads(json.dumps(value, default=to_jsonable_python))


def refused_input(faults: list[Fault]) -> InvalidInput:
    return InvalidInput("The input does not fit the flow:", faults)
