"""Finishes the JSON Schemas that Pydantic makes, for the documents that describe Relay.

The gateway uses this for its OpenAPI document, and `tools.contracts` for the files in `proto/`.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from relay_proto.model import Model

Schema = dict[str, Any]
BaseT = TypeVar("BaseT")


def finish_definitions(definitions: dict[str, Schema]) -> None:
    """Describe each field by its docstring, and finish each definition. Changes them in place."""
    models = list(subclasses(Model))
    for definition in definitions.values():
        title = definition.get("title")
        fields = definition.get("properties", {})
        for model in (candidate for candidate in models if candidate.__name__ == title):
            docstrings = _field_docstrings(model)
            if docstrings.keys() == fields.keys():  # Two models may have one name.
                for name, docstring in docstrings.items():
                    if docstring:
                        fields[name]["description"] = docstring
        finish_schema(definition, definitions)


def finish_schema(schema: Schema, definitions: dict[str, Schema]) -> None:
    """Drop a schema's titles, and make its unions say what they really take, in place."""
    for part in subschemas(schema):
        part.pop("title", None)  # A title only repeats a name.
        if tag := part.get("discriminator"):
            # The tag's default serves Python. JSON must spell it out.
            for reference in tag["mapping"].values():
                member = definitions[reference.rpartition("/")[2]]
                member["required"] = sorted({tag["propertyName"], *member.get("required", ())})
        elif "oneOf" in part:  # A function chooses among these, so they may overlap.
            part["anyOf"] = part.pop("oneOf")


def subschemas(schema: Any) -> Iterator[Schema]:
    """Yield a schema, and every schema inside it."""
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


def subclasses(base: type[BaseT]) -> Iterator[type[BaseT]]:
    """Yield the subclasses that have been imported, at any depth. One may come twice."""
    for cls in base.__subclasses__():
        yield cls
        yield from subclasses(cls)


def _field_docstrings(model: type[Model]) -> dict[str, str | None]:
    """Return the docstring of each field, inherited ones too, by the field's name in JSON."""
    found: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Model):
            found |= attribute_docstrings(base.__module__).get(base.__name__, {})
    return {field.alias or name: found.get(name) for name, field in model.model_fields.items()}


@cache
def attribute_docstrings(module: str) -> dict[str, dict[str, str]]:
    """Read the docstrings of a module's fields from its source, by class and field.

    Pydantic could read them too, but would do so at every start.
    """
    found: dict[str, dict[str, str]] = {}
    for cls in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(cls, ast.ClassDef):
            for pair in pairwise(cls.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found.setdefault(cls.name, {})[name] = inspect.cleandoc(text)
    return found
