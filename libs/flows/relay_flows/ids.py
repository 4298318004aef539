"""The ids of steps in a run. `waves[3].gate` is the step `gate` in the scope `waves[3].`.

The scope of the flow's own steps is empty. Each iteration of a loop and each item of a map has one.
"""

import re
from collections.abc import Iterator

_INDEX = re.compile(r"\[(\d+)\]")


def scope_of(id: str) -> str:
    return id[: id.rfind(".") + 1]


def name_of(id: str) -> str:
    return id[id.rfind(".") + 1 :]


def body_scope(id: str, index: int) -> str:
    return f"{id}[{index}]."


def owner_of(scope: str) -> tuple[str, int]:
    """The loop or map that a scope belongs to, and its index there."""
    id, _, index = scope[:-2].rpartition("[")
    return id, int(index)


def enclosing_scopes(scope: str) -> Iterator[str]:
    """A scope, then each that holds it."""
    while scope:
        yield scope
        scope = scope_of(scope[:-1])
    yield scope


def is_within(id: str, outer: str) -> bool:
    """Whether it is `outer`, or lies in that loop, map or body."""
    return f"{id}.".startswith((f"{outer}.", f"{outer}["))


def path_of(id: str) -> str:
    """Its place in the flow, which all iterations and items share: `waves.gate`."""
    return _INDEX.sub("", id)


def indexes_of(id: str) -> list[str]:
    return _INDEX.findall(id)


def artifact_folder(scope: str) -> str:
    return scope.replace("[", "/").replace("].", "/")
