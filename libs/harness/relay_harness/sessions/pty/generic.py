"""Any program on a terminal, known only by its silence or by its harness's patterns."""

from relay_harness.sessions.base import Launch, Observer, TurnReport
from relay_harness.sessions.envelopes import CLOSING
from relay_harness.sessions.pty.base import BUSY, IDLE, Reading, TerminalSession
from relay_harness.sessions.pty.prompts import Prompts
from relay_harness.sessions.pty.submission import Submission
from relay_host.terminal.shells import is_shell_prompt, leads_to_shell
from relay_proto.agents.values import Activity, TurnStatus
from relay_proto.messages.values import Receipt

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

    def __init__(self, launch: Launch, observer: Observer) -> None:
        super().__init__(launch, observer)
        self.enter_delay = DIALOG_SECONDS if launch.blocked else 0
        self._prompts = Prompts(self.display, launch.ready, launch.blocked)
        self._turn: TurnStatus | None = None
        """How the turn under way is going to end."""

    def look(self) -> Reading | None:
        if (dialog := self._prompts.dialog()) is not None:
            return Reading("blocked", f"It shows a dialog: {dialog[:MAX_REASON]}")
        if self.activity == "idle" and self.keyboard.line:
            return IDLE  # What it prints is the echo of a person's typing.
        if self.launch.ready and self._prompts.shows_one():
            return IDLE
        if self.submission:
            return BUSY
        if self.launch.ready and not self.has_been_ready:
            return None
        if self.has_passed(self.stirred_at + QUIET_SECONDS):
            return None if self.launch.ready else IDLE
        return BUSY if self.has_been_ready else Reading("starting")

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

    def line_sent(self) -> None:
        self._prompts.use_up()

    async def submit(self, text: str, marker: str) -> Receipt:
        self._prompts.expect_echo(text)
        return await super().submit(text, marker)

    async def interrupt(self) -> None:
        self.interrupt_keys = self._keys_that_interrupt()
        if self._turn and self.interrupt_keys and not self.shows_dialog:
            self._turn = "interrupted"
        await super().interrupt()

    def become(self, activity: Activity, reason: str = "") -> None:
        if self.submission:
            self._turn = self._turn or "completed"
        elif self._turn and activity == "idle":
            status, self._turn = self._turn, None
            self.observer.turned(TurnReport(status))
        super().become(activity, reason)

    def _keys_that_interrupt(self) -> list[bytes]:
        if (keys := self.launch.interrupt) is not None:
            return [keys.encode()] if keys else []
        is_read_as_a_key = self.device.is_open and not self.device.settings.sends_signals
        return [CTRL_C] if is_read_as_a_key else []
