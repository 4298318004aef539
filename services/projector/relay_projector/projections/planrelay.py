"""Projects a Relay's events onto the tables `relays` and `relay_turns`."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from relay_projector.tables import RowChange
from relay_proto.planrelay.events import (
    STATUS_AFTER,
    RelayCreated,
    RelayStalled,
    RoundsAdded,
    StallEnded,
    TurnTaken,
)
from relay_proto.streams import Event, RecordedEvent, Stream


def project(recorded: RecordedEvent) -> Iterator[RowChange]:
    """Yield the row changes for one event of a Relay."""
    event = recorded.event()
    if isinstance(event, TurnTaken):
        turn = {
            **event.model_dump(include={"seat", "message", "converged"}),
            "questions": to_json(event.questions).decode(),
            "answers": to_json(event.answers).decode(),
            "time": recorded.time,
        }
        yield RowChange("relay_turns", (recorded.stream, event.turn), turn)
    if status := STATUS_AFTER.get(type(event)):
        yield RowChange("relays", (recorded.stream,), {"status": status})
    if columns := _relay_columns(recorded, event):
        yield RowChange("relays", (recorded.stream,), columns)


def _relay_columns(recorded: RecordedEvent, event: Event) -> dict[str, Any]:
    match event:
        case RelayCreated(setup=setup):
            stream = Stream.of(recorded.stream)
            return {
                "position": recorded.position,
                "workspace": stream.workspace,
                "id": stream.id,
                "title": setup.title,
                "agent_a": setup.agent_a.name,
                "agent_b": setup.agent_b.name,
                "round_limit": setup.round_limit,
                "stalled": False,
                "created_at": recorded.time,
            }
        case RoundsAdded():
            return {"round_limit": event.round_limit}
        case RelayStalled() | StallEnded():
            return {"stalled": isinstance(event, RelayStalled)}
    return {}
