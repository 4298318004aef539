"""Reading what is typed after `--env`, `--input` and `--answers`."""

import os
from collections.abc import Sequence
from typing import Any

from relay.loading import absolute
from relay_harness.userfiles import read_json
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


def read_json_flag(text: str) -> Any:
    """JSON, `@FILE`, or `@-` for stdin. Raises `ValueError`."""
    if text.startswith("@"):
        return read_json(absolute("/dev/stdin" if text == "@-" else text[1:]))
    try:
        return jsontext.parse(text)
    except ValueError as error:
        raise ValueError(f"Not JSON: {error}. For a file, use @.") from None
