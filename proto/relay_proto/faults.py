"""Faults, each of which says what is wrong in one place of some input.

An error carries all the faults that were found. The functions here word Pydantic's errors for the
person or the model that wrote the input.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError, field_validator
from pydantic_core import ErrorDetails

from relay_proto.model import SLUG_PATTERN, Model


class Fault(Model):
    """One thing that is wrong in some input, and where."""

    path: str
    """The place, with dots between its parts, such as `input.topic`. It is empty for the whole."""
    message: str
    """What is wrong there, and what to write instead."""

    @field_validator("path", "message", mode="before")
    @classmethod
    def _escape_surrogates(cls, text: object) -> object:
        return text.encode(errors="backslashreplace").decode() if isinstance(text, str) else text

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or the few that exist.

    The sentence starts with a space, and is empty if there is nothing to offer.
    """
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f" Did you mean {nearest[0]!r}?"
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= 12 else ""


def faults_of(error: ValidationError, under: str = "", fields: Iterable[str] = ()) -> list[Fault]:
    """Convert Pydantic's errors to faults.

    `under` starts each path, and `fields` are the names to offer for an unknown field.
    """
    return [
        Fault(path=path_of((under, *details["loc"])), message=message_of(details, fields))
        for details in error.errors()
    ]


def path_of(location: Iterable[str | int]) -> str:
    """Join a location into a path, without the parts that Pydantic adds for keys and unions."""
    return ".".join(str(part) for part in location if part not in ("", "[key]"))


def message_of(details: ErrorDetails, fields: Iterable[str] = ()) -> str:
    """Word one of Pydantic's errors in the terms of whoever wrote the input."""
    if details["type"] == "extra_forbidden":
        name = str(details["loc"][-1])
        known = list(fields)
        if name in known:  # The field exists, but at another level.
            return "Unknown field."
        return "Unknown field." + did_you_mean(name, known)
    if details.get("ctx") == {"pattern": SLUG_PATTERN}:
        return "Use up to 64 of A-Z, a-z, 0-9, '_' and '-', and start with a letter or digit."
    if details["type"] in ("tuple_type", "set_type", "frozen_set_type"):
        return "Input should be a valid list"
    if details["type"] in ("model_type", "model_attributes_type"):
        return "Input should be an object with named fields"
    if details["type"] in ("too_short", "too_long"):
        message = re.sub("^(Tuple|Set|Frozenset)", "List", details["msg"])
        return message.replace(" after validation", "")
    return details["msg"].removeprefix("Value error, ")
