"""Builds a flow's input from the command line: `--input`, and then a flag for each field.

The fields are known only once the flow is loaded, so their flags are parsed here, guided by the
JSON Schema of the input. `relay run` uses this module, and `relay fork` reads `--input` with it.
"""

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
    """Return the flag of an input field, such as `--max-words` for `max_words`."""
    return f"--{field.replace('_', '-')}"


def read_input(input_flag: str | None, words: Sequence[str], input_type: ValueType) -> Any:
    """Return the input that `--input` gives, with the field flags among `words` laid over it.

    If a flag is wrong, the refusal also lists the input's other faults, so that the user can mend
    them all at once.
    """
    value = {} if input_flag is None else read_input_flag(input_flag)
    fields: dict[str, Any] = {}
    faults = list(_read_flags(list(words), input_type, fields))
    if fields and not isinstance(value, dict):
        raise invalid_input_error(
            [Fault(path="--input", message="Give an object, or no field flags.")]
        )
    if fields:
        value = value | fields
    if faults:
        try:
            input_type.to_input_json(value)
        except InvalidInput as error:
            faults += error.faults
        raise invalid_input_error(faults)
    return value


def json_types(schema: JsonSchema, root: JsonSchema) -> list[str]:
    """Return the JSON types that a field may have, apart from null."""
    types: list[str] = []
    for option in schema_alternatives(schema, root):
        declared = option.get("type", ())
        types += [declared] if isinstance(declared, str) else declared
    return [name for name in dict.fromkeys(types) if name != "null"]


def schema_alternatives(schema: Any, root: JsonSchema) -> Iterator[JsonSchema]:
    """Yield a schema's `anyOf` or `oneOf` options, or the schema itself. Follow one `$ref`."""
    given = schema if isinstance(schema, dict) else {}
    for option in given.get("anyOf") or given.get("oneOf") or [given]:
        if isinstance(option, dict):
            definition_name = option.get("$ref", "").rpartition("/")[2]
            resolved = root.get("$defs", {}).get(definition_name, option)
            yield resolved if isinstance(resolved, dict) else {}


def read_input_flag(text: str) -> Any:
    """Parse the value of `--input`, and refuse it as bad input if it is not JSON."""
    try:
        return read_json_flag(text)
    except ValueError as error:
        raise invalid_input_error([Fault(path="--input", message=str(error))]) from None


def _read_flags(words: list[str], input_type: ValueType, into: dict[str, Any]) -> Iterator[Fault]:
    """Consume `words`, put each field's value in `into`, and yield a fault for each bad flag."""
    flags = {flag_for(field): field for field in input_type.fields}
    while words:
        word, equals, text = words.pop(0).partition("=")
        if not word.startswith("--"):
            yield Fault(path=word, message="It follows no flag. Quote a value that has spaces.")
            continue
        has_value = bool(equals)
        if not has_value and words and not words[0].startswith("--"):
            text = words.pop(0)
            has_value = True
        flag = word.replace("_", "-")
        positive_flag = flag.replace("--no-", "--", 1)
        if flag not in flags and not has_value and positive_flag in flags:
            flag = positive_flag
            text = "false"
            has_value = True
        field = flags.get(flag)
        if not field:
            hint = did_you_mean(flag, flags) or " See `relay run FLOW --help`."
            yield Fault(path=word, message=f"The flow has no such input field.{hint}")
            continue
        schema = input_type.fields[field]
        root = input_type.schema
        if has_value or "boolean" in json_types(schema, root):
            into[field] = _parse_field(text if has_value else "true", schema, root, into.get(field))
        else:
            yield Fault(path=word, message=f"Give a value. If it starts with --, use {word}=VALUE.")


def _parse_field(text: str, schema: JsonSchema, root: JsonSchema, so_far: Any) -> Any:
    """Parse one flag's value. A list's flag may be repeated, or may hold the whole list as JSON."""
    types = json_types(schema, root)
    value = _parse_value(text, types)
    if types != ["array"]:
        return value
    if not isinstance(value, list):
        lists = (option for option in schema_alternatives(schema, root) if "items" in option)
        items = next(lists, {}).get("items", {})
        value = [_parse_value(text, json_types(items, root))]
    return [*(so_far or ()), *value]


def _parse_value(text: str, types: list[str]) -> Any:
    """Parse `text` as one of `types`. What does not parse stays text, for the schema to refuse."""
    if "string" in types:
        return text
    if types == ["boolean"]:
        return BOOLEAN_WORDS.get(text.lower(), text)
    try:
        return jsontext.parse(text)
    except ValueError:
        return text
