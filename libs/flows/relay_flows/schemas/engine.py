r"""Applies JSON Schemas with the jsonschema library, and gives patterns their ECMA-262 meaning.

The library would match patterns with Python's `re`, where `$` also matches before a last newline,
`\d` matches digits of every script, and `\p{L}` is an error. Nothing here is bounded in time, and
nothing is ever fetched. Other modules use `json_schema`, which adds the time limits.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache, partial
from itertools import count, islice
from typing import Any
from uuid import UUID

import attrs
import regress
from jsonschema import FormatChecker, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import Draft202012Validator, extend, validator_for
from pydantic import AnyUrl, TypeAdapter
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from relay_proto import jsontext
from relay_proto.faults import Fault
from relay_proto.fields import JsonSchema

MAX_FAULTS = 20

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMATS: dict[str, type] = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uri": AnyUrl,
    **dict.fromkeys(["uuid", *(f"uuid{version}" for version in range(1, 9))], UUID),
}
_subschemas_left: ContextVar[Iterator[int] | None] = ContextVar("steps_left", default=None)


class SubschemaLimitReached(Exception):
    """A check needs to apply more subschemas than it was allowed."""


def draft_of(schema: JsonSchema) -> type[Validator]:
    """Return the validator class for the schema's `$schema`. The default is draft 2020-12."""
    return validator_for(schema, Draft202012Validator)


def schema_problem(schema: JsonSchema) -> str | None:
    """Return why `schema` cannot be used, or None if it can."""
    patterns = FormatChecker(formats=())
    patterns.checks("regex", raises=(re.error, OverflowError, RecursionError))(_is_a_pattern)
    try:
        jsontext.check_depth(schema)
        json.dumps(schema, ensure_ascii=False, allow_nan=False).encode()
        if not isinstance(schema.get("$schema", ""), str):
            return "Not a JSON Schema: '$schema' must be a string."
        draft_of(schema).check_schema(schema, format_checker=patterns)  # type: ignore[call-arg]
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        for reference, target in _references(root, Registry().resolver_with_root(root)):
            if not isinstance(target, dict | bool):
                return f"The $ref {reference!r} leads to no schema. Put one under '$defs'."
    except SchemaError as error:
        return f"Not a JSON Schema, at {error.json_path}: {_shortened(error.message)}."
    except Unresolvable as error:
        return f"The $ref {error.ref!r} is not in this schema. Put it under '$defs'."
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError) as error:
        return f"Not a JSON Schema: {error}."
    return None


def _references(resource: Resource[Any], resolver: Any) -> Iterator[tuple[str, Any]]:
    """Yield each reference with its target. A reference is relative to the nearest `$id`."""
    node = resource.contents
    if isinstance(node, dict):
        for keyword in node.keys() & {"$ref", "$dynamicRef"}:
            yield node[keyword], resolver.lookup(node[keyword]).contents
    for child in resource.subresources():
        yield from _references(child, resolver.in_subresource(child))


def find_faults(
    value_json: str, schema_json: str, under: str, formats: bool, max_subschemas: int | None = None
) -> list[Fault]:
    """Return what the schema refuses in the value, with paths that start with `under`.

    Raise `SubschemaLimitReached` if that needs more than `max_subschemas` subschemas.
    """
    schema = jsontext.DECODER.decode(schema_json)
    validator = _with_ecma_patterns(draft_of(schema))(
        schema, registry=Registry(), format_checker=_format_checker() if formats else None
    )
    token = _subschemas_left.set(None if max_subschemas is None else count(max_subschemas, -1))
    try:
        found = validator.iter_errors(jsontext.DECODER.decode(value_json))
        errors = list(islice(found, MAX_FAULTS))
    except SubschemaLimitReached:
        raise
    except RecursionError:
        return [Fault(path=under, message="Its schema refers to itself without end.")]
    except OverflowError:
        return [Fault(path=under, message="It holds a number that is too large to check.")]
    except Exception as error:  # A reference can lead to a part that no check has read as a schema.
        message = f"Its schema cannot be applied. Put what it refers to under '$defs'. {error!r}"
        return [Fault(path=under, message=message[:300])]
    finally:
        _subschemas_left.reset(token)
    return [
        Fault(
            path=jsontext.clean(".".join(map(str, (under, *error.absolute_path)))),
            message=_shortened(error.message),
        )
        for error in errors
    ]


@cache
def _format_checker() -> FormatChecker:
    """Check formats with Pydantic's parsers, so that a schema accepts what its type would."""

    def parses(adapter: TypeAdapter[Any], value: object) -> bool:
        if isinstance(value, str):
            adapter.validate_python(value)
        return True

    checker = FormatChecker(formats=())
    for name, kind in _FORMATS.items():
        checker.checks(name, raises=ValueError)(partial(parses, TypeAdapter(kind)))
    return checker


