"""JSON from users and programs, which may hold NUL, lone surrogates or endless nesting."""

import json
import math
import re
from functools import cache
from typing import Any

from relay_proto.limits import limits

_UNSAFE = re.compile("[\0\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal} is not a finite number")
    return number


DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)
"""Lets raw control characters through in strings, where models and scripts often leave them."""


def parse(text: str) -> Any:
    """The value of `text`. A ValueError says why it has none."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise too_deep_error() from None
    check_depth(value)
    return value


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(limits().json_depth + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    raise too_deep_error()


def dump(value: Any, indent: int | None = None) -> str:
    """JSON that keeps non-ASCII text readable, and that always encodes as UTF-8."""
    text = _encoder(indent).encode(value)
    return text if text.isascii() else _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


@cache
def _encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(ensure_ascii=False, allow_nan=False, indent=indent)


def clean(text: str) -> str:
    """`text` without what Postgres, UTF-8 and environment variables cannot hold."""
    return _UNSAFE.sub("\ufffd", text)


def is_unicode(value: Any) -> bool:
    """Whether no text in it has a lone surrogate."""
    return not _SURROGATE.search(_encoder(None).encode(value))


def too_deep_error() -> ValueError:
    return ValueError(f"it is nested deeper than {limits().describe('json_depth')}")
