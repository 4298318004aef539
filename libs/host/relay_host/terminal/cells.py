"""The cells of a screen. Equal ones are one object, which keeps a screen small and quick.

A cell's `bg` holds the SGR parameters of its background, and its `fg` all the others, so that a
snapshot can give back the very colours that the program asked for.
"""

import re
from functools import lru_cache

from pyte.screens import Char

_PARAMETER = re.compile(r"[345]8;(?:5;\d{1,3}|2(?:;\d{0,3}){3})|[\d:]{1,24}|(?<![^;])(?![^;])")
_FLAGS = {1, 2, 3, 4, 5, 7, 8, 9}
_ENDED_BY = {22: (1, 2), 23: (3,), 24: (4,), 25: (5,), 27: (7,), 28: (8,), 29: (9,)}
_FOREGROUNDS = {*range(30, 39), *range(90, 98)}
_BACKGROUNDS = {*range(40, 49), *range(100, 108)}
_FOREGROUND, _BACKGROUND = 39, 49


@lru_cache(maxsize=16384)
def cell(data: str, fg: str, bg: str) -> Char:
    return Char(data, fg, bg)


BLANK = cell(" ", "", "")


def style_of(char: Char) -> str:
    """The SGR parameters that give its style, whatever the style was before."""
    return ";".join(filter(None, ["0", char.fg, char.bg]))


def restyled(pen: Char, parameters: str) -> Char:
    return _pen(f"{style_of(pen)};{parameters[:200]}")


@lru_cache(maxsize=4096)
def _pen(parameters: str) -> Char:
    style: dict[int, str] = {}
    for parameter in _PARAMETER.findall(parameters):
        code = 24 if parameter == "4:0" else int(re.split("[:;]", parameter)[0] or 0)
        if code == 0:
            style.clear()
        elif code in _FLAGS:
            style[code] = parameter
        elif code in _FOREGROUNDS:
            style[_FOREGROUND] = parameter
        elif code in _BACKGROUNDS:
            style[_BACKGROUND] = parameter
        else:
            for ended in _ENDED_BY.get(code, (code,)):
                style.pop(ended, None)
    background = style.pop(_BACKGROUND, "")
    return cell(" ", ";".join(style[code] for code in sorted(style)), background)
