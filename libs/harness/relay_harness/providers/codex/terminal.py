"""Codex in a terminal: its status says what it does, and its rollout what it was told and said.

Hooks would stop it at a dialog that asks to trust them, and `notify` misses failed turns.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from relay_harness.providers.codex import rollout
from relay_harness.providers.codex.agent import host_of, prepare
from relay_harness.providers.codex.settings import codex_home, config_flags
from relay_harness.providers.codex.turns import with_limit
from relay_harness.providers.vendor_cli import Event
from relay_harness.sessions.base import Launch, Observer
from relay_harness.sessions.pty.box_finder import box_at
from relay_harness.sessions.pty.input_box import Box
from relay_harness.sessions.pty.status import OVERDUE_SECONDS, StatusTerminal
from relay_harness.sessions.pty.submission import Submission
from relay_harness.sessions.pty.tail import Tail
from relay_proto.spend import Spend

SETTINGS = {
    "tui.terminal_title": ["thread-id"],
    "tui.animations": False,
    "tui.auto_recap": False,  # Codex does not tell what those cost.
    "check_for_update_on_startup": False,
    "tui.show_tooltips": False,
}
_THREAD = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{20,}")
"""The title has room for most of the id."""
_CURSOR_SHOWS = 25
_PROMPTS = ("›", "»")  # noqa: RUF001


class CodexTerminal(StatusTerminal):
    vendor = "Codex"

    def __init__(self, launch: Launch, observer: Observer) -> None:
        super().__init__(launch, observer)
        self._home = codex_home(host_of(launch))
        self._turns = rollout.Turns(since=datetime.now(UTC))
        self._tail: Tail | None = None
        self._conversation: str | None = None
        self._argv: Sequence[str] = ()
        self._env: Mapping[str, str] = {}

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        await asyncio.to_thread(self._prepare)
        try:
            yield
        finally:
            self.wind_up()

    def _prepare(self) -> None:
        launch, setup = self.launch, prepare(self.launch)
        # With a daemon, the work would be done by a process that is not the agent's.
        argv = [*launch.command, "--no-daemon", *launch.args]
        argv += config_flags(SETTINGS | setup.settings)
        if launch.permission_mode:
            argv.append("--ask-for-approval=never")
        if launch.resume and (file := rollout.find(self._home, launch.resume)):
            self._tail = Tail(file, from_end=True)
            argv += ["resume", launch.resume]
        self._argv, self._env = argv, setup.env

    def argv(self) -> Sequence[str]:
        return self._argv

    def environment(self) -> Mapping[str, str]:
        return self._env

    @property
    def box(self) -> Box | None:
        """A menu marks its choice with the same sign, but hides the cursor."""
        if _CURSOR_SHOWS not in self.display.modes or not self._thread:
            return None
        box = box_at(self.rows, self.display.cursor, _PROMPTS)
        return box.content if box else None

    def has_taken(self, submission: Submission) -> bool:
        return submission.marker in self._turns.last_prompt

    def spent_in_turn(self) -> Sequence[Spend]:
        return self._turns.open.spend if self._turns.open else ()

    def read_log(self) -> list[Event]:
        """A person can move to another conversation."""
        thread, tail = self._thread, self._tail
        if thread and not (tail and thread in tail.path.name):
            self._tail = Tail(file) if (file := rollout.find(self._home, thread)) else None
        return list(self._tail.read(*rollout.WORDS)) if self._tail else []

    def take(self, entry: Event) -> None:
        if self._tail and (id := rollout.id_of(self._tail.path)) != self._conversation:
            self._conversation = id
            self.observer.began(id)
        if turn := self._turns.read(entry):
            self.tell_turn(with_limit(turn, self.launch.env))

    def settle(self, rested_seconds: float) -> bool:
        if rested_seconds >= OVERDUE_SECONDS and (turn := self._turns.close()):
            self.tell_turn(turn)
        return not self._turns.open

    @property
    def _thread(self) -> str | None:
        found = _THREAD.search(self.display.title)
        return found[0] if found else None
