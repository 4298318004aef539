"""The contracts between Relay's parts: commands, events, errors and subjects."""

import re

__version__ = "0.2.0"


def is_newer(version: str, than: str) -> bool:
    return _rank(version) > _rank(than)


def _rank(version: str) -> tuple[list[int], bool, list[int]]:
    """Orders 0.9.0, 0.10.0rc1, 0.10.0rc2 and 0.10.0 so."""
    release, *preview = re.split(r"a|b|rc|dev", version.partition("+")[0], maxsplit=1)
    return _numbers(release), not preview, _numbers("".join(preview))


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
