"""What callers are told of imports, tokens and prunes."""

from datetime import datetime

from relay_proto.model import Model
from relay_proto.workspaces.events import TokenRole

MAX_REPORTED_RUNS = 100


class ImportReport(Model):
    """What an import has stored, and what needs attention afterwards."""

    workspace: str
    events: int
    blobs: int
    runs_under_way: int
    """How many runs had not ended. They stand still until they are resumed or cancelled."""
    run_ids: tuple[str, ...]
    """The ids of the first hundred of those runs."""
    agents_released: int
    """How many agents were live. An export holds no processes, so they are released."""
    schedules_off: tuple[str, ...]
    """The cron triggers, which are off. Each ticks again once it is removed and added."""


class TokenView(Model):
    """A token, without its secret."""

    id: str
    workspace: str
    role: TokenRole
    name: str | None = None
    created_at: datetime


class NewToken(TokenView):
    """A new token, with its secret."""

    token: str


class TokenList(Model):
    """A workspace's tokens."""

    tokens: list[TokenView]


class PruneReport(Model):
    """What a prune has removed, or in a dry run would remove."""

    workspace: str
    dry_run: bool
    as_of: datetime
    runs: int
    agents: int
    events: int
    blobs: int
    size: int
    """The bytes of the events' data, the agents' output and the blobs."""
