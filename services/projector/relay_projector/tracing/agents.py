"""Makes the spans of an agent: its start, its turns, its crashes, and the dialogs that block it."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from relay_projector.tracing import genai
from relay_projector.tracing.spans import ERROR_MESSAGE, Attributes, Span
from relay_proto.agents.events import (
    AgentBlocked,
    AgentBusy,
    AgentCrashed,
    AgentExited,
    AgentIdle,
    AgentReady,
    AgentSpawned,
    AgentStarted,
    ConversationBegan,
    IncarnationEnded,
    ReleaseRequested,
    ResultSubmitted,
    TurnEnded,
)
from relay_proto.streams import Event, RecordedEvent, Stream


class AgentTracker:
    """The `Tracker` for an agent's stream."""

    def __init__(self, recorded: RecordedEvent, spawned: AgentSpawned) -> None:
        self._stream = Stream.of(recorded.stream)
        self._spawned = spawned
        traceparent = spawned.traceparent or recorded.traceparent
        self._root = Span.root(
            f"agent {spawned.name}", "spawner", self._stream, traceparent, recorded.time
        )
        self._root.attributes["relay.agent.runtime"] = spawned.spec.runtime
        self._starting: Span | None = None
        self._blocked: Span | None = None
        self._conversation: str | None = None
        self.is_at_rest = False

    def take(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
        yield from self._end_waits(recorded, event)
        match event:
            case AgentSpawned():
                yield self._root.request("spawn", recorded)
            case AgentStarted():
                self._starting = self._operation_span("create_agent", recorded)
                self._starting.attributes["relay.node"] = event.node
            case AgentBlocked():
                self._blocked = self._blocked or self._root.child("blocked", recorded)
            case ConversationBegan():
                self._conversation = event.conversation_id
            case TurnEnded():
                yield from self._turn_spans(recorded, event)
            case ResultSubmitted():
                yield self._root.request("result", recorded, {"relay.result.final": event.final})
            case ReleaseRequested():
                yield self._root.request("release", recorded)
            case IncarnationEnded():
                yield self._end_incarnation(recorded, event)

    def _end_waits(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
        """End the spans of starting and of being blocked, if the event ends those states."""
        if isinstance(event, AgentReady | AgentIdle | AgentBusy | IncarnationEnded):
            died = isinstance(event, AgentCrashed | AgentExited)
            if self._starting:
                yield self._starting.ended(recorded.time, "failed" if died else None)
            if self._blocked:
                yield self._blocked.ended(recorded.time)
            self._starting = self._blocked = None

    def _operation_span(self, operation: str, recorded: RecordedEvent) -> Span:
        name = self._spawned.name
        spec = self._spawned.spec
        cli = PurePosixPath(spec.cli).name
        attributes = genai.agent(operation, name, cli, spec.model, self._stream.id)
        attributes[genai.CONVERSATION] = self._conversation
        return self._root.child(f"{operation} {name}", recorded, attributes)

    def _turn_spans(self, recorded: RecordedEvent, turn: TurnEnded) -> Iterator[Span]:
        span = self._operation_span("invoke_agent", recorded)
        span.start = turn.started_at
        span.ended(recorded.time, turn.status)
        span.content = {
            genai.INPUT: turn.input,
            genai.OUTPUT: turn.reply,
            ERROR_MESSAGE: turn.error,
        }
        return genai.with_spend(span, turn.spend, recorded)

    def _end_incarnation(self, recorded: RecordedEvent, ended: IncarnationEnded) -> Span:
        attributes: Attributes = {
            "process.exit.code": ended.exit_code,
            "relay.agent.life": ended.life,
        }
        if isinstance(ended, AgentCrashed):
            return self._root.child("crash", recorded, attributes).ended(recorded.time, "failed")
        self.is_at_rest = True
        self._root.attributes |= attributes
        if isinstance(ended, AgentExited):
            return self._root.ended(recorded.time, "exited" if ended.exit_code == 0 else "failed")
        return self._root.ended(recorded.time, "released")
