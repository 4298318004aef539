"""The changes that an import makes to work that was under way at the time of the export.

No process travels with an export. So an import adds events that end agents and autopilots,
settle the agents' messages and switch off schedules, and stores those like any imported event.
It also detaches unended runs from the old stack's leases and environments.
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

# The fields that are overwritten in the events of a run that has not ended, by type of event.
_REPLACED_FIELDS = {
    # The real lease may be alive, if the import is into the same stack, and would never report.
    AttemptStarted.type: {"holder": "imported"},
    # The caller's environment is a secret, and is not exported.
    RunStarted.type: {"env_source": "spawner"},
    RunResumed.type: {"env_source": "spawner"},
}
_REASON = "Its workspace was imported, and no process travels."
_MAX_IDS_PER_EVENT = 1000


@dataclass
class _AgentMailbox:
    """The deliveries that an agent's mailbox had not settled."""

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

    def final_events(self) -> list[Event]:
        """Make dead letters of what is queued, and mark what was being typed as unconfirmed."""
        if not self.unsettled:
            return []
        return [
            RecipientEnded(life=0, for_good="released"),
            *self._change_state("injected", "unconfirmed"),
            *self._change_state("queued", "failed"),
        ]

    def _change_state(
        self, before: DeliveryState, after: DeliveryState
    ) -> Iterator[DeliveryStateChanged]:
        ids = tuple(id for id, state in self.unsettled.items() if state == before)
        for start in range(0, len(ids), _MAX_IDS_PER_EVENT):
            batch = ids[start : start + _MAX_IDS_PER_EVENT]
            yield DeliveryStateChanged(
                recipient=self.recipient, message_ids=batch, state=after, reason=_REASON
            )


class InterruptedWork:
    """Finds and ends interrupted work. Pass each record to `note`, then all again to `rewrite`."""

    def __init__(self, header: ExportHeader) -> None:
        self.running_runs: set[str] = set()
        """The streams of the runs that had neither ended nor paused."""
        self.schedules: dict[str, str] = {}
        """The names of the cron triggers that were switched on, by stream."""
        self._header = header
        self._open_streams: dict[str, StreamHead] = {}
        """The agents, mailboxes, rosters, autopilots and triggers that may need events added."""
        self._incarnations: dict[str, int] = {}
        self._mailboxes: dict[str, _AgentMailbox] = {}
        self._named_agent_ids: dict[str, None] = {}  # A set that keeps its order.
        self._unended_runs: set[str] = set()

    @property
    def live_agent_count(self) -> int:
        """The number of agents that the import releases."""
        return sum(stream.startswith(f"{AGENT}/") for stream in self._open_streams)

    def note(self, record: ExportRecord, event: Event | None) -> None:
        """Note one record in the first pass. If the record is an event, pass that decoded too."""
        head = record.head
        if isinstance(head, StreamHead) and not head.closed:
            category, _, id = head.stream.partition("/")
            if category == RUN:
                self._unended_runs.add(head.stream)
                if not head.resting:
                    self.running_runs.add(head.stream)
            elif category in (AGENT, ROSTER, AUTOPILOT, TRIGGER):
                self._open_streams[head.stream] = head
            elif category == MAILBOX and AGENT_ID.fullmatch(id):
                self._open_streams[head.stream] = head
                self._mailboxes[head.stream] = _AgentMailbox()
        elif isinstance(head, EventHead) and head.stream in self._mailboxes:
            self._mailboxes[head.stream].note(event)
        elif isinstance(head, EventHead) and head.stream in self._open_streams:
            self._note_event(head.stream, event)

    def rewrite(self, records: Iterable[ExportRecord]) -> Iterator[ExportRecord]:
        """Yield the records as they are to be stored, and then the events that end the work."""
        for record in records:
            yield self._rewrite_record(record)
        for stream, head in self._open_streams.items():
            for version, event in enumerate(self._final_events(stream), start=head.version + 1):
                yield self._event_record(stream, version, event)

    def _note_event(self, stream: str, event: Event | None) -> None:
        match event:
            case AgentStarted():
                self._incarnations[stream] = event.life
            case NameAssigned():
                self._named_agent_ids[event.agent_id] = None
            case NameFreed():
                self._named_agent_ids.pop(event.agent_id, None)
            case TriggerAdded() if event.spec.cron:
                self.schedules[stream] = event.spec.name
            case TriggerAdded() | TriggerScheduled(next_at=None):
                self.schedules.pop(stream, None)

    def _rewrite_record(self, record: ExportRecord) -> ExportRecord:
        head = record.head
        if isinstance(head, StreamHead) and head.stream in self._open_streams:
            return ExportRecord(self._head_after_final_events(head))
        if (
            isinstance(head, EventHead)
            and head.type in _REPLACED_FIELDS
            and head.stream in self._unended_runs
        ):
            return ExportRecord(head, to_json(from_json(record.body) | _REPLACED_FIELDS[head.type]))
        return record

    def _final_events(self, stream: str) -> list[Event]:
        category = stream.partition("/")[0]
        if category == AGENT:
            return [AgentReleased(life=self._incarnations.get(stream, 0), reason=_REASON)]
        if category == MAILBOX:
            return self._mailboxes[stream].final_events()
        if category == ROSTER:
            return [NameFreed(agent_id=agent_id) for agent_id in self._named_agent_ids]
        if category == AUTOPILOT:
            return [AutopilotStopping(cause="owner", reason=_REASON), AutopilotStopped()]
        return [TriggerScheduled(next_at=None)] if stream in self.schedules else []

    def _head_after_final_events(self, head: StreamHead) -> StreamHead:
        added = len(self._final_events(head.stream))
        changes = {"version": head.version + added}
        if added and head.stream.partition("/")[0] in (AGENT, AUTOPILOT, MAILBOX):
            changes |= {"closed": True, "resting": True}
        return head.model_copy(update=changes)

    def _event_record(self, stream: str, version: int, event: Event) -> ExportRecord:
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
