"""A flow's input from the command line: `--input`, and then a flag for each field."""

from collections.abc import Iterator, Sequence
from typing import Any

from relay_cli.flag_values import read_json_flag
from relay_flows.schemas.value_type import ValueType, invalid_input_error
from relay_proto import jsontext
from relay_proto.errors import InvalidInput
from relay_proto.faults import Fault, did_you_mean
from relay_proto.fields import JsonSchema

BOOLEAN_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def flag_for(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def read_input(whole: str | None, words: Sequence[str], input_type: ValueType) -> Any:
    value = {} if whole is None else read_input_flag(whole)
    fields: dict[str, Any] = {}
    faults = list(_read_flags(list(words), input_type, fields))
    if fields and not isinstance(value, dict):
        raise invalid_input_error(
            [Fault(path="--input", message="Give an object, or no field flags.")]
        )
    value = value | fields if fields else value
    if faults:
        try:
            input_type.to_input_json(value)
        except InvalidInput as error:
            faults += error.faults
        raise invalid_input_error(faults)
    return value


def json_types(schema: JsonSchema, root: JsonSchema) -> list[str]:
    """The JSON types that a field may have, but for null."""
    types = (option.get("type", ()) for option in schema_alternatives(schema, root))
    named = (kind for each in types for kind in ([each] if isinstance(each, str) else each))
    return [kind for kind in dict.fromkeys(named) if kind != "null"]


def schema_alternatives(schema: Any, root: JsonSchema) -> Iterator[JsonSchema]:
    """The alternatives of a schema, one `$ref` deep."""
    given = schema if isinstance(schema, dict) else {}
    for option in given.get("anyOf") or given.get("oneOf") or [given]:
        if isinstance(option, dict):
            found = root.get("$defs", {}).get(option.get("$ref", "").rpartition("/")[2], option)
            yield found if isinstance(found, dict) else {}


def read_input_flag(text: str) -> Any:
    try:
        return read_json_flag(text)
    except ValueError as error:
        raise invalid_input_error([Fault(path="--input", message=str(error))]) from None


def _read_flags(words: list[str], input_type: ValueType, into: dict[str, Any]) -> Iterator[Fault]:
    flags = {flag_for(field): field for field in input_type.fields}
    while words:
        word, equals, text = words.pop(0).partition("=")
        if not word.startswith("--"):
            yield Fault(path=word, message="It follows no flag. Quote a value that has spaces.")
            continue
        given = bool(equals)
        if not given and words and not words[0].startswith("--"):
            text, given = words.pop(0), True
        flag = word.replace("_", "-")
        if flag not in flags and not given and flag.replace("--no-", "--", 1) in flags:
            flag, text, given = flag.replace("--no-", "--", 1), "false", True
        if not (field := flags.get(flag)):
            hint = did_you_mean(flag, flags) or " See `relay run FLOW --help`."
            yield Fault(path=word, message=f"The flow has no such input field.{hint}")
            continue
        schema, root = input_type.fields[field], input_type.schema
        if given or "boolean" in json_types(schema, root):
            into[field] = _parse_field(text if given else "true", schema, root, into.get(field))
        else:
            yield Fault(path=word, message=f"Give a value. If it starts with --, use {word}=VALUE.")


def _parse_field(text: str, schema: JsonSchema, root: JsonSchema, so_far: Any) -> Any:
    """A list's flag may be repeated, or hold the whole list as JSON."""
    kinds = json_types(schema, root)
    value = _parse_value(text, kinds)
    if kinds != ["array"]:
        return value
    if not isinstance(value, list):
        lists = (option for option in schema_alternatives(schema, root) if "items" in option)
        items = next(lists, {}).get("items", {})
        value = [_parse_value(text, json_types(items, root))]
    return [*(so_far or ()), *value]


def _parse_value(text: str, kinds: list[str]) -> Any:
    """What does not parse stays text, and the schema then says what is wrong with it."""
    if "string" in kinds:
        return text
    if kinds == ["boolean"]:
        return BOOLEAN_WORDS.get(text.lower(), text)
    try:
        return jsontext.parse(text)
    except ValueError:
        return text
