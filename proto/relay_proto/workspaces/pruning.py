"""Removing what has ended."""

from datetime import datetime

from pydantic import AwareDatetime, Field

from relay_proto.errors import Pruned
from relay_proto.fields import Definition
from relay_proto.model import Model
from relay_proto.streams import Event, Stream

MAX_AGE_SECONDS = 100 * 365 * 24 * 3600


class PruneRequest(Definition):
    older_than_seconds: int = Field(ge=0, le=MAX_AGE_SECONDS)
    as_of: AwareDatetime | None = None
    """That of a dry run, to remove no more than it has shown. By default, now."""
    dry_run: bool = False


class PruneReport(Model):
    workspace: str
    dry_run: bool
    as_of: datetime
    runs: int
    agents: int
    events: int
    blobs: int
    size: int
    """Of the events' data, the agents' output and the blobs, in bytes."""


class StreamPruned(Event):
    """The tombstone: all that is left of a run or an agent. It keeps the id from a second use."""

    type = "relay.stream.pruned"


def pruned(stream: Stream, at: datetime) -> Pruned:
    return Pruned(
        f"The {stream.category} {stream.id} was removed by `relay prune` on {at:%F}. "
        "Its id cannot be used again: start a new one."
    )
