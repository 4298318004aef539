"""Gemini CLI on a terminal. Its hooks and its title tell what it is doing."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from relay_harness.providers.environment import zone_of
from relay_harness.providers.gemini import signals, trust
from relay_harness.providers.gemini.agent import Start, prepare
from relay_harness.providers.gemini.record import find, new_messages
from relay_harness.providers.gemini.transcript import spend_in
from relay_harness.providers.vendor_cli import Event
from relay_harness.sessions.base import Launch, Observer
from relay_harness.sessions.pty.base import BUSY, Reading
from relay_harness.sessions.pty.cli_events import Hooks
from relay_harness.sessions.pty.input_box import Box, BoxedTerminal
from relay_harness.sessions.pty.submission import Submission
from relay_harness.sessions.pty.tail import Tail
from relay_harness.sessions.usage_limits import UsageLimit, reset_time_shown
from relay_host.processes.threads import to_the_end
from relay_proto.messages.values import Receipt
from relay_proto.spend import Spend

RELAUNCH = 199
"""With this exit code, Gemini asks to be started again, as after its trust dialog."""
RESTORED = b"Imported"
EVENTS = ("SessionStart", "BeforeAgent", "AfterAgent")
SETTINGS = {
    "hooksConfig.enabled": True,
    "hooksConfig.notifications": False,
    "ui.hideWindowTitle": False,
    "ui.dynamicWindowTitle": True,
    "ui.accessibility.screenReader": False,
    "general.vimMode": False,
}
"""What Relay needs in order to read the screen, and to type."""
UNTRUSTED = Reading(
    "blocked", "Its folder is not trusted, so it runs no hook. `/permissions` changes that."
)


class GeminiTerminal(BoxedTerminal):
    enter_delay = 0.3
    """Any sooner, Enter is taken for a part of the paste."""
    _start: Start

    def __init__(self, launch: Launch, observer: Observer) -> None:
        super().__init__(launch, observer)
        self._hooks = Hooks(launch.folder, self._on_hook)
        self._conversation = launch.resume
        self._record: Tail | None = None
        self._turn: signals.Turn | None = None
        self._last_prompt = ""
        self._is_trusted = False
        self._before_history: bytes | None = None
        """The last output, while a conversation is still to be restored."""

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        self._start, self._record = await to_the_end(self._prepare), None
        with self._hooks:
            yield

    def argv(self) -> Sequence[str]:
        return self._start.argv

    def environment(self) -> Mapping[str, str]:
        return self._start.env

    async def run(self) -> int:
        while (code := await super().run()) == RELAUNCH:
            self.become("starting")
        return code

    async def submit(self, text: str, marker: str) -> Receipt:
        return await super().submit(signals.without_mentions(text), marker)

    @property
    def box(self) -> Box | None:
        return signals.box(self.screen(), self.display.cursor)

    @property
    def heeds_an_interrupt(self) -> bool:
        return self._turn is not None and not self.display.title.startswith(signals.READY)

    def look(self) -> Reading | None:
        self._follow_the_title()
        title, dialog = self.display.title, None if self.box else signals.dialog(self.screen())
        if dialog and self._stops_at_limit(dialog):
            return BUSY
        if title.startswith(signals.ASKING):
            return Reading("blocked", dialog or self.reason or "It asks a question.")
        if dialog:
            # For a moment between two frames, the result of a tool is at the bottom, like a dialog.
            return Reading("blocked", dialog) if self.shows_dialog or self.is_still else None
        if self._turn or title.startswith(signals.WORKING):
            return BUSY
        if not self._record:
            return UNTRUSTED if self.box and not self._is_trusted and self.is_still else None
        return self.between_turns() if self._before_history is None else None

    def hear(self, output: bytes) -> None:
        """Gemini shows its box before it has restored a conversation, then draws it all anew."""
        if self._before_history is not None:
            heard = self._before_history + output
            self._before_history = None if RESTORED in heard else heard[-len(RESTORED) :]

    def has_taken(self, submission: Submission) -> bool:
        return submission.marker in self._last_prompt

    def spent_in_turn(self) -> Sequence[Spend]:
        if not (turn := self._turn):
            return ()
        turn.entries += new_messages(self._record)
        return spend_in(turn.entries, turn.started)

    def _stops_at_limit(self, dialog: str) -> bool:
        """Choose "Stop" in the dialog about a limit, which would hold the turn open for ever."""
        screen = self.screen()
        if not (self._turn and (key := signals.key_to_stop_at_limit(screen))):
            return False
        if self.is_still and not self._turn.has_met_limit:
            self._turn.has_met_limit = True
            now, zone = datetime.now(UTC), zone_of(self.launch.env)
            resets_at = reset_time_shown(screen.rpartition("╭")[2], now, zone)
            self.meet_limit(UsageLimit(dialog.removeprefix("It asks: "), resets_at))
            self.device.write(key)
        return True

    def _follow_the_title(self) -> None:
        if not (turn := self._turn):
            return
        if not self.display.title.startswith(signals.READY):
            turn.has_worked = True
            return
        self._hooks.catch_up()  # Gemini has waited for them, so they came before this title.
        if turn.has_worked or turn.response:
            self._end(turn)

    def _end(self, turn: signals.Turn | None) -> None:
        if turn and turn is self._turn:
            self._turn = None
            turn.entries += new_messages(self._record)
            self.tell_turn(turn.report())

    def _prepare(self) -> Start:
        hook = [{"hooks": [{"type": "command", "name": "relay", "command": self._hooks.command}]}]
        settings = SETTINGS | {f"hooks.{event}": hook for event in EVENTS}
        self._is_trusted = trust.is_trusted(self.launch)
        start = prepare(self.launch, self._is_trusted, settings)
        if earlier := find(self.launch, self._conversation):
            start.argv.append(f"--session-file={earlier}")
        self._before_history = b"" if earlier else None
        return start

    def _on_hook(self, event: Event) -> None:
        path = Path(event["transcript_path"])
        if event["hook_event_name"] == "BeforeAgent":
            self._end(self._turn)  # A prompt that a person had queued follows at once.
        if not self._record or self._record.path != path:
            self._record = Tail(path, from_end=True)
        if event["session_id"] != self._conversation:
            self._conversation = event["session_id"]
            self.observer.began(event["session_id"])
        match event:
            case {"hook_event_name": "BeforeAgent", "prompt": str(prompt), "timestamp": str(at)}:
                self._turn, self._last_prompt = signals.Turn(prompt, at), prompt
            case {"hook_event_name": "AfterAgent", "prompt_response": str(text)} if self._turn:
                self._turn.response = text
        asyncio.get_running_loop().call_soon(self.refresh)  # Not now: `look` may be the caller.
