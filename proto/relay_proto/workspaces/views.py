"""What an import answers."""

from datetime import datetime

from relay_proto.model import Model
from relay_proto.workspaces.events import TokenRole

MAX_REPORTED_RUNS = 100


class ImportReport(Model):
    workspace: str
    events: int
    blobs: int
    runs_under_way: int
    """They stand still until they are resumed or cancelled."""
    run_ids: tuple[str, ...]
    """Of the first hundred of those."""
    agents_released: int
    """They were live, and their processes did not travel."""
    schedules_off: tuple[str, ...]
    """The cron triggers. Each ticks again once it is removed and added."""


class TokenView(Model):
    id: str
    workspace: str
    role: TokenRole
    name: str | None = None
    created_at: datetime


class NewToken(TokenView):
    token: str


class TokenList(Model):
    tokens: list[TokenView]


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
