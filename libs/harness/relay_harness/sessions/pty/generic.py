"""Drives any program on a terminal, knowing only its silence and its harness's patterns.

This is the `pty` session of an agent that has no vendor. In a pattern, `^` and `$` are the ends of
a row, and a row may or may not end in one space.

A program may be a shell if its prompt ends in `$`, `#` or `%`, or if the program or a process under
it is a shell or forwards its input, as `ssh`, `docker`, `kubectl`, `sudo` and `tmux` do.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from relay_harness.sessions.base import SessionObserver, TurnReport
from relay_harness.sessions.envelopes import CLOSING, HEADER
from relay_harness.sessions.launch import LaunchSpec
from relay_harness.sessions.pty.base import BUSY, IDLE, ActivityReading, TerminalSession
from relay_harness.sessions.pty.submission import Submission
from relay_host.terminal.screen import ALTERNATE_SCREEN, Screen
from relay_host.terminal.shells import is_shell_prompt, leads_to_shell
from relay_proto.agents.values import AgentActivity, TurnStatus
from relay_proto.messages.values import DeliveryReceipt


def _allowing_line_wraps(words: str) -> str:
    return "".join(rf"\s*{re.escape(letter)}" for letter in words.replace(" ", ""))


_HEADER = _allowing_line_wraps(HEADER[1:])
_CLOSING = _allowing_line_wraps(CLOSING[1:])
_ENVELOPE_EDGE = re.compile(rf"\[(?<!\\\[)(?:(?P<closing>{_CLOSING})|{_HEADER}\s)")
"""Matches an envelope's header or closing line, but not one that a body has forged."""


class PromptMatcher:
    """Finds a harness's `ready` and `blocked` patterns on a screen.

    The program may echo a message, and the message may quote a prompt or a dialog, so a match
    inside an echo usually does not count.
    """

    def __init__(self, screen: Screen, ready: str | None, blocked: str | None) -> None:
        self._screen = screen
        self._ready = re.compile(ready, re.MULTILINE) if ready else None
        self._blocked = re.compile(blocked, re.MULTILINE) if blocked else None
        self._is_answered = False
        self._message_quotes_a_dialog = False

    def expect_echo(self, text: str) -> None:
        """Note a text that is about to be typed.

        A dialog may be drawn over an echo, so it counts there too, unless a message has quoted one.
        """
        if self._blocked and not self._message_quotes_a_dialog:
            self._message_quotes_a_dialog = any(
                map(self._blocked.search, _with_and_without_trailing_spaces(text))
            )

    def mark_prompt_answered(self) -> None:
        """Stop counting the prompt that shows now, since it has had its answer."""
        self._is_answered = True
        self._screen.mark()

    def dialog(self) -> str | None:
        """Return the text of the rows that `blocked` matches, or None."""
        for found in self._matches(self._blocked, in_echoes=not self._message_quotes_a_dialog):
            first, last = (found.string.count("\n", 0, offset) for offset in found.span())
            return " ".join(" ".join(found.string.split("\n")[first : last + 1]).split())
        return None

    def shows_prompt(self) -> bool:
        """Return whether a prompt waits for input.

        A prompt that was answered counts again once it has been drawn anew, or has been off the
        screen.
        """
        is_away = True
        for found in self._matches(self._ready, in_echoes=False):
            if not self._is_answered or self._is_new(found):
                return True
            is_away = False
        if is_away:
            self._is_answered = False
        return False

    def _matches(self, pattern: re.Pattern[str] | None, in_echoes: bool) -> Iterator[re.Match[str]]:
        """Yield matches from the bottom up, since the lowest is usually below all echoes."""
        if pattern is None:
            return
        for text in _with_and_without_trailing_spaces(self._screen.text()):
            last_bracket = max(text.rfind("["), text.rfind("]"))
            echoes = None
            for found in reversed(_all_matches(pattern, text)):
                if not in_echoes and found.start() <= last_bracket:
                    echoes = echoes or _echo_ranges(
                        text, ALTERNATE_SCREEN not in self._screen.modes
                    )
                    if any(found.start() in echo for echo in echoes):
                        continue
                yield found

    def _is_new(self, found: re.Match[str]) -> bool:
        text = found.string
        shown = found[0]
        first = found.end() - len(shown.lstrip())
        last = found.start() + len(shown.rstrip()) - 1
        return any(
            self._screen.is_new(
                text.count("\n", 0, offset), offset - text.rfind("\n", 0, offset) - 1
            )
            for offset in (first, last)
        )


