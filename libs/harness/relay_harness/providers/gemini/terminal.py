"""Gemini as an agent in the `pty` runtime.

Gemini's hooks say when a turn begins, and its window title says when the turn is over. The input
box and any dialog are read from the screen, and the reply and the tokens from the transcript.

Every `@` of a message gets a backslash, also in the middle of a word. When Gemini asks what to do
at a usage limit, Relay chooses "Stop".
"""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from relay_harness.providers.environment import time_zone_of
from relay_harness.providers.gemini.agent import (
    GeminiCommand,
    find_agent_transcript,
    prepare_agent,
    trusts_cwd,
)
from relay_harness.providers.gemini.transcript import read_new_entries, spend_in
from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, JsonObject
from relay_harness.sessions.base import SessionObserver, TurnReport, UsageLimit, reset_time_shown
from relay_harness.sessions.launch import LaunchSpec
from relay_harness.sessions.pty.base import BUSY, ActivityReading
from relay_harness.sessions.pty.cli_events import HookReceiver, JsonLinesTail
from relay_harness.sessions.pty.input_box import BoxContent, InputBoxTerminal
from relay_harness.sessions.pty.submission import Submission
from relay_host.processes.threads import run_to_completion
from relay_proto.agents.values import TurnStatus
from relay_proto.messages.values import DeliveryReceipt
from relay_proto.spend import Spend

READY_TITLE = "◇"
ASKING_TITLE = "✋"
WORKING_TITLES = ("✦", "⏲")
"""The signs with which Gemini's window title starts, in each of its states."""
NO_REPLY = "[no response text]"

_LIMIT_DIALOG = re.compile(
    r"│ (Usage limit reached|We are currently experiencing high demand).*│[\s●]+(\d)\. Stop\b", re.S
)
_FIRST_ROW = re.compile(r" ?([>*!])(?: |$)(.*)")
_PLACEHOLDER = "  Type"
_UNESCAPED_MENTION = re.compile(r"(?<!\\)@")


RELAUNCH_EXIT_CODE = 199
"""With this exit code, Gemini asks to be started again, as after its trust dialog."""
RESTORED = b"Imported"
"""Gemini prints this once it has restored a conversation."""
HOOK_EVENTS = ("SessionStart", "BeforeAgent", "AfterAgent")
SETTINGS = {
    "hooksConfig.enabled": True,
    "hooksConfig.notifications": False,
    "ui.hideWindowTitle": False,
    "ui.dynamicWindowTitle": True,
    "ui.accessibility.screenReader": False,
    "general.vimMode": False,
}
"""What Relay needs in order to read the screen, and to type."""
UNTRUSTED = ActivityReading(
    "blocked", "Its folder is not trusted, so it runs no hook. `/permissions` changes that."
)


def _escape_mentions(text: str) -> str:
    """Escape each `@`. Gemini inlines the file named after one, even in the middle of a word."""
    return _UNESCAPED_MENTION.sub(r"\\@", text)


def _read_input_box(screen: str, cursor: tuple[int, int]) -> BoxContent | None:
    """Return what the input box holds. Earlier prompts look the same, but never hold the cursor."""
    row, column = cursor
    if column < 2:
        return None
    for rows_above, line in enumerate(reversed(screen.split("\n")[: row + 1])):
        if first := _FIRST_ROW.fullmatch(line):
            if first[1] == "!":
                return "shell"
            is_at_the_start = rows_above == 0 and column == first.start(2)
            return "empty" if is_at_the_start and first[2].startswith(_PLACEHOLDER) else "filled"
        if line[:2].strip():
            break
    return None


def _read_dialog(screen: str) -> str | None:
    """Return why Gemini is blocked, from the first words in a frame at the bottom of the screen."""
    *rows, last = screen.split("\n")
    heading = None
    for row in reversed(rows if last.lstrip().startswith("╰") else []):
        if not row.lstrip().startswith("│"):
            break
        heading = " ".join(row.strip("│ ?").split())[:TRACE_CHARACTERS] or heading
    return heading and f"It asks: {heading}"


def _limit_dialog_stop_key(screen: str) -> bytes | None:
    """Return the key that chooses "Stop", if the screen ends in a dialog about a limit."""
    found = _LIMIT_DIALOG.search(screen.rpartition("╭")[2])
    return found[2].encode() if found else None


@dataclass
class _GeminiTurn:
    """One turn, from the `BeforeAgent` hook until the title says that Gemini is ready again."""

    input: str
    started: str
    has_worked: bool = False
    """Whether the title has shown work. It can lag behind the hook."""
    response: str | None = None
    """All the turn's text, from the `AfterAgent` hook. An interrupt skips that hook."""
    entries: list[JsonObject] = field(default_factory=list)
    """The turn's entries in the transcript so far."""
    has_met_limit: bool = False

    def report(self) -> TurnReport:
        last: dict[str, str] = {}
        for entry in self.entries:
            match entry:
                case {"type": str(kind), "content": str(text), "timestamp": str(at)} if text:
                    if at >= self.started:
                        last[kind] = text
        error = last.get("error")
        if self.response == NO_REPLY:
            error = error or last.get("info")  # Such as a prompt that is too long.
        status: TurnStatus = "completed" if self.response else "interrupted"
        if error:
            status = "failed"
        spend = spend_in(self.entries, self.started)
        return TurnReport(status, self.input, last.get("gemini"), error, spend)


