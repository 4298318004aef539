"""Checks schemas, values and paths against JSON Schema, without delaying other runs.

A user's schema decides how long a check takes. So only a check that is sure to be quick runs in
this process. Any other check is deferred to a worker process, under a limit on its CPU time.

The libraries are imported where they are used, since most processes never meet a schema.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from relay_proto import jsontext
from relay_proto.decider import Computation, result_of
from relay_proto.faults import Fault, did_you_mean
from relay_proto.fields import JsonSchema
from relay_proto.limits import KIB, MIB

# The CPU time that checking a value may take.
CHECK_SECONDS = 1
CHECK_SECONDS_PER_MIB = 10

# The CPU time that checking a flow's schemas themselves may take.
SCHEMA_SECONDS = 5
SCHEMA_SECONDS_PER_MIB = 60

_QUICK_SCHEMA_CHARACTERS = 8 * KIB
_QUICK_CHECK_CHARACTERS = 32 * KIB
_QUICK_CHECK_WORK = 200_000
"""The most subschemas times characters that a check may take in place: a few milliseconds."""
_SLOW_KEYWORDS = ('"pattern"', '"patternProperties"', '"uniqueItems"', '"unevaluated')
"""Keywords that can take long within one subschema, so that counting subschemas is no bound."""
_OPEN_SCHEMA_KEYWORDS = (
    "additionalProperties",
    "patternProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
    "if",
)
"""Keywords that may allow fields beyond those in `properties`."""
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
    """Return why `schema` cannot be used, or None if it can. Services use `schema_faults`."""
    from relay_flows.schemas import engine

    return engine.schema_problem(schema)


def schema_faults(schemas: Mapping[str, JsonSchema]) -> list[Fault]:
    """Return a fault for each unusable schema, by its key. May raise `WorkDeferred`."""
    size = len(repr(schemas))
    if size <= _QUICK_SCHEMA_CHARACTERS:
        return _schema_faults(schemas)
    seconds = SCHEMA_SECONDS + SCHEMA_SECONDS_PER_MIB * size / MIB
    message = f"Reading the schemas took over {seconds:.0f} s. Simplify them."
    too_slow = [Fault(path=next(iter(schemas)), message=message)]
    return result_of(Computation(_schema_faults, (dict(schemas),), seconds, too_slow))


def _schema_faults(schemas: Mapping[str, JsonSchema]) -> list[Fault]:
    problems = {path: schema_problem(schema) for path, schema in schemas.items()}
    return [Fault(path=path, message=problem) for path, problem in problems.items() if problem]


def lacks_schema_keywords(schema: JsonSchema) -> bool:
    """Return whether a dict is like `{"topic": "string"}`, which would allow any value."""
    from relay_flows.schemas.engine import draft_of

    keywords = draft_of(schema).VALIDATORS
    return schema.keys().isdisjoint(keywords) and not schema.keys() <= _ANNOTATIONS


def value_faults(value: Any, schema: JsonSchema, under: str) -> list[Fault]:
    """Return what `schema` refuses in `value`, with paths below `under`.

    May raise `WorkDeferred`.
    """
    return json_faults(jsontext.dump(value), schema, under)


def json_faults(
    value_json: str, schema: JsonSchema, under: str, formats: bool = False
) -> list[Fault]:
    """Do what `value_faults` does, for a value that is still JSON text.

    Set `formats` to check dates and other formats too, if no Pydantic type will see the value
    afterwards.
    """
    from relay_flows.schemas.engine import SubschemaLimitReached, find_faults

    schema_json = jsontext.dump(schema)
    size = len(value_json) + len(schema_json)
    if size <= _QUICK_CHECK_CHARACTERS and not any(word in schema_json for word in _SLOW_KEYWORDS):
        with suppress(SubschemaLimitReached):
            return find_faults(
                value_json, schema_json, under, formats, _QUICK_CHECK_WORK // max(size, 200)
            )
    seconds = CHECK_SECONDS + CHECK_SECONDS_PER_MIB * len(value_json) / MIB
    advice = "A `pattern` of its schema may backtrack, or the schema nests too many choices."
    too_slow = [Fault(path=under, message=f"Checking it took over {seconds:.0f} s. {advice}")]
    return result_of(
        Computation(find_faults, (value_json, schema_json, under, formats), seconds, too_slow)
    )


def path_problem(schema: JsonSchema, path: Sequence[str]) -> str | None:
    """Return why no value of `schema` can have `path`. An open or unusual schema allows any."""
    node: Any = schema
    base = schema
    for part in path:
        node, base = _follow_reference(node, base)
        fields = node.get("properties") or {}
        if node.get("type") == "array" and part.isdecimal():
            node = node.get("items")
        elif part in fields:
            node = fields[part]
        elif fields and all(node.get(keyword, False) is False for keyword in _OPEN_SCHEMA_KEYWORDS):
            return f"Its schema has no field {part!r}.{did_you_mean(part, fields)}"
        else:
            return None
    return None


def schema_at(schema: JsonSchema, path: Sequence[str]) -> JsonSchema:
    """Return the schema of the value at `path`. If that is unclear, the result allows any value."""
    node, base = _follow_reference(schema, schema)
    for part in path:
        in_a_list = node.get("type") == "array" and part.isdecimal()
        inner = node.get("items") if in_a_list else node.get("properties", {}).get(part)
        node, base = _follow_reference(inner, base)
    return {**node, "$defs": base.get("$defs", {})}


def _follow_reference(node: Any, base: JsonSchema) -> tuple[JsonSchema, JsonSchema]:
    """Follow a reference into the `$defs` of `base`, the nearest schema with an `$id` or the root.

    Return the schema that it leads to, and the base for the references inside that schema.
    """
    if not isinstance(node, dict):
        return {}, base
    base = node if "$id" in node else base
    target = base.get("$defs", {}).get(node.get("$ref", "").removeprefix("#/$defs/"), node)
    if not isinstance(target, dict):
        return {}, base
    return target, target if "$id" in target else base


def same_json(first: Any, second: Any) -> bool:
    """Compare as JSON does, where true is not 1 and false is not 0."""
    from jsonschema import Draft202012Validator

    return Draft202012Validator({"const": second}).is_valid(first)
