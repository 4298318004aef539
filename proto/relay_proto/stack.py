"""Views and commands about a whole stack, which belong to no one feature.

They serve `relay status`, `relay ui`, `relay replay`, and the lookup of an id by its prefix.
"""

from datetime import datetime
from typing import Literal

from relay_proto import subjects
from relay_proto.model import Model
from relay_proto.streams import Command


class StackStatus(Model):
    """A stack's release, how far its read models are, and how much is running."""

    version: str
    position: int
    """The position of the newest event in the log."""
    lag: int
    """How many events the read models are behind."""
    parked: int
    """How many events a subscriber could not handle, and set aside."""
    live_runs: int
    live_agents: int = 0


class ConsoleLink(Model):
    """A link that signs a browser in to the console."""

    url: str
    """The link, which works once."""
    expires_at: datetime


class TableDifference(Model):
    """How a live read model differs from one that is built anew from the log."""

    table: str
    missing: int
    """Rows that the log gives and the live table lacks. A changed row counts here and below."""
    unexpected: int


class ReplayReport(Model):
    """The progress or the result of a replay."""

    done: bool
    """False while the replay is under way: ask again, with the same id."""
    events: int = 0
    differences: tuple[TableDifference, ...] = ()


class Replay(Command[ReplayReport]):
    """Build the read models anew from the log."""

    subject = subjects.command("projector", "replay")
    check: bool = False
    """Only compare, and leave the live tables as they are."""


IdKind = Literal["run", "relay", "token"]


class IdMatch(Model):
    """An id that starts with the prefix, and its workspace."""

    id: str
    workspace: str


class IdMatches(Model):
    """The ids that start with a prefix. Every other route takes only a whole id."""

    workspace: str
    """The caller's workspace, which a client may have left to its token."""
    matches: list[IdMatch]
    """Up to five: ids that equal the prefix, then those of the caller's workspace, then others."""
