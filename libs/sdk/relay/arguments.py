"""Checks and converts the keyword options and the paths that users pass to the SDK and the CLI."""

import os
from collections.abc import Mapping
from pathlib import Path

from relay_proto.errors import InvalidRequest
from relay_proto.faults import did_you_mean

StrPath = str | os.PathLike[str]


def check_keywords(given: Mapping[str, object], options: type) -> None:
    """Raise `TypeError` for a keyword that the `TypedDict` `options` lacks, as Python does not."""
    names = options.__annotations__
    if unknown := min(given.keys() - names.keys(), default=None):
        raise TypeError(f"There is no option {unknown!r}.{did_you_mean(unknown, names)}")


def current_folder() -> Path:
    """Return the working directory, or refuse if it has been deleted."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InvalidRequest("The current folder has been deleted. Change to another.") from None


def absolute_path(path: StrPath) -> Path:
    """Expand `~` and make the path absolute. An unknown user's `~` stays text, as in a shell."""
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser would raise)
    return expanded if expanded.is_absolute() else current_folder() / expanded


def existing_folder(given: StrPath, option: str) -> Path:
    """Return the real path of a folder. If there is none, refuse and name the `option` at fault."""
    folder = absolute_path(given)
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise InvalidRequest(f"{folder} is not a folder. Correct {option}.")
    return folder.resolve()
