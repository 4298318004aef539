"""Projects an agent's events onto the tables `agents` and `turns`."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from relay_projector.tables import RowChange
from relay_proto.agents.events import (
    AgentBlocked,
    AgentBusy,
    AgentCrashed,
    AgentExited,
    AgentIdle,
    AgentReady,
    AgentReleased,
    AgentSpawned,
    TurnEnded,
)
from relay_proto.agents.values import CLIENT_LEASE_PREFIX
from relay_proto.streams import Event, RecordedEvent, Stream

_STATUS_AFTER: dict[type[Event], str] = {
    AgentSpawned: "starting",
    AgentReady: "idle",
    AgentIdle: "idle",
    AgentBusy: "busy",
    AgentBlocked: "blocked",
    AgentCrashed: "starting",
    AgentExited: "exited",
    AgentReleased: "released",
}


def project(recorded: RecordedEvent) -> Iterator[RowChange]:
    """Yield the row changes for one event of an agent."""
    event = recorded.event()
    if isinstance(event, TurnEnded):
        yield RowChange(
            "turns", (recorded.stream, recorded.version), _turn_columns(recorded, event)
        )
    elif status := _STATUS_AFTER.get(type(event)):
        yield RowChange(
            "agents", (recorded.stream,), {"status": status, **_agent_columns(recorded, event)}
        )


def _agent_columns(recorded: RecordedEvent, event: Event) -> dict[str, Any]:
    match event:
        case AgentSpawned(spec=spec):
            stream = Stream.of(recorded.stream)
            return {
                "position": recorded.position,
                "workspace": stream.workspace,
                "id": stream.id,
                "name": event.name,
                "cli": spec.cli,
                "runtime": spec.runtime or "guest",
                "model": spec.model,
                "parent": event.parent,
                # A step's agents are tied to their spawner's lease, and not to a client lease.
                "in_step": event.keeper is not None
                and not event.keeper.startswith(CLIENT_LEASE_PREFIX),
                "spawned_at": recorded.time,
            }
        case AgentExited() | AgentReleased():
            return {"exit_code": event.exit_code, "ended_at": recorded.time}
    return {}


def _turn_columns(recorded: RecordedEvent, turn: TurnEnded) -> dict[str, Any]:
    return {
        "status": turn.status,
        "input": turn.input.encode().decode() if turn.input else None,
        "reply": turn.reply.encode().decode() if turn.reply else None,
        "error": turn.error,
        "spend": to_json(turn.spend).decode(),
        "started_at": turn.started_at,
        "ended_at": recorded.time,
    }
