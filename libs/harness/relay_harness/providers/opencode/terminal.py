"""OpenCode as an agent in the `pty` runtime.

Little is read from the screen. `plugins/agent.js` reports each turn, and `plugins/view.js` reports
the input box and any dialog.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from relay_harness.providers.opencode.agent import (
    NOT_CONFIGURED,
    prepare_agent,
    retry_database_conflicts,
    watch_for_usage_limit,
    write_agent_file,
)
from relay_harness.providers.opencode.reader import MODEL_ADVICE, error_message, spend_of
from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, JsonObject
from relay_harness.sessions.base import SessionObserver, TurnReport
from relay_harness.sessions.launch import LaunchSpec
from relay_harness.sessions.pty.base import BUSY, ActivityReading
from relay_harness.sessions.pty.cli_events import HookReceiver
from relay_harness.sessions.pty.input_box import BoxContent, InputBoxTerminal
from relay_harness.sessions.pty.submission import Submission
from relay_host.processes.threads import run_to_completion
from relay_proto import jsontext
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import Spend, sum_by_model

ABORTED = "MessageAbortedError"


VIEW_PLUGIN = Path(__file__).parent / "plugins/view.js"
BOTTOM_OF_THE_BOX = "╹"
IN_SHELL_MODE = "exit shell mode"


@dataclass
class _OpenCodeTurn:
    """What is known of the turn under way."""

    conversation: str
    input: str | None
    has_worked: bool = False
    """Whether OpenCode has said `busy`. A repeated `idle` of the last turn must not end this."""
    error: JsonObject | None = None
    texts: dict[str, list[str]] = field(default_factory=dict)
    """The texts of each message. Those of the last message are the reply."""
    calls: dict[str, Spend] = field(default_factory=dict)

    def report(self, was_interrupted: bool) -> TurnReport:
        reply = "\n".join(next(reversed(self.texts.values()), [])) or None
        spend = sum_by_model(self.calls.values())
        if self.error and self.error.get("name") != ABORTED:
            return TurnReport("failed", self.input, reply, error_message(self.error), spend)
        if self.error or (was_interrupted and not reply):
            return TurnReport("interrupted", self.input, reply, None, spend)
        return TurnReport("completed", self.input, reply, None, spend)


class OpenCodeTurnTracker:
    """Works out what OpenCode is doing from the events of Relay's plugins. It does no I/O."""

    def __init__(self) -> None:
        self.is_configured = False
        self.is_interrupted = False
        self.box: BoxContent | None = None
        self.conversation: str | None = None
        self.turn: _OpenCodeTurn | None = None
        self.last_prompt = ""
        self._questions: dict[str, str] = {}
        self._shows_dialog = False
        self._is_home = False
        self._is_leaving_home = False

    @property
    def why_blocked(self) -> str | None:
        """The question or dialog that waits for a person, if there is one."""
        otherwise = "It shows a dialog." if self._shows_dialog else None
        return next(iter(self._questions.values()), otherwise)

    def read(self, event: JsonObject) -> TurnReport | None:
        """Take in one event, and return the turn that it ends, if any."""
        match event:
            case {"type": "configured"}:
                self.is_configured = True
            case {"type": "view", "dialog": bool(dialog), "box": box, "sessionID": session}:
                self._read_view(dialog, box, session)
            case {"type": "asked", "id": str(id), "what": str(what)}:
                self._questions[id] = f"It asks for permission: {what[:TRACE_CHARACTERS]}"
            case {"type": "asked", "id": str(id)}:
                self._questions[id] = "It asks a question."
            case {"type": "answered", "id": str(id)}:
                self._questions.pop(id, None)
            case {"type": "prompt", "sessionID": str(session), "text": str(text)}:
                self._read_prompt(session, text.strip())
            case {"type": "call", "part": dict(part), "model": str(model)} if self.turn:
                self.turn.calls[part["id"]] = spend_of(part, model)
            case {"type": "busy", "sessionID": str(session)} if not self.turn:
                self.turn = _OpenCodeTurn(session, None, has_worked=True)  # Such as `/compact`.
            case {"sessionID": session} if self.turn and session == self.turn.conversation:
                return self._read_turn_event(self.turn, event)
        return None

    def _read_view(self, dialog: bool, box: BoxContent | None, session: str | None) -> None:
        self._shows_dialog = dialog
        self._is_home = session is None
        if not self._is_home:
            self._is_leaving_home = False
        self.box = None if self._is_leaving_home else box
        if session and box:  # The screen of a subagent's conversation has no input box.
            self.conversation = session

    def _read_prompt(self, session: str, text: str) -> None:
        """Begin a turn. During one, a prompt is for a subagent, or a person adds it to the turn."""
        self.last_prompt = text
        if not self.turn:
            self.turn = _OpenCodeTurn(session, text)
            self.conversation = session
            # Until the home screen is gone, more text would begin a second conversation.
            if self._is_home:
                self._is_leaving_home = True
                self.box = None

    def _read_turn_event(self, turn: _OpenCodeTurn, event: JsonObject) -> TurnReport | None:
        match event:
            case {"type": "busy"}:
                turn.has_worked = True
            case {"type": "text", "messageID": str(message), "text": str(text)}:
                turn.texts.setdefault(message, []).append(text)
                turn.error = None  # OpenCode recovers from some errors, such as a full context.
            case {"type": "error", "error": dict(error)}:
                turn.error = turn.error or error
        # An error that comes before any work is followed by no `idle`, so it ends the turn.
        final_event = "idle" if turn.has_worked else "error"
        if event["type"] != final_event:
            return None
        report = turn.report(self.is_interrupted)
        self.turn = None
        self.is_interrupted = False
        self._questions = {}
        return report