@lru_cache(maxsize=256)
def _all_matches(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Find all matches. They are cached, since a session checks one screen several times."""
    return list(pattern.finditer(text))


def _with_and_without_trailing_spaces(text: str) -> tuple[str, str]:
    return text.replace("\n", " \n") + " ", text


def _echo_ranges(text: str, scrolls: bool) -> list[range]:
    """Return where Relay's own texts show, each with the prompt before it."""
    echoes: list[range] = []
    start = None
    for edge in _ENVELOPE_EDGE.finditer(text):
        if start is None:
            has_lost_its_header = edge["closing"] and scrolls and not echoes
            start = 0 if has_lost_its_header else text.rfind("\n", 0, edge.start()) + 1
        if edge["closing"]:
            echoes.append(range(start, edge.end()))
            start = None
        else:  # With no closing line, only the header is known to be an echo.
            echoes.append(range(text.rfind("\n", 0, edge.start()) + 1, edge.end()))
    return echoes


QUIET_SECONDS = 0.3
DIALOG_SECONDS = 0.1
"""A program that is known to have dialogs gets this long to answer a paste with one."""
MAX_REASON = 200
CTRL_C = b"\x03"


class GenericTerminal(TerminalSession):
    r"""A text is one input, so that no line of a body becomes a command of its own.

    - A program that has asked for bracketed paste gets it as it is, in one paste.
    - Any other gets one line, with `\n` and `\t` spelled out. To `python` that is a syntax error,
      because of the header. If the line is too long for a terminal in canonical mode, it names a
      file that holds the text.
    - A shell would run each line of a paste, and whatever follows a `;`. So when a shell may
      read it, even behind `ssh`, all after the header is quoted: `[relay: command not found`.

    An interrupt is the keys that its harness names. Otherwise it is Ctrl-C, but only while the
    program reads that as a key: as a signal, it would end any program that does not handle it.
    """

    receipt_seconds = 5.0

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self.enter_delay = DIALOG_SECONDS if launch.blocked else 0
        self._prompts = PromptMatcher(self.display, launch.ready, launch.blocked)
        self._turn_status: TurnStatus | None = None
        """The status that the turn under way will be reported with. None between turns."""

    def read_activity(self) -> ActivityReading | None:
        if (dialog := self._prompts.dialog()) is not None:
            return ActivityReading("blocked", f"It shows a dialog: {dialog[:MAX_REASON]}")
        if self.activity == "idle" and self.keyboard.line:
            return IDLE  # What it prints is the echo of a person's typing.
        if self.launch.ready and self._prompts.shows_prompt():
            return IDLE
        if self.submission:
            return BUSY
        if self.launch.ready and not self.has_been_ready:
            return None
        if self.has_passed(self.last_active_at + QUIET_SECONDS):
            return None if self.launch.ready else IDLE
        return BUSY if self.has_been_ready else ActivityReading("starting")

    def has_taken(self, submission: Submission) -> bool:
        return (submission.was_read or submission.was_printed) and not self.is_in_box(submission)

    def is_in_box(self, submission: Submission) -> bool:
        """Return whether the cursor is still at the end of the text's echo."""
        row, column = self.display.cursor
        rows = ["", *self.display.text().split("\n")][row : row + 2]
        return len(rows) == 2 and column >= len(rows[1]) > 0 and "".join(rows).endswith(CLOSING)

    def may_reach_a_shell(self) -> bool:
        row, _ = self.display.cursor
        cursor_row = "".join(self.display.text().split("\n")[row : row + 1])
        return is_shell_prompt(cursor_row) or leads_to_shell(self.device.foreground)

    def before_enter(self) -> None:
        self._prompts.mark_prompt_answered()

    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
        self._prompts.expect_echo(text)
        return await super().submit(text, marker)

    async def interrupt(self) -> None:
        self.interrupt_keys = self._keys_that_interrupt()
        if self._turn_status and self.interrupt_keys and not self.shows_dialog:
            self._turn_status = "interrupted"
        await super().interrupt()

    def set_activity(self, activity: AgentActivity, reason: str = "") -> None:
        if self.submission:
            self._turn_status = self._turn_status or "completed"
        elif self._turn_status and activity == "idle":
            status = self._turn_status
            self._turn_status = None
            self.observer.on_turn_end(TurnReport(status))
        super().set_activity(activity, reason)

    def _keys_that_interrupt(self) -> list[bytes]:
        if (keys := self.launch.interrupt) is not None:
            return [keys.encode()] if keys else []
        is_read_as_a_key = self.device.is_open and not self.device.settings.sends_signals
        return [CTRL_C] if is_read_as_a_key else []
