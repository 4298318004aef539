"""Matches events by their type, and by the values at paths into them.

Triggers, `wait` steps and webhooks all choose their events this way.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from relay_proto import jsontext
from relay_proto.fields import must_match

OWN_TYPE_PREFIX = "relay."
BOOKKEEPING_PATTERN = r"^relay\.(attempt|body|mailbox|message|trigger|step(?!\.asked))\."
"""The types that nothing may wait for or fire on. The index `events_awaitable` leaves them out."""
MAX_PATHS = 20
MAX_VALUE_CHARACTERS = 1000

_BOOKKEEPING = re.compile(BOOKKEEPING_PATTERN)
_STANDARD_ATTRIBUTE = re.compile(
    r"id|source|type|subject|time|specversion|data(contenttype|schema)?|trace(parent|state)|relay.*"
)


def is_awaitable(event_type: str) -> bool:
    """Return whether a `wait` step or a trigger may take events of this type."""
    return not _BOOKKEEPING.match(event_type)


def _check_awaitable(event_type: str) -> str:
    if not is_awaitable(event_type):
        raise ValueError(
            f"{event_type!r} is Relay's own bookkeeping, which sets nothing going. Use a type such "
            "as 'relay.run.ended', or one that you publish."
        )
    return event_type


def _refuse_wildcard(event_type: str) -> str:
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
"""An event type, or the start of one followed by `*`."""
AwaitablePattern = Annotated[TypePattern, AfterValidator(_check_awaitable)]
AwaitableType = Annotated[AwaitablePattern, AfterValidator(_refuse_wildcard)]

EventPath = Annotated[
    str,
    must_match(
        r"(?=.{1,256}$)(data(\.[^.\0-\x1f\ud800-\udfff]+)+|[a-z0-9_]+)",
        "is no path into an event. Use an attribute such as 'subject', or 'data.<field>'.",
    ),
]
"""A place in a CloudEvent: an attribute such as `subject`, or `data.<field>`."""


def path_warning(path: str) -> str | None:
    """Return a warning for a path that may lack its `data.`, or else None.

    An extension attribute may have any name, so such a path cannot be refused.
    """
    if "." in path or _STANDARD_ATTRIBUTE.fullmatch(path):
        return None
    return f"{path!r} is read as an extension attribute. A field of the data is 'data.{path}'."


def type_matches(pattern: str, event_type: str) -> bool:
    """Return whether an event type matches a `TypePattern`."""
    return event_type.startswith(pattern[:-1]) if pattern.endswith("*") else event_type == pattern


def value_at(event: Mapping[str, Any], path: str) -> Any:
    """Return the value at a path into an event, or raise `LookupError`."""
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
    """Return a value as text to compare, so that a flag's `42` matches a number and a string."""
    return jsontext.clean(value) if isinstance(value, str) else jsontext.dump(value)


def values_match(expected: Mapping[str, str], event: Mapping[str, Any]) -> bool:
    """Return whether the event has the expected text at every path."""
    try:
        return all(as_text(value_at(event, path)) == text for path, text in expected.items())
    except LookupError:
        return False
