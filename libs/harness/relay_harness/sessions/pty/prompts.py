"""Tells from a harness's patterns whether a program waits for input.

In a pattern `^` and `$` are the ends of a row, and a row may or may not end in one space.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from relay_harness.sessions.envelopes import CLOSING, HEADER
from relay_host.terminal.screen import Screen
from relay_host.terminal.snapshots import ALTERNATE_SCREEN


def _wrapped_anywhere(words: str) -> str:
    return "".join(rf"\s*{re.escape(letter)}" for letter in words.replace(" ", ""))


_HEADER, _CLOSING = _wrapped_anywhere(HEADER[1:]), _wrapped_anywhere(CLOSING[1:])
_EDGE = re.compile(rf"\[(?<!\\\[)(?:(?P<closing>{_CLOSING})|{_HEADER}\s)")
"""A header or a closing line, but not one that a body forged."""


class Prompts:
    def __init__(self, screen: Screen, ready: str | None, blocked: str | None) -> None:
        self._screen = screen
        self._ready = re.compile(ready, re.MULTILINE) if ready else None
        self._blocked = re.compile(blocked, re.MULTILINE) if blocked else None
        self._is_used_up = self._mail_quotes_a_dialog = False

    def expect_echo(self, text: str) -> None:
        """A dialog may be drawn over an echo, so it counts there too, unless mail quotes one."""
        if self._blocked and not self._mail_quotes_a_dialog:
            self._mail_quotes_a_dialog = any(map(self._blocked.search, _forms(text)))

    def use_up(self) -> None:
        """The prompt that shows has had its answer."""
        self._is_used_up = True
        self._screen.mark()

    def dialog(self) -> str | None:
        """The rows that `blocked` matches."""
        for found in self._matches(self._blocked, in_echoes=not self._mail_quotes_a_dialog):
            first, last = (found.string.count("\n", 0, offset) for offset in found.span())
            return " ".join(" ".join(found.string.split("\n")[first : last + 1]).split())
        return None

    def shows_one(self) -> bool:
        """A prompt that is used up counts again once it has been drawn anew, or has been away."""
        is_away = True
        for found in self._matches(self._ready, in_echoes=False):
            if not self._is_used_up or self._is_new(found):
                return True
            is_away = False
        if is_away:
            self._is_used_up = False
        return False

    def _matches(self, pattern: re.Pattern[str] | None, in_echoes: bool) -> Iterator[re.Match[str]]:
        """From the bottom up, where the first is usually below all echoes, and the one wanted."""
        if pattern is None:
            return
        for text in _forms(self._screen.text()):
            last_bracket, echoes = max(text.rfind("["), text.rfind("]")), None
            for found in reversed(_all_matches(pattern, text)):
                if not in_echoes and found.start() <= last_bracket:
                    echoes = echoes or _echoes(text, ALTERNATE_SCREEN not in self._screen.modes)
                    if any(found.start() in echo for echo in echoes):
                        continue
                yield found

    def _is_new(self, found: re.Match[str]) -> bool:
        text, shown = found.string, found[0]
        first = found.end() - len(shown.lstrip())
        last = found.start() + len(shown.rstrip()) - 1
        return any(
            self._screen.is_new(text.count("\n", 0, at), at - text.rfind("\n", 0, at) - 1)
            for at in (first, last)
        )


@lru_cache(maxsize=256)
def _all_matches(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """A session looks at one screen several times while it types."""
    return list(pattern.finditer(text))


def _forms(text: str) -> tuple[str, str]:
    return text.replace("\n", " \n") + " ", text


def _echoes(text: str, scrolls: bool) -> list[range]:
    """Where Relay's own texts show, each with the prompt before it."""
    echoes: list[range] = []
    start = None
    for edge in _EDGE.finditer(text):
        if start is None:
            has_lost_its_header = edge["closing"] and scrolls and not echoes
            start = 0 if has_lost_its_header else text.rfind("\n", 0, edge.start()) + 1
        if edge["closing"]:
            echoes.append(range(start, edge.end()))
            start = None
        else:  # With no closing line, only the header is known to be an echo.
            echoes.append(range(text.rfind("\n", 0, edge.start()) + 1, edge.end()))
    return echoes
