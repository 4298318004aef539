"""Claude as an agent in the `pty` runtime.

Claude's terminal status says whether it is working. Its hooks say what it was asked and what it
replied, and `transcript.py` turns those into turn reports.

Relay names the conversation and turns off prompt suggestions, since Claude does not tell what those
cost. The task waits up to 30 s for Claude to fetch Relay's tools.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from relay_harness.providers.claude.agent import OVERAGE_MESSAGE, prepare_agent
from relay_harness.providers.claude.transcript import (
    HOOK_EVENTS,
    ClaudeTranscriptTail,
    ClaudeTurnTracker,
    has_conversation,
)
from relay_harness.providers.environment import time_zone_of
from relay_harness.providers.vendor_cli import JsonObject
from relay_harness.sessions.base import SessionObserver, UsageLimit, reset_time_shown
from relay_harness.sessions.launch import LaunchSpec
from relay_harness.sessions.pty.base import IDLE, ActivityReading
from relay_harness.sessions.pty.cli_events import HookReceiver
from relay_harness.sessions.pty.input_box import STILL_SECONDS, BoxContent, find_input_box
from relay_harness.sessions.pty.status import OVERDUE_SECONDS, StatusTerminal
from relay_harness.sessions.pty.submission import Submission
from relay_proto.spend import Spend

FLUSH_SECONDS = 0.3
"""How long Claude gets, after a failure or an interrupt, to write its transcript and redraw."""
TRUST_SECONDS = 30.0
"""How long Relay tries to answer the trust dialog before it leaves that to a person."""
TOOLS_SECONDS = 30.0
"""How long Claude tries to reach an MCP server."""
TOOLS_SETTLE_SECONDS = 0.2
"""How long Claude gets to take in the list of tools, once it has fetched the list."""
VARIABLES = {
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "",  # Disabling the title would disable the status too.
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",  # Claude does not report their cost.
}
_OVERAGE_NOTICE = re.compile(r"^ +You.re now using (usage credits|extra usage).*\n─", re.MULTILINE)
"""The notice just above the input box. Neither a hook nor the transcript reports overage."""
_TRUST = "Yes, I trust this folder"
_DOWN = b"\x1b[B"
_PROMPT = "❯"  # noqa: RUF001


class ClaudeTerminal(StatusTerminal):
    """Drives Claude's interactive interface."""

    vendor = "Claude"

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._hooks = HookReceiver(launch.folder, self._read_hook)
        self._turns = ClaudeTurnTracker()
        self._transcript: ClaudeTranscriptTail | None = None
        self._conversation: str | None = None
        self._argv: Sequence[str] = ()
        self._env: Mapping[str, str] = {}
        self._has_worked = False
        self._has_pressed_enter = False
        self._shows_overage = False
        self._trust_dialog_at = 0.0
        self._tools_ready_at: float | None = None

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        await asyncio.to_thread(self._prepare)
        try:
            with self._hooks:
                yield
        finally:
            self.report_last_turns()

    def _prepare(self) -> None:
        hook = [{"hooks": [{"type": "command", "command": self._hooks.command}]}]
        settings = {"hooks": dict.fromkeys(HOOK_EVENTS, hook), "env": VARIABLES}
        # Without a name, Claude pays a model to think of one, and does not report that cost.
        name = f"--name={self.launch.env.get('RELAY_AGENT', 'Relay')}"
        launch = replace(self.launch, args=[name, *self.launch.args])
        command = prepare_agent(launch, settings, loads_project=True, in_a_terminal=True)
        resume = self.launch.resume
        can_resume = resume and has_conversation(self.launch, resume)
        self._argv = command.resuming(resume if can_resume else None)
        self._env = command.env | VARIABLES

    def argv(self) -> Sequence[str]:
        return self._argv

    def environment(self) -> Mapping[str, str]:
        return self._env

    def read_activity(self) -> ActivityReading | None:
        if self.launch.trust_cwd and not self.has_been_ready and self._answer_trust_dialog():
            return ActivityReading("starting")
        self._has_worked |= self.is_working
        if not self.launch.allow_overage:
            self._refuse_overage()
        reading = super().read_activity()
        return ActivityReading("starting") if reading == IDLE and self._lacks_tools() else reading

    def on_tools_listed(self) -> None:
        self._tools_ready_at = time.monotonic() + TOOLS_SETTLE_SECONDS
        self.refresh()

    @property
    def box(self) -> BoxContent | None:
        """The input box. Earlier prompts look the same, but have no rule above them."""
        rows = self.rows
        box = find_input_box(rows, self.display.cursor, (_PROMPT,))
        return box.content if box and rows[box.row - 1].startswith("─") else None

    @property
    def is_working(self) -> bool:
        """Whether Claude works. Its status also says so while a shell, maybe a server, runs."""
        only_runs_shells = self._turns.has_stopped and self.display.statuses.own.message
        return super().is_working and not only_runs_shells

    def has_taken(self, submission: Submission) -> bool:
        return submission.marker in self._turns.last_prompt

    def spent_in_turn(self) -> Sequence[Spend]:
        return self._turns.spend

    def read_log(self) -> list[JsonObject]:
        return self._transcript.read() if self._transcript else []

    def read_log_entry(self, entry: JsonObject) -> None:
        for turn in self._turns.read_transcript(entry):
            self.report_turn(turn)

    def report_ended_turns(self, idle_seconds: float) -> bool:
        if turn := self._turns.newest:
            # The hook of a prompt can come before the status says that work has begun.
            was_cut_short = turn.status == "failed" or (
                turn.status == "interrupted" and self._has_worked
            )
            if idle_seconds < (FLUSH_SECONDS if was_cut_short else OVERDUE_SECONDS):
                return False
        for turn in self._turns.close():
            self.report_turn(turn)
        return True

    def _read_hook(self, hook: JsonObject) -> None:
        if "agent_id" in hook:  # The hook of a subagent.
            return
        match hook:
            case {"session_id": str(id), "transcript_path": str(path)} if id != self._conversation:
                self._conversation = id
                self._transcript = ClaudeTranscriptTail(Path(path))
                self.observer.on_conversation(id)
        if hook.get("hook_event_name") == "UserPromptSubmit":
            self._has_worked = False
        self._turns.read_hook(hook)
        self.expect_turn()
        self.refresh()

    def _refuse_overage(self) -> None:
        """Stop the turn when Claude says that it has begun to pay by the token."""
        notice = _OVERAGE_NOTICE.search(self.display.text())
        if notice and not self._shows_overage:
            resets_at = reset_time_shown(
                notice[0], datetime.now(UTC), time_zone_of(self.launch.env)
            )
            self.note_usage_limit(UsageLimit(OVERAGE_MESSAGE, resets_at), interrupts=True)
        self._shows_overage = bool(notice)

    def _lacks_tools(self) -> bool:
        """Return whether to wait for Relay's tools. Claude would take a prompt without them."""
        if self.has_been_ready or not self.launch.mcp_url:
            return False
        self._tools_ready_at = self._tools_ready_at or time.monotonic() + TOOLS_SECONDS
        return not self.has_passed(self._tools_ready_at)

    def _answer_trust_dialog(self) -> bool:
        """Choose "Yes" in the trust dialog, and return whether that is still under way.

        Claude drops keys that come too soon. Once it has accepted Down, it will accept Enter. Enter
        is pressed only once, since a second press would answer the next dialog.
        """
        screen = self.display.text()
        if _TRUST not in screen:
            return False
        self._trust_dialog_at = self._trust_dialog_at or time.monotonic()
        if f"{_PROMPT} {_TRUST}" in screen:
            if not self._has_pressed_enter:
                self.device.write(b"\r")
            self._has_pressed_enter = True
        elif self.device.is_all_read and self.is_screen_still:
            self.device.write(_DOWN)
            self.last_active_at = time.monotonic()
        self.has_passed(time.monotonic() + STILL_SECONDS)  # Schedules the next reading.
        return not self.has_passed(self._trust_dialog_at + TRUST_SECONDS)