def _shortened(message: str) -> str:
    """Cut the middle of a long message, which starts with the value and ends with the fault."""
    return message if len(message) <= 200 else f"{message[:80]} … {message[-115:]}"


@cache
def _with_ecma_patterns(draft: type[Validator]) -> Any:
    """Return a validator class for `draft` that replaces each keyword which reads a pattern."""
    keywords = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedProperties": _unevaluated_properties,
    }
    extended = extend(
        draft,
        {keyword: check for keyword, check in keywords.items() if keyword in draft.VALIDATORS},
    )  # type: ignore[no-untyped-call]
    library_evolve = extended.evolve

    def evolve(self: Any, **changes: Any) -> Any:
        """Count a subschema, and keep these keywords where a `$schema` changes the class."""
        remaining = _subschemas_left.get()
        if remaining and next(remaining) <= 0:
            raise SubschemaLimitReached
        evolved = library_evolve(self, **changes)
        kind: Any = type(evolved)
        if kind is extended:
            return evolved
        fields = {
            field.alias: getattr(evolved, field.name) for field in attrs.fields(kind) if field.init
        }
        return _with_ecma_patterns(kind)(**fields)

    extended.evolve = evolve
    return extended


def _is_a_pattern(pattern: object) -> bool:
    return not isinstance(pattern, str) or _searcher(pattern) is not None


@lru_cache(maxsize=256)
def _searcher(pattern: str) -> Callable[[str], object]:
    """Compile a pattern. If only Python can read it, as with `(?i)a`, it has Python's meaning."""

    def by_code_point(escape: re.Match[str]) -> str:
        """Rewrite a needless escape such as `\\_`, which is common but Unicode mode refuses."""
        return escape[0] if escape[1].isalnum() else f"\\u{{{ord(escape[1]):x}}}"

    try:
        return regress.Regex(_ESCAPE.sub(by_code_point, pattern), "u").find
    except regress.RegressError:
        return re.compile(pattern).search


def _matches(pattern: str, text: str) -> bool:
    return _searcher(pattern)(_SURROGATE.sub("\ufffd", text)) is not None


def _pattern(validator: Any, pattern: str, value: Any, _: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, subschemas: dict[str, Any], value: Any, _: Any
) -> Iterator[ValidationError]:
    if not isinstance(value, dict):
        return
    for name in value:
        for pattern, subschema in subschemas.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], subschema, path=name)


def _additional_properties(
    validator: Any, subschema: Any, value: Any, schema: JsonSchema
) -> Iterator[ValidationError]:
    if isinstance(value, dict):
        yield from _check_other_properties(
            validator, subschema, value, _declared_properties(value, schema)
        )


def _unevaluated_properties(
    validator: Any, subschema: Any, value: Any, schema: JsonSchema
) -> Iterator[ValidationError]:
    if isinstance(value, dict):
        yield from _check_other_properties(
            validator, subschema, value, _evaluated_properties(validator, value)
        )


def _check_other_properties(
    validator: Any, subschema: Any, value: dict[str, Any], known: set[str]
) -> Iterator[ValidationError]:
    rest = {name: item for name, item in value.items() if name not in known}
    check = Draft202012Validator.VALIDATORS["additionalProperties"]
    yield from check(validator, subschema, rest, {})


def _declared_properties(value: dict[str, Any], schema: JsonSchema) -> set[str]:
    """Return the value's names that `properties` or `patternProperties` covers."""
    fields = schema.get("properties", {})
    patterns = schema.get("patternProperties", {})
    return {
        name
        for name in value
        if name in fields or any(_matches(pattern, name) for pattern in patterns)
    }


def _evaluated_properties(validator: Any, value: dict[str, Any]) -> set[str]:
    """Return the names that the validator's schema covers, or any subschema that the value fits."""
    if "additionalProperties" in validator.schema:
        return set(value)
    names = _declared_properties(value, validator.schema)
    for inner in _applied_in_place(validator, value):
        if isinstance(inner.schema, dict) and inner.is_valid(value):
            covers_all = "unevaluatedProperties" in inner.schema
            names |= set(value) if covers_all else _evaluated_properties(inner, value)
    return names


def _applied_in_place(validator: Any, value: dict[str, Any]) -> Iterator[Any]:
    """Yield a validator for each subschema that applies to the value itself."""
    schema = validator.schema
    resolver = validator._resolver
    for keyword in schema.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
        target = resolver.lookup(schema[keyword])
        yield validator.evolve(schema=target.contents, _resolver=target.resolver)

    def enter(subschema: Any) -> Any:
        inside = resolver.in_subresource(DRAFT202012.create_resource(subschema))
        return validator.evolve(schema=subschema, _resolver=inside)

    subschemas = [*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    subschemas += [sub for name, sub in schema.get("dependentSchemas", {}).items() if name in value]
    if "if" in schema:
        branch = "then" if enter(schema["if"]).is_valid(value) else "else"
        subschemas += [schema["if"], schema.get(branch, True)]
    yield from map(enter, subschemas)
