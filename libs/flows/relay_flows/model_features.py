"""Tells what a Pydantic type does that its JSON Schema cannot, by reading its core schema."""

from collections.abc import Iterator, Mapping
from typing import Any

_FUNCTIONS = {"function-after", "function-before", "function-plain", "function-wrap"}
_HOOKS = ("post_init", "custom_init")
_FORMATS = {
    *("bytes", "complex", "date", "datetime", "decimal", "json"),
    *("multi-host-url", "time", "timedelta", "url", "uuid"),
}
_PLAIN = {
    *("any", "bool", "default", "dict", "enum", "float", "int", "list", "literal", "none"),
    *("nullable", "str", "union", "model", "model-field", "model-fields"),
}
_REWRITING = (
    *("default_factory", "validation_alias", "serialization_alias", "serialization"),
    *("serialization_exclude", "computed_fields", "validate_default", "on_error"),
    *("strip_whitespace", "to_lower", "to_upper"),
)
_PLAIN_CONFIG = {"title", "extra_fields_behavior"}
_USER_DATA = ("default", "metadata", "expected")


def has_validators(core: Mapping[str, Any]) -> bool:
    """Whether validating calls a Python function."""
    return any(
        node["type"] in _FUNCTIONS or any(map(node.get, _HOOKS)) for node in _schemas_in(core)
    )


def validators_in(core: Mapping[str, Any]) -> Iterator[object]:
    """Yield each Python function that validating calls."""
    for node in _schemas_in(core):
        if node["type"] in _FUNCTIONS:
            yield node["function"]["function"]
        if hook := node.get("post_init"):
            yield getattr(node["cls"], hook if isinstance(hook, str) else "__post_init__")
        if node.get("custom_init"):
            yield node["cls"].__init__


def has_formats(core: Mapping[str, Any]) -> bool:
    """Whether it parses text, such as a date, that JSON Schema takes as any string."""
    return any(node["type"] in _FORMATS for node in _schemas_in(core))


def is_plain(core: Mapping[str, Any]) -> bool:
    """Whether it leaves alone each value that fits its JSON Schema and has no unknown field.

    The defaults of its own fields are apart: they are in the JSON Schema.
    """
    return not has_validators(core) and all(
        node["type"] in _PLAIN
        and (node["type"] != "model" or node is core)
        and node.get("config", {}).keys() <= _PLAIN_CONFIG
        and not any(map(node.get, _REWRITING))
        for node in _schemas_in(core)
    )


def _schemas_in(node: Any) -> Iterator[Mapping[str, Any]]:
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
