"""The events of the streams of workspaces and tokens, and the tombstone that a prune leaves."""

from datetime import datetime
from typing import Literal

from relay_proto.errors import Pruned
from relay_proto.streams import Event, Stream

TOKEN = "token"
"""The category of tokens' streams."""
TokenRole = Literal["owner", "viewer", "publisher"]
"""What a token may do in its workspace: everything, only read, or only publish events."""


class WorkspaceCreated(Event):
    """A workspace was used for the first time."""

    type = "relay.workspace.created"


class FolderJoined(Event):
    """A project's folder has used the workspace that is named after it."""

    type = "relay.workspace.folder_joined"
    folder: str


class TokenCreated(Event):
    """A token was created."""

    type = "relay.token.created"
    role: TokenRole
    name: str | None = None
    nonce: str
    """The token is derived from this and the stack's key, and is stored nowhere."""


class TokenRevoked(Event):
    """A token no longer opens anything."""

    type = "relay.token.revoked"


class StreamPruned(Event):
    """The tombstone: all that is left of a pruned run or agent. It keeps the id from reuse."""

    type = "relay.stream.pruned"


def pruned_error(stream: Stream, at: datetime) -> Pruned:
    """Return the error for a request about a stream that was pruned at that time."""
    return Pruned(
        f"The {stream.category} {stream.id} was removed by `relay prune` on {at:%F}. "
        "Its id cannot be used again: start a new one."
    )
