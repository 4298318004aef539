"""JSON Schema: checking a value against one, and a path. Nothing is ever fetched.

The libraries are imported where they are used, since most processes never meet a schema.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from relay_flows.cpu_limit import TooSlow, cpu_limit
from relay_proto import jsontext
from relay_proto.errors import Fault, did_you_mean
from relay_proto.flow import JsonSchema
from relay_proto.limits import MIB

if TYPE_CHECKING:
    from jsonschema.protocols import Validator
    from referencing import Resource

MAX_FAULTS = 20
CHECK_SECONDS, CHECK_SECONDS_PER_MIB = 1, 10
"""Of CPU. Meanwhile, the service that checks does nothing else."""
_MORE_FIELDS = (
    "additionalProperties",
    "patternProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
    "if",
)
_ANNOTATIONS = {
    "$comment",
    "$defs",
    "$id",
    "$schema",
    "default",
    "description",
    "examples",
    "title",
}


def schema_problem(schema: JsonSchema) -> str | None:
    """Why `schema` cannot be used, if it cannot."""
    from jsonschema import SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        jsontext.check_depth(schema)
        json.dumps(schema, ensure_ascii=False, allow_nan=False).encode()
        if not isinstance(schema.get("$schema", ""), str):
            return "Not a JSON Schema: '$schema' must be a string."
        _draft_of(schema).check_schema(schema)
        root = DRAFT202012.create_resource(schema)
        resolver = Registry().resolver_with_root(root)
        for reference in _references(root):
            if not isinstance(resolver.lookup(reference).contents, dict | bool):
                return f"The $ref {reference!r} leads to no schema. Put one under '$defs'."
    except SchemaError as error:
        return f"Not a JSON Schema, at {error.json_path}: {_shortened(error.message)}."
    except Unresolvable as error:
        return f"The $ref {error.ref!r} is not in this schema. Put it under '$defs'."
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError) as error:
        return f"Not a JSON Schema: {error}."
    return None


def is_a_table_of_fields(schema: JsonSchema) -> bool:
    """Like `{"topic": "string"}`, which JSON Schema would take as allowing anything."""
    keywords = _draft_of(schema).VALIDATORS
    return schema.keys().isdisjoint(keywords) and not schema.keys() <= _ANNOTATIONS


def _draft_of(schema: JsonSchema) -> "type[Validator]":
    from jsonschema.validators import Draft202012Validator, validator_for

    return validator_for(schema, Draft202012Validator)


def _references(resource: "Resource[Any]") -> Iterator[str]:
    if isinstance(node := resource.contents, dict):
        yield from (node[keyword] for keyword in ("$ref", "$dynamicRef") if keyword in node)
    for child in resource.subresources():
        yield from _references(child)


def value_faults(value: Any, schema: JsonSchema, under: str) -> list[Fault]:
    from referencing import Registry

    validator = _draft_of(schema)(schema, registry=Registry())
    try:
        seconds = CHECK_SECONDS + CHECK_SECONDS_PER_MIB * len(repr(value)) / MIB
        with cpu_limit(seconds):
            errors = list(islice(validator.iter_errors(value), MAX_FAULTS))
    except TooSlow:
        advice = "A `pattern` of its schema may backtrack, or the schema nests too many choices."
        return [Fault(path=under, message=f"Checking it took over {seconds:.0f} s. {advice}")]
    except RecursionError:
        return [Fault(path=under, message="Its schema refers to itself without end.")]
    except OverflowError:
        return [Fault(path=under, message="It holds a number that is too large to check.")]
    except Exception as error:  # A reference can lead to a part that no check has read as a schema.
        message = f"Its schema cannot be applied. Put what it refers to under '$defs'. {error!r}"
        return [Fault(path=under, message=message[:300])]
    return [
        Fault(
            path=jsontext.clean(".".join(map(str, (under, *error.absolute_path)))),
            message=_shortened(error.message),
        )
        for error in errors
    ]


def _shortened(message: str) -> str:
    """A message starts with the value, which may be huge, and ends with what is wrong with it."""
    return message if len(message) <= 200 else f"{message[:80]} … {message[-115:]}"


def path_problem(schema: JsonSchema, path: Sequence[str]) -> str | None:
    """Why no value of `schema` can have `path`. An open or unusual schema allows any."""
    node: Any = schema
    for part in path:
        node = _concrete(node, schema)
        if node.get("type") == "array" and part.isdecimal():
            node = node.get("items")
        elif part in (fields := node.get("properties") or {}):
            node = fields[part]
        elif fields and all(node.get(keyword, False) is False for keyword in _MORE_FIELDS):
            return f"Its schema has no field {part!r}.{did_you_mean(part, fields)}"
        else:
            return None
    return None


def schema_at(schema: JsonSchema, path: Sequence[str]) -> JsonSchema:
    """The schema of what lies at `path`. Where that is not plain to see, one that allows all."""
    node = _concrete(schema, schema)
    for part in path:
        in_a_list = node.get("type") == "array" and part.isdecimal()
        node = _concrete(
            node.get("items") if in_a_list else node.get("properties", {}).get(part), schema
        )
    return {**node, "$defs": schema.get("$defs", {})}


def _concrete(node: Any, root: JsonSchema) -> JsonSchema:
    if not isinstance(node, dict):
        return {}
    target = root.get("$defs", {}).get(node.get("$ref", "").removeprefix("#/$defs/"), node)
    return target if isinstance(target, dict) else {}


def same_json(one: Any, other: Any) -> bool:
    """As `==`, but that true is not 1, and false is not 0."""
    from jsonschema import Draft202012Validator

    return Draft202012Validator({"const": other}).is_valid(one)
