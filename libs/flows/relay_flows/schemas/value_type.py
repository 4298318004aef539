"""The type of an input or an output, as a user gives it: a Pydantic type or a JSON Schema.

The services see only a type's JSON Schema. So this module also reads Pydantic's core schema, to
tell whether a type does more than its JSON Schema says, and whether its validators were edited.
"""

import inspect
import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property, partial
from hashlib import sha256
from inspect import isroutine
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from relay_flows.schemas.json_schema import json_faults, lacks_schema_keywords, schema_problem
from relay_proto import jsontext
from relay_proto.decider import WorkDeferred, using_results
from relay_proto.errors import InvalidInput
from relay_proto.faults import Fault, faults_of
from relay_proto.fields import JsonSchema

MAX_VALIDATOR_FAULTS = 20


@dataclass(frozen=True)
class ValueType:
    """A JSON Schema, with the Pydantic adapter that it came from if the user gave a type."""

    schema: JsonSchema
    adapter: TypeAdapter[Any] | None = None

    @staticmethod
    def of(given: Any) -> "ValueType":
        """Wrap a Pydantic type or a JSON Schema. Raise `ValueError` for anything else."""
        if isinstance(given, dict):
            if problem := schema_problem(given):
                raise ValueError(problem)
            if lacks_schema_keywords(given):
                raise ValueError(
                    "It has no JSON Schema keyword, so it would allow anything. "
                    'Write {"type": "object", "properties": {...}}.'
                )
            return ValueType(_json_copy(given))
        # Pydantic would evaluate a string, and take a function for its arguments.
        if not isinstance(given, str) and not isroutine(given):
            with suppress(PydanticUserError, AttributeError, NameError, SyntaxError, TypeError):
                adapter: TypeAdapter[Any] = TypeAdapter(given)
                return ValueType(adapter.json_schema(), adapter)
        advice = "Give a Pydantic type with a JSON form, or a JSON Schema dict."
        raise ValueError(f"{given!r} is not a schema. {advice}")

    @cached_property
    def has_validators(self) -> bool:
        """Whether the type checks something in Python, which JSON Schema cannot carry."""
        return bool(self.adapter and _calls_validators(self.adapter.core_schema))

    @property
    def has_formats(self) -> bool:
        """Whether the type parses text, such as a date, that JSON Schema takes as any string."""
        return bool(self.adapter and _parses_text(self.adapter.core_schema))

    @property
    def is_plain(self) -> bool:
        """Whether the type accepts, unchanged, what its JSON Schema does."""
        return not self.adapter or _leaves_values_unchanged(self.adapter.core_schema)

    def refusals(self, value_json: str, under: str = "$") -> list[Fault]:
        """Return what the type refuses in an output or a result, with paths below `under`."""
        assert self.adapter
        try:
            self.adapter.validate_json(value_json)
        except ValidationError as error:
            return faults_of(error, under)[:MAX_VALIDATOR_FAULTS]
        return []

    @property
    def has_secrets(self) -> bool:
        """Whether the type has a field like `SecretStr`, which Pydantic dumps as asterisks."""
        return bool(self.adapter) and '"writeOnly": true' in json.dumps(self.schema)

    def to_input_json(self, value: object) -> str:
        """Return `value` as the JSON of a run's input, with defaults, or raise `InvalidInput`."""
        try:
            if self.adapter:
                checked = _validated(self.adapter, value)
                value = self.adapter.dump_python(
                    checked, mode="json", by_alias=True, round_trip=True
                )
            else:
                value = self.with_defaults(_json_copy(value))
            jsontext.check_depth(value)
            text = jsontext.dump(value)
        except ValidationError as error:
            raise invalid_input_error(faults_of(error, "input", self.fields)) from None
        except (RecursionError, TypeError, ValueError) as error:
            raise invalid_input_error(
                [Fault(path="input", message=f"Not JSON: {error}.")]
            ) from None
        # A check that may be slow is skipped here. The run's start does it under a time limit.
        with suppress(WorkDeferred), using_results({}):
            if not self.adapter and (faults := json_faults(text, self.schema, "input")):
                raise invalid_input_error(faults)
        return text

    @property
    def fields(self) -> dict[str, JsonSchema]:
        """The schema of each top-level field, by name."""
        properties = self.schema.get("properties", {})
        return {
            name: schema if isinstance(schema, dict) else {} for name, schema in properties.items()
        }

    def with_defaults(self, value: Any) -> Any:
        """Return `value` with the default of each top-level field that it lacks."""
        if not isinstance(value, dict):
            return value
        lacking = ((name, field) for name, field in self.fields.items() if name not in value)
        return value | {name: field["default"] for name, field in lacking if "default" in field}


def _validated(adapter: TypeAdapter[Any], value: object) -> Any:
    """Validate a value, and report an unexpected error of a validator as a refused input."""
    try:
        return adapter.validate_python(value)
    except (ValidationError, RecursionError):
        raise
    except Exception as error:
        advice = "To refuse a value, raise ValueError."
        message = f"A validator raised {type(error).__name__}: {error}. {advice}"
        raise invalid_input_error([Fault(path="input", message=message)]) from None


def _json_copy(value: object) -> Any:
    """Return a copy of a value as JSON holds it, so that what is checked is what is sent."""
    jsontext.check_depth(value)
    return json.loads(json.dumps(value, default=to_jsonable_python))


def invalid_input_error(faults: list[Fault]) -> InvalidInput:
    """Return the error that refuses a run's input for these faults."""
    return InvalidInput("The input does not fit the flow:", faults)


