"""Values that fit a schema, and that Postgres, UTF-8 or JSON may not hold."""

import json
import math
from dataclasses import replace

_IN_JSON = {str: ("a\0", "a\ud800"), int: (10**30, math.inf)}
_DEEP = json.loads("[" * 300 + "]" * 300)
_IN_URLS = {"string": ("a\0", "a\ud800", "a" * 9000), "integer": (10**30,), "number": (math.nan,)}


def spoiled(request, parameters):
    """For each way to spoil one place, a function that does it to a request of this shape."""
    for parameter in parameters:
        if (part := parameter.get("in")) in ("path", "query"):
            for bad in _IN_URLS.get(parameter["schema"].get("type"), ()):
                yield _setter(part, (parameter["name"],), bad)
    for place, value in _places(request.body):
        for bad in _IN_JSON.get(type(value), ()):
            yield _setter("body", place, bad)
        if isinstance(value, dict):
            for bad in _IN_JSON[str]:
                yield _setter("body", (*place, bad), next(iter(value.values()), "a"))
            yield _setter("body", (*place, "deep"), _DEEP)


def _setter(part, place, bad):
    return lambda request: replace(request, **{part: _with(getattr(request, part), place, bad)})


def _places(value, place=()):
    yield place, value
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(member, (*place, key))


def _with(value, place, new):
    key, *below = place
    copy = value.copy()
    copy[key] = _with(value[key], below, new) if below else new
    return copy
