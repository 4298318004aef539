"""The contracts between Relay's parts, as Pydantic models. It imports no other package of ours.

Each feature has a package: `runs`, `agents`, `messages`, `planrelay`, `events` and `workspaces`.
They use the same file names:

    values.py: The names, options and other values that the feature's models share.
    commands.py: What services are asked to do, with the answers that only services read.
    events.py: What the log stores.
    views.py: What callers are told.
    requests.py: The bodies of HTTP requests. A feature with few has them in commands.py.

The modules here serve all features. Start with `streams.py`, and then read `decider.py`.
"""

import re

__version__ = "0.2.0"


def is_newer(version: str, than: str) -> bool:
    """Return whether `version` is a later release of Relay than `than`."""
    return _rank(version) > _rank(than)


def _rank(version: str) -> tuple[list[int], bool, list[int]]:
    """Return a key that sorts 0.9.0, 0.10.0rc1, 0.10.0rc2 and 0.10.0 in that order."""
    release, *preview = re.split(r"a|b|rc|dev", version.partition("+")[0], maxsplit=1)
    return _numbers(release), not preview, _numbers("".join(preview))


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
