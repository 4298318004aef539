"""The events of Relay's plugins, as what OpenCode is doing on its terminal."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from relay_harness.providers.opencode.reader import message_of, reset_time, spend_of
from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, Event
from relay_harness.sessions.base import Session, TurnReport
from relay_harness.sessions.pty.input_box import Box
from relay_harness.sessions.usage_limits import UsageLimit
from relay_proto.spend import Spend, by_model

ABORTED = "MessageAbortedError"
LONGEST_OWN_WAIT = timedelta(seconds=45)
"""OpenCode's own backoff stays below this. A longer wait is one that the server has asked for."""


def heed_limit(session: Session, event: Event) -> None:
    """Tell the session of a limit that one of the plugin's events shows."""
    now = datetime.now(UTC)
    match event:
        case {"type": "retry", "message": str(said), "next": int(at) | float(at)}:
            if (resets_at := datetime.fromtimestamp(at / 1000, UTC)) > now + LONGEST_OWN_WAIT:
                session.meet_limit(UsageLimit(said, resets_at), interrupts=True)
        case {"type": "error", "error": {"data": {"statusCode": 429} as data} as error}:
            session.meet_limit(UsageLimit(message_of(error), reset_time(data, now)))


@dataclass
class Turn:
    conversation: str
    input: str | None
    has_worked: bool = False
    """OpenCode says `idle` twice after some turns, and the second must not end the next."""
    error: Event | None = None
    texts: dict[str, list[str]] = field(default_factory=dict)
    """By message. Those of the last are the reply."""
    calls: dict[str, Spend] = field(default_factory=dict)

    def report(self, was_interrupted: bool) -> TurnReport:
        reply = "\n".join(next(reversed(self.texts.values()), [])) or None
        spend = by_model(self.calls.values())
        if self.error and self.error.get("name") != ABORTED:
            return TurnReport("failed", self.input, reply, message_of(self.error), spend)
        if self.error or (was_interrupted and not reply):
            return TurnReport("interrupted", self.input, reply, None, spend)
        return TurnReport("completed", self.input, reply, None, spend)


class Signals:
    def __init__(self) -> None:
        self.is_configured = self.is_interrupted = False
        self.box: Box | None = None
        self.conversation: str | None = None
        self.turn: Turn | None = None
        self.last_prompt = ""
        self._questions: dict[str, str] = {}
        self._shows_dialog = self._is_home = self._is_leaving_home = False

    @property
    def why_blocked(self) -> str | None:
        otherwise = "It shows a dialog." if self._shows_dialog else None
        return next(iter(self._questions.values()), otherwise)

    def read(self, event: Event) -> TurnReport | None:
        """The turn that the event ends, if any."""
        match event:
            case {"type": "configured"}:
                self.is_configured = True
            case {"type": "view", "dialog": bool(dialog), "box": box, "sessionID": session}:
                self._see(dialog, box, session)
            case {"type": "asked", "id": str(id), "what": str(what)}:
                self._questions[id] = f"It asks for permission: {what[:TRACE_CHARACTERS]}"
            case {"type": "asked", "id": str(id)}:
                self._questions[id] = "It asks a question."
            case {"type": "answered", "id": str(id)}:
                self._questions.pop(id, None)
            case {"type": "prompt", "sessionID": str(session), "text": str(text)}:
                self._take(session, text.strip())
            case {"type": "call", "part": dict(part), "model": str(model)} if self.turn:
                self.turn.calls[part["id"]] = spend_of(part, model)
            case {"type": "busy", "sessionID": str(session)} if not self.turn:
                self.turn = Turn(session, None, has_worked=True)  # Such as `/compact`.
            case {"sessionID": session} if self.turn and session == self.turn.conversation:
                return self._follow(self.turn, event)
        return None

    def _see(self, dialog: bool, box: Box | None, session: str | None) -> None:
        self._shows_dialog, self._is_home = dialog, session is None
        self._is_leaving_home &= self._is_home
        self.box = None if self._is_leaving_home else box
        if session and box:  # That of a subagent has no box.
            self.conversation = session

    def _take(self, session: str, text: str) -> None:
        """During a turn, a prompt is for a subagent, or a person adds it to that turn."""
        self.last_prompt = text
        if not self.turn:
            self.turn, self.conversation = Turn(session, text), session
            if self._is_home:  # Until the screen has followed, a text would begin another.
                self._is_leaving_home, self.box = True, None

    def _follow(self, turn: Turn, event: Event) -> TurnReport | None:
        match event:
            case {"type": "busy"}:
                turn.has_worked = True
            case {"type": "text", "messageID": str(message), "text": str(text)}:
                turn.texts.setdefault(message, []).append(text)
                turn.error = None  # OpenCode gets over some errors, such as a full context.
            case {"type": "error", "error": dict(error)}:
                turn.error = turn.error or error
        # An error before the work has begun is followed by no `idle`.
        if event["type"] != ("idle" if turn.has_worked else "error"):
            return None
        report = turn.report(self.is_interrupted)
        self.turn, self.is_interrupted, self._questions = None, False, {}
        return report