_FUNCTION_TYPES = {"function-after", "function-before", "function-plain", "function-wrap"}
_FORMAT_TYPES = {
    *("bytes", "complex", "date", "datetime", "decimal", "json"),
    *("multi-host-url", "time", "timedelta", "url", "uuid"),
}
_PLAIN_TYPES = {
    *("any", "bool", "default", "dict", "enum", "float", "int", "list", "literal", "none"),
    *("nullable", "str", "union", "model", "model-field", "model-fields"),
}
_REWRITING_OPTIONS = (
    *("default_factory", "validation_alias", "serialization_alias", "serialization"),
    *("serialization_exclude", "computed_fields", "validate_default", "on_error"),
    *("strip_whitespace", "to_lower", "to_upper"),
)
_PLAIN_CONFIG = {"title", "extra_fields_behavior"}
_USER_DATA = ("default", "metadata", "expected")


def _calls_validators(core: Mapping[str, Any]) -> bool:
    """Return whether validating calls a Python function."""
    return next(_validator_functions(core), None) is not None


def _validator_functions(core: Mapping[str, Any]) -> Iterator[object]:
    """Yield each Python function that validating calls."""
    for node in _schemas_in(core):
        if node["type"] in _FUNCTION_TYPES:
            yield node["function"]["function"]
        if hook := node.get("post_init"):
            yield getattr(node["cls"], hook if isinstance(hook, str) else "__post_init__")
        if node.get("custom_init"):
            yield node["cls"].__init__


def _parses_text(core: Mapping[str, Any]) -> bool:
    """Return whether the type parses text that JSON Schema takes as any string."""
    return any(node["type"] in _FORMAT_TYPES for node in _schemas_in(core))


def _leaves_values_unchanged(core: Mapping[str, Any]) -> bool:
    """Return whether the type keeps as it is every value that fits and has no unknown field.

    The defaults of its own fields do not count as changes, since they are in the JSON Schema.
    """
    return not _calls_validators(core) and all(
        node["type"] in _PLAIN_TYPES
        and (node["type"] != "model" or node is core)
        and node.get("config", {}).keys() <= _PLAIN_CONFIG
        and not any(map(node.get, _REWRITING_OPTIONS))
        for node in _schemas_in(core)
    )


def _schemas_in(node: Any) -> Iterator[Mapping[str, Any]]:
    """Yield every node of a Pydantic core schema, without looking into the user's own data."""
    if isinstance(node, dict):
        is_schema = isinstance(node.get("type"), str)
        if is_schema:
            yield node
        for key, inner in node.items():
            if not (is_schema and key in (*_USER_DATA, "serialization")):
                yield from _schemas_in(inner)
    elif isinstance(node, list | tuple):
        for inner in node:
            yield from _schemas_in(inner)


def validators_digest(value_type: ValueType) -> str:
    """Hash a type's validators, so that a fork can tell whether they have been edited.

    The hash covers their code, and the values and the functions of their own folder that they use.
    Comments and line numbers are left out, so an edit elsewhere in the file changes nothing.
    """
    seen: set[int] = set()
    functions = _validator_functions(value_type.adapter.core_schema) if value_type.adapter else ()
    parts = [part for function in functions for part in _digest_parts(function, seen)]
    return sha256(repr(parts).encode()).hexdigest()[:16]


def _digest_parts(value: object, seen: set[int]) -> Iterator[object]:
    """Yield what describes a value, leaving out whatever differs between two imports of it."""
    if isinstance(value, list | dict | FunctionType):  # These may refer to themselves.
        if id(value) in seen:
            return
        seen.add(id(value))
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _digest_parts(item, seen)
    elif isinstance(value, set | frozenset):
        yield sorted(repr(list(_digest_parts(item, seen))) for item in value)
    elif isinstance(value, dict):
        yield from _digest_parts(tuple(value.items()), seen)
    elif isinstance(value, CodeType):
        yield from _digest_parts((value.co_code, value.co_names, value.co_consts), seen)
    else:
        yield from _object_digest_parts(value, seen)


def _object_digest_parts(value: object, seen: set[int]) -> Iterator[object]:
    if isinstance(value, re.Pattern):
        yield value.pattern, value.flags
    elif isinstance(value, date | time | timedelta | Decimal | range):
        yield repr(value)
    elif isinstance(value, partial):
        yield from _digest_parts((value.func, value.args, value.keywords), seen)
    elif inspect.ismethod(value):
        yield from _digest_parts(value.__func__, seen)
    elif isinstance(value, FunctionType):
        yield from _function_digest_parts(value, seen)


def _function_digest_parts(function: FunctionType, seen: set[int]) -> Iterator[object]:
    """Yield what describes a function and what it uses, except the functions of libraries."""
    yield from _digest_parts(
        (function.__code__, function.__defaults__, function.__kwdefaults__), seen
    )
    names = list(_names_in(function.__code__))
    used = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            used.append(cell.cell_contents)
    for value in used:
        if isinstance(value, ModuleType) and _is_beside(function, vars(value)):
            yield from _digest_parts(tuple(map(vars(value).get, names)), seen)
        elif not isinstance(value, FunctionType) or _is_beside(function, value.__globals__):
            yield from _digest_parts(value, seen)


def _is_beside(function: FunctionType, module: dict[str, Any]) -> bool:
    """Return whether a module, given by its globals, is the function's own or is in its folder."""
    own = function.__globals__.get("__file__")
    other = module.get("__file__")
    if module is function.__globals__:
        return True
    if not (own and other) or module["__name__"].partition(".")[0] in sys.stdlib_module_names:
        return False
    path = PurePath(other)
    return path.is_relative_to(PurePath(own).parent) and "site-packages" not in path.parts


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
