"""Reads and writes JSON from users and models, which may hold NUL, lone surrogates or deep nesting.

Postgres, UTF-8 and Python's recursion limit each fail on one of those, so they are handled here.
"""

import json
import math
import re
from functools import cache
from typing import Any

from relay_proto.limits import limits

_UNSAFE = re.compile("[\0\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _parse_finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal} is not a finite number")
    return number


DECODER = json.JSONDecoder(parse_float=_parse_finite, parse_constant=_parse_finite, strict=False)
"""Lets raw control characters through in strings, where models and scripts often leave them."""


def parse(text: str) -> Any:
    """Parse JSON, or raise a `ValueError` that says what is wrong with it."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise too_deep_error() from None
    check_depth(value)
    return value


def check_depth(value: Any) -> None:
    """Raise `ValueError` if a value is nested deeper than the limit."""
    level = [value]
    for _ in range(limits().json_depth + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    raise too_deep_error()


def dump(value: Any, indent: int | None = None) -> str:
    """Write JSON that keeps non-ASCII text readable, and that always encodes as UTF-8."""
    text = _encoder(indent).encode(value)
    return text if text.isascii() else _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


@cache
def _encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(ensure_ascii=False, allow_nan=False, indent=indent)


def clean(text: str) -> str:
    """Replace the characters that Postgres, UTF-8 or an environment variable cannot hold."""
    return _UNSAFE.sub("\ufffd", text)


def is_unicode(value: Any) -> bool:
    """Return whether no text in a value has a lone surrogate."""
    return not _SURROGATE.search(_encoder(None).encode(value))


def too_deep_error() -> ValueError:
    """Return the error for a value that is nested deeper than the limit."""
    return ValueError(f"it is nested deeper than {limits().describe('json_depth')}")
