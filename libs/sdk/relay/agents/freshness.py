"""What a handle knows of its agent. Events and answers overtake each other, and the newer wins."""

from datetime import datetime
from typing import Any

from relay_proto.agents.events import (
    AgentBlocked,
    AgentBusy,
    AgentCrashed,
    AgentIdle,
    AgentReady,
    AgentReleased,
    AgentStarted,
    LifeEnded,
    TurnEnded,
)
from relay_proto.agents.views import AgentView
from relay_proto.spend import Total
from relay_proto.streams import Event


def newer(known: AgentView, answer: AgentView) -> AgentView:
    return answer if answer.version >= known.version else known


def after(known: AgentView, event: Event, version: int, at: datetime) -> AgentView | None:
    """None if an event in between is missing, so that only the gateway can tell."""
    if version <= known.version:
        return known
    if version > known.version + 1:
        return None
    return known.model_copy(update={**_changes(known, event, at), "version": version})


def _changes(known: AgentView, event: Event, at: datetime) -> dict[str, Any]:
    match event:
        case AgentStarted():
            return {"exit_code": None}
        case AgentReady() | AgentIdle():
            return {"status": "idle"}
        case AgentBusy():
            return {"status": "busy"}
        case AgentBlocked():
            return {"status": "blocked"}
        case AgentCrashed():
            return {"status": "starting", "exit_code": event.exit_code}
        case LifeEnded():
            status = "released" if isinstance(event, AgentReleased) else "exited"
            return {"status": status, "exit_code": event.exit_code, "ended_at": at}
        case TurnEnded():
            return {"usage": known.usage + Total.of(event.spend).usage}
    return {}