class OpenCodeTerminal(InputBoxTerminal):
    """Drives OpenCode's interactive interface."""

    interrupt_keys = (b"\x1b", b"\x1b")
    _env: Mapping[str, str]

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._hooks = HookReceiver(launch.folder, self._on_event)
        self._tracker = OpenCodeTurnTracker()
        self._failures: asyncio.Queue[str] = asyncio.Queue()

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        self._env = await run_to_completion(self._prepare)
        with self._hooks:
            yield

    def environment(self) -> Mapping[str, str]:
        return self._env

    async def run_alongside(self) -> None:
        raise StepFailureError(await self._failures.get())

    async def run(self) -> int:
        return await retry_database_conflicts(self, super().run)

    @property
    def box(self) -> BoxContent | None:
        footer = self.screen().rpartition(BOTTOM_OF_THE_BOX)[2]
        return "shell" if self._tracker.box and IN_SHELL_MODE in footer else self._tracker.box

    @property
    def accepts_interrupt(self) -> bool:
        return self._tracker.turn is not None and self._tracker.turn.has_worked

    async def interrupt(self) -> None:
        self._tracker.is_interrupted = bool(self._tracker.turn or self.submission)
        await super().interrupt()

    def read_activity(self) -> ActivityReading | None:
        if why := self._tracker.why_blocked:
            return ActivityReading("blocked", why)
        return BUSY if self._tracker.turn else self.read_between_turns()

    def has_taken(self, submission: Submission) -> bool:
        return submission.marker in self._tracker.last_prompt

    def spent_in_turn(self) -> Sequence[Spend]:
        return list(self._tracker.turn.calls.values()) if self._tracker.turn else ()

    def _prepare(self) -> dict[str, str]:
        env = prepare_agent(self.launch, hook=self._hooks.argv, resume=self.launch.resume)
        config = jsontext.dump({"plugin": [VIEW_PLUGIN.as_uri()]})
        return env | {"OPENCODE_TUI_CONFIG": write_agent_file(self.launch, "tui.json", config)}

    def _on_event(self, event: JsonObject) -> None:
        tracker = self._tracker
        previous_conversation = self._tracker.conversation
        watch_for_usage_limit(self, event)
        if turn := tracker.read(event):
            self.report_turn(turn)
        if event["type"] == "unknown_model":
            model = self.launch.model
            self._failures.put_nowait(f"OpenCode has no model {model!r}. {MODEL_ADVICE}")
        elif event["type"] == "view" and not tracker.is_configured:
            self._failures.put_nowait(NOT_CONFIGURED)
        if tracker.conversation and tracker.conversation != previous_conversation:
            self.observer.on_conversation(tracker.conversation)
        self.refresh()
