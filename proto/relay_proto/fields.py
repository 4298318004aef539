"""The types of the fields that people write, in flows, requests and settings.

Each type's error message says what to write instead.
"""

import json
import re
import shlex
from collections.abc import Mapping
from datetime import timedelta
from os import PathLike, fspath
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    ValidationInfo,
)

from relay_proto.jsontext import check_depth
from relay_proto.model import SLUG_PATTERN, Model

DEFAULT_POOL = "default"
"""The pool of spawners that serves whatever names no pool."""
PermissionMode = Literal["read-only", "edit", "full"]
"""What a model may do: only read, also edit files, or anything that the vendor allows."""
Billing = Literal["subscription", "api"]
"""What pays for a vendor's CLI: its login, with API keys withheld, or an API key."""

STORED = "stored"
"""The context for validating a stored flow, which must open whatever a newer rule refuses."""
_SHELL_OPERATOR = re.compile(r"^[|<&]$|&&|\|\||;$|^[12&]?>(?!=)")
"""Matches an operator in the unquoted part of a word.

`a>=1` and `a|b` are common arguments, and do not count.
"""
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_WORD_WITH_ITS_QUOTES = re.compile(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+""", re.DOTALL)


def must_match(pattern: str, advice: str) -> AfterValidator:
    """Return a validator that refuses text which does not match, and gives `advice`."""
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"{text[:80]!r} {advice}")
        return text

    return AfterValidator(check)


def _check_artifact_name(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or not name.isprintable():
        raise ValueError(f"{name!r} must stay in the run's folder. Use a path like 'report.md'.")
    if len(name.encode()) > 200:
        raise ValueError("Use a name of at most 200 bytes.")
    return str(path)


def _path_as_text(value: object) -> object:
    return fspath(value) if isinstance(value, PathLike) else value


def _refuse_lone_string(value: object) -> object:
    if isinstance(value, str):
        raise ValueError(
            f"Give a list, such as {[part.strip() for part in value[:80].split(',')]}."
        )
    return value


def _refuse_shell_operators(command: str) -> None:
    """Refuse `&&` and its like, which as arguments would let a step succeed half done."""
    for word in _WORD_WITH_ITS_QUOTES.findall(command):
        if _SHELL_OPERATOR.search(_QUOTED.sub("_", word)):
            raise ValueError(
                f"There is no shell, so {word!r} would be passed on as an argument. "
                'To get one, write run=["sh", "-c", "..."]. If it is an argument, quote it.'
            )


def _split_command(command: object, info: ValidationInfo) -> object:
    if isinstance(command, str) and info.context != STORED:
        _refuse_shell_operators(command)
    if isinstance(command, PathLike):
        return [command]
    if isinstance(command, set | frozenset):
        raise ValueError("A set has no order. Give a list of words.")
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise ValueError(f"{error}. Mend the quoting, or give a list of words.") from None


def _check_json(value: object) -> object:
    try:
        check_depth(value)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise ValueError(f"Not JSON: {error}.") from None
    return value


def _normalize_exit_key(key: object) -> str:
    if key == "default" or (str(key).isdecimal() and int(str(key)) < 256):
        return str(key).lstrip("0") or "0"
    raise ValueError(f"{key!r} is not an exit code. Use 0 to 255, or 'default'.")


Name = Annotated[
    str, must_match(r"\w[\w-]{0,63}", "is not a name. Use up to 64 letters, digits, '_' and '-'.")
]
Text = Annotated[str, must_match(r"[^\0\ud800-\udfff]*", "holds NUL or is not valid Unicode.")]
"""Any text that Postgres and an environment variable can hold."""
PathText = Annotated[Text, BeforeValidator(_path_as_text)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_refuse_lone_string)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_refuse_lone_string)]
Pool = Annotated[str, must_match(SLUG_PATTERN, "is not a pool. Use a-z, 0-9, '_' and '-'.")]
VariableName = Annotated[Text, must_match(r"[^=]+", "cannot name an environment variable.")]
Reference = Annotated[
    str,
    must_match(
        r"index|(input|item|handoff\.[^.]+)(\.[^.]+)*",
        "is not a reference. Use 'input', 'handoff.<name>' or, in a map, 'item' or 'index', "
        "then an optional '.<path>'.",
    ),
]
"""The place of a value in a run, such as `input.topic` or `handoff.plan.tasks.0`."""
Delay = Annotated[
    float,
    Field(ge=0, lt=1e9),
    BeforeValidator(lambda time: time.total_seconds() if isinstance(time, timedelta) else time),
]
"""Seconds, which may be 0. A `timedelta` is converted."""
Seconds = Annotated[Delay, Field(gt=0)]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Parallelism = Annotated[int, Field(ge=1, le=10_000)]
Label = Annotated[
    str,
    must_match(r"[^\0-\x1f\x7f\ud800-\udfff]{1,128}", "must be one line of 1 to 128 characters."),
]
ArtifactName = Annotated[PathText, AfterValidator(_check_artifact_name)]
CommandLine = Annotated[
    tuple[PathText, ...], BeforeValidator(_split_command, json_schema_input_type=list[str] | str)
]
"""A program and its arguments: a list, or a string that is split as a shell would split it."""
ExitRoutes = dict[Annotated[str, BeforeValidator(_normalize_exit_key)], Name]
"""Where a step goes on, by its command's exit code or `default`."""


class InputModel(Model):
    """The base of the models that people write, in which an unknown field is refused as a typo."""

    model_config = ConfigDict(extra="forbid")


class From(InputModel):
    """A value that is looked up when the step starts, written as `{"from": reference}`."""

    reference: Reference = Field(alias="from")
    """`input`, `handoff.<name>` or, in a map, `item` or `index`, with an optional `.<path>`."""
    required: bool = True
    """Whether the step fails or is skipped if the value is absent."""


def _as_from(value: object) -> object:
    if not isinstance(value, str | Mapping | From):
        raise ValueError("Give a reference, such as 'input.files' or 'handoff.plan.tasks'.")
    return {"from": value} if isinstance(value, str) else value


# `faults.path_of` leaves the tags "[key]" and "" out of a fault's path, so unions here use them.
Source = Annotated[From, BeforeValidator(_as_from, json_schema_input_type=From | str), Tag("[key]")]
"""A reference, written bare or as `{"from": ...}`."""
TextOrFrom = Annotated[
    Annotated[PathText, Tag("")] | Source,
    Discriminator(lambda value: "[key]" if isinstance(value, Mapping | From) else ""),
]
"""Literal text, or `{"from": reference}`."""
PlainJson = Annotated[JsonValue, AfterValidator(_check_json)]
"""Any JSON value. Pydantic would also take infinity and lone surrogates, and fail to write them."""
PlainObject = Annotated[dict[str, Any], AfterValidator(_check_json)]
ValueOrFrom = Annotated[
    Annotated[PlainJson, Tag("")] | Source,
    Discriminator(lambda value: "[key]" if isinstance(value, Mapping | From) else ""),
]
"""A literal JSON value, or `{"from": reference}`."""
LIST_OR_SOURCE = Discriminator(
    lambda value: "[key]" if isinstance(value, str | Mapping | From) else ""
)
"""Tells a literal list from a reference to a list, in a union of the two."""
JsonSchema = PlainObject
