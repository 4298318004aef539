"""Reading what is typed after a flag that takes variables, JSON or a long text."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relay.arguments import absolute_path
from relay_host.files import read_json, read_text
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest


def read_env(given: Sequence[str]) -> dict[str, str]:
    env = {}
    for name, equals, value in (entry.partition("=") for entry in given):
        if not name:
            raise InvalidRequest("--env takes NAME or NAME=VALUE, and the name is missing.")
        if not equals and name not in os.environ:
            raise InvalidRequest(f"--env {name}: it is not set here. Set it, or give {name}=VALUE.")
        env[name] = value if equals else os.environ[name]
    return env


def read_text_flag(text: str) -> str:
    """The text itself, `@FILE`, or `@-` for stdin. `@@` stands for a leading `@`."""
    if text.startswith("@@") or not text.startswith("@"):
        return text.removeprefix("@")
    try:
        return read_text(_file_named_by(text))
    except ValueError as error:
        raise InvalidRequest(f"{error} To begin a text with @, write @@.") from None


def read_json_flag(text: str) -> Any:
    """JSON, `@FILE`, or `@-` for stdin. Raises `ValueError`."""
    if text.startswith("@"):
        return read_json(_file_named_by(text))
    try:
        return jsontext.parse(text)
    except ValueError as error:
        raise ValueError(f"Not JSON: {error}. For a file, use @.") from None


def _file_named_by(text: str) -> Path:
    return absolute_path("/dev/stdin" if text == "@-" else text[1:])
