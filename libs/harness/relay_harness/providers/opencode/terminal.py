"""OpenCode on a terminal. Two plugins of Relay's tell what it is doing."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from relay_harness.providers.opencode.agent import NOT_CONFIGURED, despite_clashes, prepare, write
from relay_harness.providers.opencode.reader import CHOOSE_A_MODEL
from relay_harness.providers.opencode.signals import Signals, heed_limit
from relay_harness.providers.vendor_cli import Event
from relay_harness.sessions.base import Launch, Observer
from relay_harness.sessions.pty.base import BUSY, Reading
from relay_harness.sessions.pty.cli_events import Hooks
from relay_harness.sessions.pty.input_box import Box, BoxedTerminal
from relay_harness.sessions.pty.submission import Submission
from relay_host.processes.threads import to_the_end
from relay_proto import jsontext
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import Spend

VIEW_PLUGIN = Path(__file__).with_name("view.js")
BOTTOM_OF_THE_BOX, IN_SHELL_MODE = "╹", "exit shell mode"


class OpenCodeTerminal(BoxedTerminal):
    interrupt_keys = (b"\x1b", b"\x1b")
    _env: Mapping[str, str]

    def __init__(self, launch: Launch, observer: Observer) -> None:
        super().__init__(launch, observer)
        self._hooks = Hooks(launch.folder, self._on_event)
        self._signals = Signals()
        self._failures: asyncio.Queue[str] = asyncio.Queue()

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        self._env = await to_the_end(self._prepare)
        with self._hooks:
            yield

    def environment(self) -> Mapping[str, str]:
        return self._env

    async def accompany(self) -> None:
        raise StepFailureError(await self._failures.get())

    async def run(self) -> int:
        return await despite_clashes(self, super().run)

    @property
    def box(self) -> Box | None:
        footer = self.screen().rpartition(BOTTOM_OF_THE_BOX)[2]
        return "shell" if self._signals.box and IN_SHELL_MODE in footer else self._signals.box

    @property
    def heeds_an_interrupt(self) -> bool:
        return self._signals.turn is not None and self._signals.turn.has_worked

    async def interrupt(self) -> None:
        self._signals.is_interrupted = bool(self._signals.turn or self.submission)
        await super().interrupt()

    def look(self) -> Reading | None:
        if why := self._signals.why_blocked:
            return Reading("blocked", why)
        return BUSY if self._signals.turn else self.between_turns()

    def has_taken(self, submission: Submission) -> bool:
        return submission.marker in self._signals.last_prompt

    def spent_in_turn(self) -> Sequence[Spend]:
        return list(self._signals.turn.calls.values()) if self._signals.turn else ()

    def _prepare(self) -> dict[str, str]:
        env = prepare(self.launch, hook=self._hooks.argv, resume=self.launch.resume)
        config = jsontext.dump({"plugin": [VIEW_PLUGIN.as_uri()]})
        return env | {"OPENCODE_TUI_CONFIG": write(self.launch, "tui.json", config)}

    def _on_event(self, event: Event) -> None:
        signals, before = self._signals, self._signals.conversation
        heed_limit(self, event)
        if turn := signals.read(event):
            self.tell_turn(turn)
        if event["type"] == "unknown_model":
            model = self.launch.model
            self._failures.put_nowait(f"OpenCode has no model {model!r}. {CHOOSE_A_MODEL}")
        elif event["type"] == "view" and not signals.is_configured:
            self._failures.put_nowait(NOT_CONFIGURED)
        if signals.conversation and signals.conversation != before:
            self.observer.began(signals.conversation)
        self.refresh()