class GeminiTerminal(InputBoxTerminal):
    """Drives Gemini's interactive interface."""

    enter_delay = 0.3
    """Any sooner, Enter is taken for a part of the paste."""
    _command: GeminiCommand

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._hooks = HookReceiver(launch.folder, self._on_hook)
        self._conversation = launch.resume
        self._transcript: JsonLinesTail | None = None
        self._turn: _GeminiTurn | None = None
        self._last_prompt = ""
        self._is_trusted = False
        self._output_while_restoring: bytes | None = None
        """The last bytes of output while a conversation is being restored, and otherwise None."""

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        self._command = await run_to_completion(self._prepare)
        self._transcript = None
        with self._hooks:
            yield

    def argv(self) -> Sequence[str]:
        return self._command.argv

    def environment(self) -> Mapping[str, str]:
        return self._command.env

    async def run(self) -> int:
        while (code := await super().run()) == RELAUNCH_EXIT_CODE:
            self.set_activity("starting")
        return code

    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
        return await super().submit(_escape_mentions(text), marker)

    @property
    def box(self) -> BoxContent | None:
        return _read_input_box(self.screen(), self.display.cursor)

    @property
    def accepts_interrupt(self) -> bool:
        return self._turn is not None and not self.display.title.startswith(READY_TITLE)

    def read_activity(self) -> ActivityReading | None:
        self._follow_the_title()
        title = self.display.title
        dialog = None if self.box else _read_dialog(self.screen())
        if dialog and self._stops_at_limit(dialog):
            return BUSY
        if title.startswith(ASKING_TITLE):
            return ActivityReading("blocked", dialog or self.reason or "It asks a question.")
        if dialog:
            # For a moment between two frames, the result of a tool is at the bottom, like a dialog.
            is_certain = self.shows_dialog or self.is_screen_still
            return ActivityReading("blocked", dialog) if is_certain else None
        if self._turn or title.startswith(WORKING_TITLES):
            return BUSY
        if not self._transcript:
            return UNTRUSTED if self.box and not self._is_trusted and self.is_screen_still else None
        return self.read_between_turns() if self._output_while_restoring is None else None

    def scan_output(self, output: bytes) -> None:
        """Watch for the end of a restore. Gemini shows its box before that, and then redraws."""
        if self._output_while_restoring is not None:
            recent = self._output_while_restoring + output
            self._output_while_restoring = None if RESTORED in recent else recent[-len(RESTORED) :]

    def has_taken(self, submission: Submission) -> bool:
        return submission.marker in self._last_prompt

    def spent_in_turn(self) -> Sequence[Spend]:
        if not (turn := self._turn):
            return ()
        turn.entries += read_new_entries(self._transcript)
        return spend_in(turn.entries, turn.started)

    def _stops_at_limit(self, dialog: str) -> bool:
        """Choose "Stop" in the dialog about a limit, which would hold the turn open for ever."""
        screen = self.screen()
        if not (self._turn and (key := _limit_dialog_stop_key(screen))):
            return False
        if self.is_screen_still and not self._turn.has_met_limit:
            self._turn.has_met_limit = True
            now = datetime.now(UTC)
            zone = time_zone_of(self.launch.env)
            resets_at = reset_time_shown(screen.rpartition("╭")[2], now, zone)
            self.note_usage_limit(UsageLimit(dialog.removeprefix("It asks: "), resets_at))
            self.device.write(key)
        return True

    def _follow_the_title(self) -> None:
        """End the turn once the title has shown work and says that Gemini is ready again."""
        if not (turn := self._turn):
            return
        if not self.display.title.startswith(READY_TITLE):
            turn.has_worked = True
            return
        # Gemini waits for its hooks, so every hook of the turn was sent before this title.
        self._hooks.catch_up()
        if turn.has_worked or turn.response:
            self._finish_turn(turn)

    def _finish_turn(self, turn: _GeminiTurn | None) -> None:
        if turn and turn is self._turn:
            self._turn = None
            turn.entries += read_new_entries(self._transcript)
            self.report_turn(turn.report())

    def _prepare(self) -> GeminiCommand:
        hook = [{"hooks": [{"type": "command", "name": "relay", "command": self._hooks.command}]}]
        settings = SETTINGS | {f"hooks.{event}": hook for event in HOOK_EVENTS}
        self._is_trusted = trusts_cwd(self.launch)
        command = prepare_agent(self.launch, self._is_trusted, settings)
        if earlier := find_agent_transcript(self.launch, self._conversation):
            command.argv.append(f"--session-file={earlier}")
        self._output_while_restoring = b"" if earlier else None
        return command

    def _on_hook(self, event: JsonObject) -> None:
        path = Path(event["transcript_path"])
        if event["hook_event_name"] == "BeforeAgent":
            self._finish_turn(self._turn)  # A prompt that a person had queued follows at once.
        if not self._transcript or self._transcript.path != path:
            self._transcript = JsonLinesTail(path, from_end=True)
        if event["session_id"] != self._conversation:
            self._conversation = event["session_id"]
            self.observer.on_conversation(event["session_id"])
        match event:
            case {"hook_event_name": "BeforeAgent", "prompt": str(prompt), "timestamp": str(at)}:
                self._turn = _GeminiTurn(prompt, at)
                self._last_prompt = prompt
            case {"hook_event_name": "AfterAgent", "prompt_response": str(text)} if self._turn:
                self._turn.response = text
        # The refresh is deferred, because `read_activity` may be the caller.
        asyncio.get_running_loop().call_soon(self.refresh)
