"""How deeply the caller is nested in the steps of other runs."""

import os

from relay_proto.errors import InvalidSettings
from relay_proto.runs.values import DEPTH_VARIABLE


def caller_depth() -> int:
    """Return the depth of a run that this process starts: 0, unless the process is a step's."""
    given = os.environ.get(DEPTH_VARIABLE) or "0"
    if not (given.isdecimal() and len(given) < 5):
        raise InvalidSettings(f"{DEPTH_VARIABLE} is {given!r}. Relay sets it for steps: unset it.")
    return int(given)
