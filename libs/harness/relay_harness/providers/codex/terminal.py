"""Codex as an agent in the `pty` runtime.

Codex's terminal status says whether it is working. Its transcript, which it calls a rollout, says
what it was asked and what it replied. Hooks are not used, because Codex would stop at a dialog that
asks to trust them, and `notify` misses failed turns.

Codex is started with `--no-daemon`.
"""

import asyncio
import glob
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from relay_harness.providers.codex.agent import host_of, prepare_agent, with_usage_limit
from relay_harness.providers.codex.reader import usage_from_counts
from relay_harness.providers.codex.settings import codex_home, config_flags
from relay_harness.providers.vendor_cli import JsonObject
from relay_harness.sessions.base import SessionObserver, TurnReport
from relay_harness.sessions.launch import LaunchSpec
from relay_harness.sessions.pty.cli_events import JsonLinesTail
from relay_harness.sessions.pty.input_box import BoxContent, find_input_box
from relay_harness.sessions.pty.status import OVERDUE_SECONDS, StatusTerminal
from relay_harness.sessions.pty.submission import Submission
from relay_proto.spend import Spend

SETTINGS = {
    "tui.terminal_title": ["thread-id"],
    "tui.animations": False,
    "tui.auto_recap": False,  # Codex does not report what recaps cost.
    "check_for_update_on_startup": False,
    "tui.show_tooltips": False,
}
_THREAD = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{20,}")
"""Matches the conversation's id in the window title, which has room for most of the id."""
_CURSOR_VISIBLE_MODE = 25
_PROMPTS = ("›", "»")  # noqa: RUF001


_ENTRY_MARKERS = (b'"task_', b'"turn_aborted"', b'"UserMessage"', b'"token_usage_record"')
_TOKEN_KEYS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_ID_CHARACTERS = 36


class CodexTerminal(StatusTerminal):
    """Drives Codex's interactive interface."""

    vendor = "Codex"

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._home = codex_home(host_of(launch))
        self._turns = CodexTurnTracker(since=datetime.now(UTC))
        self._tail: JsonLinesTail | None = None
        self._conversation: str | None = None
        self._argv: Sequence[str] = ()
        self._env: Mapping[str, str] = {}

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        await asyncio.to_thread(self._prepare)
        try:
            yield
        finally:
            self.report_last_turns()

    def _prepare(self) -> None:
        launch = self.launch
        setup = prepare_agent(self.launch)
        # With a daemon, the work would be done by a process that is not the agent's.
        argv = [*launch.command, "--no-daemon", *launch.args]
        argv += config_flags(SETTINGS | setup.settings)
        if launch.permission_mode:
            argv.append("--ask-for-approval=never")
        if launch.resume and (file := _find_rollout(self._home, launch.resume)):
            self._tail = JsonLinesTail(file, from_end=True)
            argv += ["resume", launch.resume]
        self._argv = argv
        self._env = setup.env

    def argv(self) -> Sequence[str]:
        return self._argv

    def environment(self) -> Mapping[str, str]:
        return self._env

    @property
    def box(self) -> BoxContent | None:
        """The input box. A menu marks its choice with the same sign, but hides the cursor."""
        if _CURSOR_VISIBLE_MODE not in self.display.modes or not self._thread:
            return None
        box = find_input_box(self.rows, self.display.cursor, _PROMPTS)
        return box.content if box else None

    def has_taken(self, submission: Submission) -> bool:
        return submission.marker in self._turns.last_prompt

    def spent_in_turn(self) -> Sequence[Spend]:
        return self._turns.open.spend if self._turns.open else ()

    def read_log(self) -> list[JsonObject]:
        """Return new entries of the conversation on screen, which a person may have changed."""
        thread = self._thread
        tail = self._tail
        if thread and not (tail and thread in tail.path.name):
            file = _find_rollout(self._home, thread)
            self._tail = JsonLinesTail(file) if file else None
        return list(self._tail.read(*_ENTRY_MARKERS)) if self._tail else []

    def read_log_entry(self, entry: JsonObject) -> None:
        if self._tail and (id := _conversation_id(self._tail.path)) != self._conversation:
            self._conversation = id
            self.observer.on_conversation(id)
        if turn := self._turns.read(entry):
            self.report_turn(with_usage_limit(turn, self.launch.env))

    def report_ended_turns(self, idle_seconds: float) -> bool:
        if idle_seconds >= OVERDUE_SECONDS and (turn := self._turns.close()):
            self.report_turn(turn)
        return not self._turns.open

    @property
    def _thread(self) -> str | None:
        found = _THREAD.search(self.display.title)
        return found[0] if found else None


def _find_rollout(home: Path, id: str) -> Path | None:
    """Find a rollout by its conversation's id, or the start of it. The first turn creates it."""
    return next(home.glob(f"sessions/*/*/*/rollout-*-{glob.escape(id)}*.jsonl"), None)


def _conversation_id(file: Path) -> str:
    return file.stem[-_ID_CHARACTERS:]


class CodexTurnTracker:
    """Builds turn reports from the entries of a rollout. It does no I/O.

    Turns that began before `since` are the past of a resumed conversation, and are skipped.
    """

    def __init__(self, since: datetime) -> None:
        self._since = since.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.last_prompt = ""
        self.open: TurnReport | None = None

    def read(self, entry: JsonObject) -> TurnReport | None:
        """Take in one entry, and return the turn that it ends, if any."""
        turn = self.open
        payload = entry.get("payload") or {}
        match payload:
            case {"type": "task_started"} if str(entry.get("timestamp")) >= self._since:
                self.open = TurnReport("interrupted", input="")
                return turn
            case {"item": {"type": "UserMessage", "content": list(parts)}} if turn:
                self.last_prompt = "".join(part.get("text", "") for part in parts)
                self.open = replace(turn, input=f"{turn.input}\n{self.last_prompt}".strip())
            case {"model": str(model), "usage": dict(counts)} if turn:
                usage = usage_from_counts(*(counts.get(key) or 0 for key in _TOKEN_KEYS))
                call = Spend(model=model, usage=usage)
                self.open = replace(turn, spend=(*turn.spend, call))
            case {"type": "task_complete", "error": {"message": str(error)}} if turn:
                self.open = replace(turn, status="failed", error=error)
                return self.close()
            case {"type": "task_complete"} if turn:
                reply = payload.get("last_agent_message")
                self.open = replace(turn, status="completed", reply=reply)
                return self.close()
            case {"type": "turn_aborted"}:
                return self.close()
        return None

    def close(self) -> TurnReport | None:
        """End the open turn, and return it."""
        turn = self.open
        self.open = None
        return turn
