"""What was going on at the time of an export, and cannot go on after an import.

No process travels. So an import adds the events that end agents and autopilots, settle the
agents' messages and switch off schedules, with the same mark as the rest. It also frees unended
runs of what was the old stack's.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from relay_proto.agents.events import AgentReleased, AgentStarted, NameAssigned, NameFreed
from relay_proto.agents.values import AGENT, AGENT_ID, ROSTER
from relay_proto.events.events import TriggerAdded, TriggerScheduled
from relay_proto.events.values import TRIGGER
from relay_proto.messages.events import DeliveryStateChanged, MessageQueued, RecipientEnded
from relay_proto.messages.values import MAILBOX, UNSETTLED, DeliveryState
from relay_proto.planrelay.events import AutopilotStopped, AutopilotStopping
from relay_proto.planrelay.values import AUTOPILOT
from relay_proto.runs.events import AttemptStarted, RunResumed, RunStarted
from relay_proto.runs.values import RUN
from relay_proto.streams import Event
from relay_proto.traces import traceparent_or_new
from relay_proto.workspaces.export_format import EventHead, ExportHeader, ExportRecord, StreamHead

_REPLACED = {
    # The real lease may be alive, if the import is into the same stack, and would never report.
    AttemptStarted.type: {"holder": "imported"},
    # The caller's environment is a secret, and stays behind.
    RunStarted.type: {"env_source": "spawner"},
    RunResumed.type: {"env_source": "spawner"},
}
_REASON = "Its workspace was imported, and no process travels."
_IDS_AN_EVENT = 1000


@dataclass
class _AgentsMailbox:
    recipient: str = ""
    unsettled: dict[str, DeliveryState] = field(default_factory=dict)

    def note(self, event: Event | None) -> None:
        match event:
            case MessageQueued():
                self.recipient = event.recipient
                self.unsettled[event.letter.id] = "queued"
            case DeliveryStateChanged() if event.state in UNSETTLED:
                self.unsettled |= dict.fromkeys(event.message_ids, event.state)
            case DeliveryStateChanged():
                for id in event.message_ids:
                    self.unsettled.pop(id, None)

    def endings(self) -> list[Event]:
        """Make dead letters of what is queued. What was being typed is unconfirmed."""
        if not self.unsettled:
            return []
        return [
            RecipientEnded(life=0, for_good="released"),
            *self._moved("injected", "unconfirmed"),
            *self._moved("queued", "failed"),
        ]

    def _moved(self, before: DeliveryState, after: DeliveryState) -> Iterator[DeliveryStateChanged]:
        ids = tuple(id for id, state in self.unsettled.items() if state == before)
        for start in range(0, len(ids), _IDS_AN_EVENT):
            some = ids[start : start + _IDS_AN_EVENT]
            yield DeliveryStateChanged(
                recipient=self.recipient, message_ids=some, state=after, reason=_REASON
            )


class InterruptedWork:
    """It notes each record in a first pass, and changes them in a second."""

    def __init__(self, header: ExportHeader) -> None:
        self._header = header
        self._open: dict[str, StreamHead] = {}
        self._lives: dict[str, int] = {}
        self._mailboxes: dict[str, _AgentsMailbox] = {}
        self._named: dict[str, None] = {}
        self._unended_runs: set[str] = set()
        self.under_way: set[str] = set()
        self.schedules: dict[str, str] = {}
        """The names of cron triggers, by stream."""

    @property
    def live_agents(self) -> int:
        return sum(stream.startswith(f"{AGENT}/") for stream in self._open)

    def note(self, record: ExportRecord, event: Event | None) -> None:
        head = record.head
        if isinstance(head, StreamHead):
            category, _, id = head.stream.partition("/")
            if category == RUN and not head.closed:
                self._unended_runs.add(head.stream)
                self.under_way.update([head.stream] * (not head.resting))
            elif category in (AGENT, ROSTER, AUTOPILOT, TRIGGER) and not head.closed:
                self._open[head.stream] = head
            elif category == MAILBOX and AGENT_ID.fullmatch(id) and not head.closed:
                self._open[head.stream] = head
                self._mailboxes[head.stream] = _AgentsMailbox()
        elif isinstance(head, EventHead) and head.stream in self._mailboxes:
            self._mailboxes[head.stream].note(event)
        elif isinstance(head, EventHead) and head.stream in self._open:
            self._note_event(head.stream, event)

    def tied_up(self, records: Iterable[ExportRecord]) -> Iterator[ExportRecord]:
        for record in records:
            match head := record.head:
                case StreamHead() if head.stream in self._open:
                    yield ExportRecord(self._after_endings(head))
                case EventHead() if head.type in _REPLACED and head.stream in self._unended_runs:
                    yield ExportRecord(head, to_json(from_json(record.body) | _REPLACED[head.type]))
                case _:
                    yield record
        for stream, head in self._open.items():
            for version, event in enumerate(self._endings(stream), start=head.version + 1):
                yield self._added(stream, version, event)

    def _note_event(self, stream: str, event: Event | None) -> None:
        match event:
            case AgentStarted():
                self._lives[stream] = event.life
            case NameAssigned():
                self._named[event.agent_id] = None
            case NameFreed():
                self._named.pop(event.agent_id, None)
            case TriggerAdded() | TriggerScheduled(next_at=None):
                self.schedules.pop(stream, None)
                if isinstance(event, TriggerAdded) and event.spec.cron:
                    self.schedules[stream] = event.spec.name

    def _endings(self, stream: str) -> list[Event]:
        category = stream.partition("/")[0]
        if category == AGENT:
            return [AgentReleased(life=self._lives.get(stream, 0), reason=_REASON)]
        if category == MAILBOX:
            return self._mailboxes[stream].endings()
        if category == ROSTER:
            return [NameFreed(agent_id=agent_id) for agent_id in self._named]
        if category == AUTOPILOT:
            return [AutopilotStopping(cause="owner", reason=_REASON), AutopilotStopped()]
        return [TriggerScheduled(next_at=None)] if stream in self.schedules else []

    def _after_endings(self, head: StreamHead) -> StreamHead:
        version = head.version + len(self._endings(head.stream))
        ends = head.stream.startswith((f"{AGENT}/", f"{AUTOPILOT}/", f"{MAILBOX}/"))
        closing = {"closed": True, "resting": True} if ends and version > head.version else {}
        return head.model_copy(update={"version": version, **closing})

    def _added(self, stream: str, version: int, event: Event) -> ExportRecord:
        head = EventHead(
            stream=stream,
            version=version,
            type=event.type,
            schema_version=event.schema_version(),
            time=self._header.time,
            command_id="import",
            actor="import",
            traceparent=traceparent_or_new(),
        )
        return ExportRecord(head, event.encode())
