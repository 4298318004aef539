"""TODO: what this module holds."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError, field_validator
from pydantic_core import ErrorDetails

from relay_proto.model import SLUG_PATTERN, Model


class Fault(Model):
    """One thing that is wrong, and where."""

    path: str
    message: str

    @field_validator("path", "message", mode="before")
    @classmethod
    def _encodes(cls, text: object) -> object:
        return text.encode(errors="backslashreplace").decode() if isinstance(text, str) else text

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest name or the few that exist."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f" Did you mean {nearest[0]!r}?"
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= 12 else ""


def faults_of(error: ValidationError, under: str = "", fields: Iterable[str] = ()) -> list[Fault]:
    """Pydantic's errors as faults. `fields` are the names to offer for an unknown one."""
    return [
        Fault(path=path_of((under, *item["loc"])), message=message_of(item, fields))
        for item in error.errors()
    ]


def path_of(location: Iterable[str | int]) -> str:
    """Without the parts that Pydantic adds for a key, or for a member of a union."""
    return ".".join(str(part) for part in location if part not in ("", "[key]"))


def message_of(item: ErrorDetails, fields: Iterable[str] = ()) -> str:
    """One of Pydantic's errors, in the words of whoever wrote the input."""
    if item["type"] == "extra_forbidden":
        name, known = str(item["loc"][-1]), list(fields)
        # A name that is among them belongs at another level.
        return "Unknown field." + ("" if name in known else did_you_mean(name, known))
    if item.get("ctx") == {"pattern": SLUG_PATTERN}:
        return "Use up to 64 of A-Z, a-z, 0-9, '_' and '-', and start with a letter or digit."
    if item["type"] in ("tuple_type", "set_type", "frozen_set_type"):
        return "Input should be a valid list"
    if item["type"] in ("model_type", "model_attributes_type"):
        return "Input should be an object with named fields"
    if item["type"] in ("too_short", "too_long"):
        return re.sub("^(Tuple|Set|Frozenset)", "List", item["msg"]).replace(
            " after validation", ""
        )
    return item["msg"].removeprefix("Value error, ")
