"""Choosing events: by their type, and by the values at paths into them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from relay_proto import jsontext
from relay_proto.fields import must_match

OWN_TYPE_PREFIX = "relay."
BOOKKEEPING_PATTERN = r"^relay\.(attempt|body|mailbox|message|trigger|step(?!\.asked))\."
"""Nothing waits for these or fires on them. The index `events_awaitable` leaves them out."""
MAX_PATHS, MAX_VALUE_CHARACTERS = 20, 1000

_BOOKKEEPING = re.compile(BOOKKEEPING_PATTERN)
_STANDARD = re.compile(
    r"id|source|type|subject|time|specversion|data(contenttype|schema)?|trace(parent|state)|relay.*"
)


def is_awaitable(event_type: str) -> bool:
    return not _BOOKKEEPING.match(event_type)


def _awaitable(event_type: str) -> str:
    if not is_awaitable(event_type):
        raise ValueError(
            f"{event_type!r} is Relay's own bookkeeping, which sets nothing going. Use a type such "
            "as 'relay.run.ended', or one that you publish."
        )
    return event_type


def _whole(event_type: str) -> str:
    if event_type.endswith("*"):
        raise ValueError("Name one type, with no '*'.")
    return event_type


TypePattern = Annotated[
    str,
    must_match(
        r"\*|[^\0-\x1f\x7f-\x9f\ud800-\udfff*]{1,256}\*?",
        "is no event type. Give one line of up to 256 characters, with a '*' only at its end.",
    ),
]
"""A type, or the start of one and then `*`."""
AwaitablePattern = Annotated[TypePattern, AfterValidator(_awaitable)]
AwaitableType = Annotated[AwaitablePattern, AfterValidator(_whole)]

EventPath = Annotated[
    str,
    must_match(
        r"(?=.{1,256}$)(data(\.[^.\0-\x1f\ud800-\udfff]+)+|[a-z0-9_]+)",
        "is no path into an event. Use an attribute such as 'subject', or 'data.<field>'.",
    ),
]


def path_warning(path: str) -> str | None:
    """An extension may have any name, so a forgotten `data.` cannot be refused."""
    if "." in path or _STANDARD.fullmatch(path):
        return None
    return f"{path!r} is read as an extension attribute. A field of the data is 'data.{path}'."


def type_matches(pattern: str, event_type: str) -> bool:
    return event_type.startswith(pattern[:-1]) if pattern.endswith("*") else event_type == pattern


def value_at(event: Mapping[str, Any], path: str) -> Any:
    """Raises `LookupError`."""
    value: Any = event
    for part in path.split("."):
        if isinstance(value, list) and part.isascii() and part.isdecimal():
            value = value[int(part)]
        elif isinstance(value, Mapping):
            value = value[part]
        else:
            raise LookupError(path)
    return value


def as_text(value: Any) -> str:
    """Values are compared as text, so that a flag's `42` fits the number and the string."""
    return jsontext.clean(value) if isinstance(value, str) else jsontext.dump(value)


def values_match(wanted: Mapping[str, str], event: Mapping[str, Any]) -> bool:
    try:
        return all(as_text(value_at(event, path)) == text for path, text in wanted.items())
    except LookupError:
        return False
