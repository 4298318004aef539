"""Workspaces, which keep the data of projects apart."""

from datetime import datetime
from typing import Literal

from relay_proto.errors import Pruned
from relay_proto.streams import Event, Stream


class WorkspaceCreated(Event):
    type = "relay.workspace.created"


class FolderJoined(Event):
    type = "relay.workspace.folder_joined"
    folder: str


TOKEN = "token"

TokenRole = Literal["owner", "viewer", "publisher"]


class TokenCreated(Event):
    type = "relay.token.created"
    role: TokenRole
    name: str | None = None
    nonce: str
    """The token is derived from this and the stack's key, and is stored nowhere."""


class TokenRevoked(Event):
    type = "relay.token.revoked"


class StreamPruned(Event):
    """The tombstone: all that is left of a run or an agent. It keeps the id from a second use."""

    type = "relay.stream.pruned"


def pruned_error(stream: Stream, at: datetime) -> Pruned:
    return Pruned(
        f"The {stream.category} {stream.id} was removed by `relay prune` on {at:%F}. "
        "Its id cannot be used again: start a new one."
    )
