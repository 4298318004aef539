"""The ids of steps in a run, and the functions that take them apart.

The id `waves[3].gate` is the step named `gate` in the scope `waves[3].`. Each iteration of a loop
and each item of a map has a scope. The scope of the flow's own steps is the empty string. A path is
an id without its indexes: `waves.gate`.
"""

import re
from collections.abc import Iterator

_INDEX = re.compile(r"\[(\d+)\]")


def scope_of(id: str) -> str:
    """Return the scope of an id: `waves[3].` for `waves[3].gate`."""
    return id[: id.rfind(".") + 1]


def name_of(id: str) -> str:
    """Return the step's name: `gate` for `waves[3].gate`."""
    return id[id.rfind(".") + 1 :]


def body_scope(id: str, index: int) -> str:
    """Return the scope of one iteration or item of the loop or map `id`."""
    return f"{id}[{index}]."


def owner_of(scope: str) -> tuple[str, int]:
    """Return the id of the loop or map that a scope belongs to, and the scope's index."""
    id, _, index = scope[:-2].rpartition("[")
    return id, int(index)


def enclosing_scopes(scope: str) -> Iterator[str]:
    """Yield a scope, and then each scope around it, ending with the flow's own."""
    while scope:
        yield scope
        scope = scope_of(scope[:-1])
    yield scope


def is_within(id: str, outer: str) -> bool:
    """Return whether `id` is `outer`, or lies inside that loop, map or body."""
    return f"{id}.".startswith((f"{outer}.", f"{outer}["))


def path_of(id: str) -> str:
    """Return the step's place in the flow, which all iterations and items share: `waves.gate`."""
    return _INDEX.sub("", id)


def indexes_of(id: str) -> list[str]:
    """Return the indexes in an id, the outermost first."""
    return _INDEX.findall(id)


def artifact_folder(scope: str) -> str:
    """Return the folder of a scope's artifacts: `waves/3/` for `waves[3].`."""
    return scope.replace("[", "/").replace("].", "/")
