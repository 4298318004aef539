"""Any program on a terminal, known only by its silence or by its harness's patterns."""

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


def _wrapped_anywhere(words: str) -> str:
    return "".join(rf"\s*{re.escape(letter)}" for letter in words.replace(" ", ""))


_HEADER, _CLOSING = _wrapped_anywhere(HEADER[1:]), _wrapped_anywhere(CLOSING[1:])
_EDGE = re.compile(rf"\[(?<!\\\[)(?:(?P<closing>{_CLOSING})|{_HEADER}\s)")
"""A header or a closing line, but not one that a body forged."""


class PromptMatcher:
    def __init__(self, screen: Screen, ready: str | None, blocked: str | None) -> None:
        self._screen = screen
        self._ready = re.compile(ready, re.MULTILINE) if ready else None
        self._blocked = re.compile(blocked, re.MULTILINE) if blocked else None
        self._is_used_up = self._mail_quotes_a_dialog = False

    def expect_echo(self, text: str) -> None:
        """A dialog may be drawn over an echo, so it counts there too, unless mail quotes one."""
        if self._blocked and not self._mail_quotes_a_dialog:
            self._mail_quotes_a_dialog = any(
                map(self._blocked.search, _with_and_without_trailing_spaces(text))
            )

    def mark_prompt_answered(self) -> None:
        """The prompt that shows has had its answer."""
        self._is_used_up = True
        self._screen.mark()

    def dialog(self) -> str | None:
        """The rows that `blocked` matches."""
        for found in self._matches(self._blocked, in_echoes=not self._mail_quotes_a_dialog):
            first, last = (found.string.count("\n", 0, offset) for offset in found.span())
            return " ".join(" ".join(found.string.split("\n")[first : last + 1]).split())
        return None

    def shows_prompt(self) -> bool:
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
        for text in _with_and_without_trailing_spaces(self._screen.text()):
            last_bracket, echoes = max(text.rfind("["), text.rfind("]")), None
            for found in reversed(_all_matches(pattern, text)):
                if not in_echoes and found.start() <= last_bracket:
                    echoes = echoes or _echo_ranges(
                        text, ALTERNATE_SCREEN not in self._screen.modes
                    )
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


def _with_and_without_trailing_spaces(text: str) -> tuple[str, str]:
    return text.replace("\n", " \n") + " ", text


def _echo_ranges(text: str, scrolls: bool) -> list[range]:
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
        self._turn: TurnStatus | None = None
        """How the turn under way is going to end."""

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
        """A program that echoes a text moves the cursor away from its end when it takes it."""
        row, column = self.display.cursor
        rows = ["", *self.display.text().split("\n")][row : row + 2]
        return len(rows) == 2 and column >= len(rows[1]) > 0 and "".join(rows).endswith(CLOSING)

    def may_reach_a_shell(self) -> bool:
        row, _ = self.display.cursor
        cursors_row = "".join(self.display.text().split("\n")[row : row + 1])
        return is_shell_prompt(cursors_row) or leads_to_shell(self.device.foreground)

    def before_enter(self) -> None:
        self._prompts.mark_prompt_answered()

    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
        self._prompts.expect_echo(text)
        return await super().submit(text, marker)

    async def interrupt(self) -> None:
        self.interrupt_keys = self._keys_that_interrupt()
        if self._turn and self.interrupt_keys and not self.shows_dialog:
            self._turn = "interrupted"
        await super().interrupt()

    def set_activity(self, activity: AgentActivity, reason: str = "") -> None:
        if self.submission:
            self._turn = self._turn or "completed"
        elif self._turn and activity == "idle":
            status, self._turn = self._turn, None
            self.observer.on_turn_end(TurnReport(status))
        super().set_activity(activity, reason)

    def _keys_that_interrupt(self) -> list[bytes]:
        if (keys := self.launch.interrupt) is not None:
            return [keys.encode()] if keys else []
        is_read_as_a_key = self.device.is_open and not self.device.settings.sends_signals
        return [CTRL_C] if is_read_as_a_key else []
