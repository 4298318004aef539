"""Looking after a stack."""

from datetime import datetime
from typing import Literal

from relay_proto import subjects
from relay_proto.model import Model
from relay_proto.streams import Command


class StackStatus(Model):
    version: str
    position: int
    """Of the newest event in the log."""
    lag: int
    """How many events the read models are behind."""
    parked: int
    """How many events a subscriber could not handle, and set aside."""
    live_runs: int
    live_agents: int = 0


class ConsoleLink(Model):
    url: str
    """It works once."""
    expires_at: datetime


class TableDifference(Model):
    table: str
    missing: int
    """Rows that the log gives and the live table lacks. A changed row counts here and below."""
    unexpected: int


class ReplayReport(Model):
    done: bool
    """False while the replay is under way: ask again, with the same id."""
    events: int = 0
    differences: tuple[TableDifference, ...] = ()


class Replay(Command[ReplayReport]):
    subject = subjects.command("projector", "replay")
    check: bool = False
    """Only compare, and leave the live tables as they are."""


IdKind = Literal["run", "relay", "token"]


class IdMatch(Model):
    id: str
    workspace: str


class IdMatches(Model):
    workspace: str
    """The caller's, which a client may have left to its token."""
    matches: list[IdMatch]
    """Up to five: ids that equal the prefix, then those of the caller's workspace, then others."""
