"""Reads the values of flags that take environment variables, JSON or a long text.

These are apart from `flags`, which every command imports, because they import the SDK.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relay.arguments import absolute_path
from relay_host.files import read_json, read_text
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest


def read_env(entries: Sequence[str]) -> dict[str, str]:
    """Return the variables that `--env` gives. A bare NAME takes its value from this process."""
    env = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not name:
            raise InvalidRequest("--env takes NAME or NAME=VALUE, and the name is missing.")
        if not equals and name not in os.environ:
            raise InvalidRequest(f"--env {name}: it is not set here. Set it, or give {name}=VALUE.")
        env[name] = value if equals else os.environ[name]
    return env


def read_text_flag(text: str) -> str:
    """Return the text itself, or the contents of `@FILE`, or of stdin for `@-`.

    `@@` stands for a leading `@`.
    """
    if text.startswith("@@") or not text.startswith("@"):
        return text.removeprefix("@")
    try:
        return read_text(_file_named_by(text))
    except ValueError as error:
        raise InvalidRequest(f"{error} To begin a text with @, write @@.") from None


def read_json_flag(text: str) -> Any:
    """Parse JSON from the text itself, from `@FILE`, or from stdin for `@-`.

    Raises `ValueError`, so that the caller can name its flag in the refusal.
    """
    if text.startswith("@"):
        return read_json(_file_named_by(text))
    try:
        return jsontext.parse(text)
    except ValueError as error:
        raise ValueError(f"Not JSON: {error}. For a file, use @.") from None


def _file_named_by(text: str) -> Path:
    return absolute_path("/dev/stdin" if text == "@-" else text[1:])
