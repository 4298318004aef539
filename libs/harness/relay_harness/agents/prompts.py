"""Tells from a harness's patterns whether a program waits for input. In them `^` and `$` are the
ends of a row, and a pattern may or may not count on a space after a prompt."""

import re

from relay_harness.agents.envelopes import CLOSING, HEADER
from relay_harness.agents.screen import Screen

_HEADER, _CLOSING = (
    r"\s*".join(map(re.escape, words.replace(" ", ""))) for words in (HEADER, CLOSING)
)
"""As they show, which may be wrapped anywhere."""
_EDGE = re.compile(rf"(?P<closing>{_CLOSING})|{_HEADER}\s")


class Prompts:
    def __init__(self, screen: Screen, ready: str | None, blocked: str | None) -> None:
        self._screen = screen
        self._ready = re.compile(ready, re.MULTILINE) if ready else None
        self._blocked = re.compile(blocked, re.MULTILINE) if blocked else None
        self._wants_a_new_one = self._mail_quotes_a_dialog = False

    def expect_echo(self, text: str) -> None:
        """From a text that looks like a dialog on, dialogs count only outside Relay's texts."""
        if self._blocked and not self._mail_quotes_a_dialog:
            forms = (*_forms(text), text.replace("\n", " "))
            self._mail_quotes_a_dialog = any(map(self._blocked.search, forms))

    def use_up(self) -> None:
        """The prompt that shows has had its answer."""
        self._wants_a_new_one = True
        self._screen.mark()

    def dialog(self) -> str | None:
        """The rows that `blocked` matches."""
        if not self._blocked:
            return None
        text = self._screen.text()
        for form in _forms(_without_echoes(text) if self._mail_quotes_a_dialog else text):
            if found := self._blocked.search(form):
                first, last = (form.count("\n", 0, offset) for offset in found.span())
                return " ".join(" ".join(text.split("\n")[first : last + 1]).split())
        return None

    def shows_one(self) -> bool:
        """A prompt that is used up counts again once it has been drawn anew, or has been away."""
        assert self._ready
        any_shows = False
        for form in _forms(_without_echoes(self._screen.text())):
            for found in self._ready.finditer(form):
                any_shows = True
                if not self._wants_a_new_one or self._is_new(found):
                    return True
        self._wants_a_new_one &= any_shows
        return False

    def _is_new(self, found: re.Match[str]) -> bool:
        text, shown = found.string, found[0]
        first = found.end() - len(shown.lstrip())
        last = found.start() + len(shown.rstrip()) - 1
        return any(
            self._screen.is_new(text.count("\n", 0, at), at - text.rfind("\n", 0, at) - 1)
            for at in (first, last)
        )


def _forms(text: str) -> tuple[str, str]:
    return text, text.replace("\n", " \n") + " "


def _without_echoes(text: str) -> str:
    """Blots out Relay's texts, with the prompt before each. Every character keeps its place."""
    parts: list[str] = []
    done, start = 0, None
    for edge in _EDGE.finditer(text):
        row_start = max(done, text.rfind("\n", 0, edge.start()) + 1)
        if not edge["closing"]:
            start = row_start if start is None else start
            continue
        if start is None:  # Its header has scrolled away, or is in a form of the program's own.
            start = row_start if done else 0
        parts += [text[done:start], _blot(text[start : edge.end()])]
        done, start = edge.end(), None
    if start is not None:  # Only the header is known to be an echo.
        end = text.index("[", start) + 1
        parts += [text[done:start], _blot(text[start:end])]
        done = end
    return "".join(parts) + text[done:]


def _blot(text: str) -> str:
    return "\n".join(["\0" * len(row) for row in text.split("\n")])
