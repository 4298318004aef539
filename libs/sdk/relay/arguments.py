"""Python does not check the keywords that a `TypedDict` describes."""

import os
from collections.abc import Mapping
from pathlib import Path

from relay_proto.errors import InvalidRequest
from relay_proto.faults import did_you_mean


def check_keywords(given: Mapping[str, object], options: type) -> None:
    names = options.__annotations__
    if unknown := min(given.keys() - names.keys(), default=None):
        raise TypeError(f"There is no option {unknown!r}.{did_you_mean(unknown, names)}")


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InvalidRequest("The current folder has been deleted. Change to another.") from None


StrPath = str | os.PathLike[str]


def absolute_path(path: StrPath) -> Path:
    """A path as someone typed it. The `~` of an unknown user stays text, as in a shell."""
    typed = Path(os.path.expanduser(path))  # noqa: PTH111
    return typed if typed.is_absolute() else current_folder() / typed


def existing_folder(given: StrPath, option: str) -> Path:
    folder = absolute_path(given)
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise InvalidRequest(f"{folder} is not a folder. Correct {option}.")
    return folder.resolve()
