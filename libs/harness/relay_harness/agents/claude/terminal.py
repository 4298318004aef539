"""Claude in a terminal: its status says what it does, and its hooks what it was told and said."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from relay_harness.agents.base import Launch, Observer
from relay_harness.agents.boxed import Box
from relay_harness.agents.claude.command import prepare
from relay_harness.agents.claude.transcripts import Transcript, has_conversation
from relay_harness.agents.claude.turns import HOOKS, Turns
from relay_harness.agents.hooks import Hooks
from relay_harness.agents.input_box import box_at
from relay_harness.agents.status_terminal import OVERDUE_SECONDS, StatusTerminal
from relay_harness.agents.submission import Submission
from relay_harness.agents.terminal import Reading
from relay_harness.providers.vendor_cli import Event

FLUSH_SECONDS = 0.3
"""After a failure or an interrupt, for the transcript to be written and the box to be drawn."""
TRUST_SECONDS = 10.0
_TRUST_KEYS = {"❯ No, exit": b"\x1b[B", "❯ Yes, I trust this folder": b"\r"}  # noqa: RUF001
_PROMPTS = ("❯",)  # noqa: RUF001


class ClaudeTerminal(StatusTerminal):
    vendor = "Claude"

    def __init__(self, launch: Launch, observer: Observer) -> None:
        super().__init__(launch, observer)
        self._hooks, self._turns = Hooks(launch.folder, self._read_hook), Turns()
        self._transcript: Transcript | None = None
        self._conversation: str | None = None
        self._argv: Sequence[str] = ()
        self._env: Mapping[str, str] = {}
        self._has_worked = False
        self._trust_keys, self._trusted_at = dict(_TRUST_KEYS), 0.0

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        await asyncio.to_thread(self._prepare)
        try:
            with self._hooks:
                yield
        finally:
            self.wind_up()

    def _prepare(self) -> None:
        hook = [{"hooks": [{"type": "command", "command": self._hooks.command}]}]
        command = prepare(self.launch, {"hooks": dict.fromkeys(HOOKS, hook)}, loads_project=True)
        resume = self.launch.resume
        is_there = resume and has_conversation(self.launch, resume)
        self._argv, self._env = command.resuming(resume if is_there else None), command.env

    def argv(self) -> Sequence[str]:
        return self._argv

    def environment(self) -> Mapping[str, str]:
        return self._env

    def look(self) -> Reading | None:
        if self.launch.trust_cwd and not self.has_been_ready and self._is_trusting():
            return Reading("starting")
        self._has_worked |= self.is_working
        return super().look()

    @property
    def box(self) -> Box | None:
        """Earlier prompts look the same, but for the rule above."""
        rows = self.rows
        box = box_at(rows, self.display.cursor, _PROMPTS)
        return box.content if box and rows[box.row - 1].startswith("─") else None

    @property
    def is_working(self) -> bool:
        """It also reports work while a background shell runs, which may be a server."""
        only_waits = self._turns.has_stopped and self.display.statuses.own.message
        return super().is_working and not only_waits

    def has_taken(self, submission: Submission) -> bool:
        return submission.marker in self._turns.last_prompt

    def read_log(self) -> list[Event]:
        return self._transcript.read() if self._transcript else []

    def take(self, entry: Event) -> None:
        for turn in self._turns.read_transcript(entry):
            self.observer.turned(turn)

    def settle(self, rested_seconds: float) -> bool:
        if turn := self._turns.newest:
            # The hook of a prompt can come before the status says that work has begun.
            was_cut = turn.status == "failed" or (turn.status == "interrupted" and self._has_worked)
            if rested_seconds < (FLUSH_SECONDS if was_cut else OVERDUE_SECONDS):
                return False
        for turn in self._turns.close():
            self.observer.turned(turn)
        return True

    def _read_hook(self, hook: Event) -> None:
        if "agent_id" in hook:
            return
        match hook:
            case {"session_id": str(id), "transcript_path": str(path)} if id != self._conversation:
                self._conversation, self._transcript = id, Transcript(Path(path))
                self.observer.began(id)
        if hook.get("hook_event_name") == "UserPromptSubmit":
            self._has_worked = False
        self._turns.read_hook(hook)
        self.unsettle()
        self.refresh()

    def _is_trusting(self) -> bool:
        """Each key is pressed once: a second Enter would answer the next dialog."""
        blocker = self.display.statuses.blocker
        if not blocker or blocker.message != "trust this folder":
            return False
        self._trusted_at = self._trusted_at or time.monotonic()
        for choice in [choice for choice in self._trust_keys if choice in self.display.text()]:
            self.device.write(self._trust_keys.pop(choice))
        return not self.has_passed(self._trusted_at + TRUST_SECONDS)
