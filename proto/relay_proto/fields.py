"""The types of the fields that people write. Each refusal says what to write instead."""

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

STORED = "stored"
"""The context for validating a stored flow, which must open whatever a newer rule refuses."""
_SHELL_OPERATOR = re.compile(r"^[|<&]$|&&|\|\||;$|^[12&]?>(?!=)")
"""In the unquoted part of a word. `a>=1` and `a|b` are common arguments, and do not count."""
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_WORD_WITH_ITS_QUOTES = re.compile(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+""", re.DOTALL)


def must_match(pattern: str, advice: str) -> AfterValidator:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"{text[:80]!r} {advice}")
        return text

    return AfterValidator(check)


def _inside_the_folder(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or not name.isprintable():
        raise ValueError(f"{name!r} must stay in the run's folder. Use a path like 'report.md'.")
    if len(name.encode()) > 200:
        raise ValueError("Use a name of at most 200 bytes.")
    return str(path)


def _path_as_text(value: object) -> object:
    return fspath(value) if isinstance(value, PathLike) else value


def _not_one_string(value: object) -> object:
    if isinstance(value, str):
        raise ValueError(
            f"Give a list, such as {[part.strip() for part in value[:80].split(',')]}."
        )
    return value


def _refuse_shell_operators(command: str) -> None:
    """As an argument, `&&` would let a step succeed without running what follows it."""
    for word in _WORD_WITH_ITS_QUOTES.findall(command):
        if _SHELL_OPERATOR.search(_QUOTED.sub("_", word)):
            raise ValueError(
                f"There is no shell, so {word!r} would be passed on as an argument. "
                'To get one, write run=["sh", "-c", "..."]. If it is an argument, quote it.'
            )


def _words(command: object, info: ValidationInfo) -> object:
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


def _plain_value(value: object) -> object:
    try:
        check_depth(value)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise ValueError(f"Not JSON: {error}.") from None
    return value


def _exit_key(key: object) -> str:
    if key == "default" or (str(key).isdecimal() and int(str(key)) < 256):
        return str(key).lstrip("0") or "0"
    raise ValueError(f"{key!r} is not an exit code. Use 0 to 255, or 'default'.")


Name = Annotated[
    str, must_match(r"\w[\w-]{0,63}", "is not a name. Use up to 64 letters, digits, '_' and '-'.")
]
Text = Annotated[str, must_match(r"[^\0\ud800-\udfff]*", "holds NUL or is not valid Unicode.")]
PathText = Annotated[Text, BeforeValidator(_path_as_text)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_not_one_string)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_not_one_string)]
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
Delay = Annotated[
    float,
    Field(ge=0, lt=1e9),
    BeforeValidator(lambda time: time.total_seconds() if isinstance(time, timedelta) else time),
]
Seconds = Annotated[Delay, Field(gt=0)]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Parallelism = Annotated[int, Field(ge=1, le=10_000)]
Label = Annotated[
    str,
    must_match(r"[^\0-\x1f\x7f\ud800-\udfff]{1,128}", "must be one line of 1 to 128 characters."),
]
ArtifactName = Annotated[PathText, AfterValidator(_inside_the_folder)]
CommandLine = Annotated[
    tuple[PathText, ...], BeforeValidator(_words, json_schema_input_type=list[str] | str)
]
ExitRoutes = dict[Annotated[str, BeforeValidator(_exit_key)], Name]


class InputModel(Model):
    """People write these, so an unknown field is a typo."""

    model_config = ConfigDict(extra="forbid")


class From(InputModel):
    """A value that is looked up when the step starts."""

    reference: Reference = Field(alias="from")
    required: bool = True


def _as_from(value: object) -> object:
    if not isinstance(value, str | Mapping | From):
        raise ValueError("Give a reference, such as 'input.files' or 'handoff.plan.tasks'.")
    return {"from": value} if isinstance(value, str) else value


# These tags are left out of a fault's path.
Source = Annotated[From, BeforeValidator(_as_from, json_schema_input_type=From | str), Tag("[key]")]
"""A reference, written bare or as `{"from": ...}`."""
TextOrFrom = Annotated[
    Annotated[PathText, Tag("")] | Source,
    Discriminator(lambda value: "[key]" if isinstance(value, Mapping | From) else ""),
]
PlainJson = Annotated[JsonValue, AfterValidator(_plain_value)]
"""Pydantic takes infinity and lone surrogates for JSON, but cannot write them as that."""
PlainObject = Annotated[dict[str, Any], AfterValidator(_plain_value)]
ValueOrFrom = Annotated[
    Annotated[PlainJson, Tag("")] | Source,
    Discriminator(lambda value: "[key]" if isinstance(value, Mapping | From) else ""),
]
LIST_OR_SOURCE = Discriminator(
    lambda value: "[key]" if isinstance(value, str | Mapping | From) else ""
)
DEFAULT_POOL = "default"

PermissionMode = Literal["read-only", "edit", "full"]
Billing = Literal["subscription", "api"]
JsonSchema = PlainObject
