"""Finishing the JSON Schemas that Pydantic makes, for the documents that describe Relay."""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from relay_proto.model import Model

Schema = dict[str, Any]
T = TypeVar("T")


def finish_definitions(definitions: dict[str, Schema]) -> None:
    """In place. Fields get their docstrings, and unions say what they really take."""
    models = list(subclasses(Model))
    for definition in definitions.values():
        title, fields = definition.get("title"), definition.get("properties", {})
        for model in (one for one in models if one.__name__ == title):
            docstrings = _field_docstrings(model)
            if docstrings.keys() == fields.keys():  # Two models may have one name.
                for name in filter(docstrings.get, docstrings):
                    fields[name]["description"] = docstrings[name]
        finish_schema(definition, definitions)


def finish_schema(schema: Schema, definitions: dict[str, Schema]) -> None:
    for part in subschemas(schema):
        part.pop("title", None)  # It only repeats a name.
        if tag := part.get("discriminator"):
            # The tag's default serves Python. JSON must spell it out.
            for reference in tag["mapping"].values():
                member = definitions[reference.rpartition("/")[2]]
                member["required"] = sorted({tag["propertyName"], *member.get("required", ())})
        elif "oneOf" in part:  # A function chooses among these, so they may overlap.
            part["anyOf"] = part.pop("oneOf")


def subschemas(schema: Any) -> Iterator[Schema]:
    """It, and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        for key in ("items", "additionalProperties", "propertyNames"):
            yield from subschemas(schema.get(key))
        for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            for member in schema.get(key, ()):
                yield from subschemas(member)
        for key in ("properties", "patternProperties"):
            for member in schema.get(key, {}).values():
                yield from subschemas(member)


def subclasses(base: type[T]) -> Iterator[type[T]]:
    """Of those that have been imported, at any depth. One with two bases may come twice."""
    for kind in base.__subclasses__():
        yield kind
        yield from subclasses(kind)


def _field_docstrings(model: type[Model]) -> dict[str, str | None]:
    """By each field's name in JSON."""
    found: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Model):
            found |= attribute_docstrings(base.__module__).get(base.__name__, {})
    return {field.alias or name: found.get(name) for name, field in model.model_fields.items()}


@cache
def attribute_docstrings(module: str) -> dict[str, dict[str, str]]:
    """By class and attribute. Pydantic could read them too, but would at every start."""
    found: dict[str, dict[str, str]] = {}
    for kind in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(kind, ast.ClassDef):
            for pair in pairwise(kind.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found.setdefault(kind.name, {})[name] = inspect.cleandoc(text)
    return found
