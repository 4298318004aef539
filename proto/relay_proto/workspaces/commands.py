"""TODO: what this module holds."""

from pydantic import AwareDatetime, Field

from relay_proto.fields import InputModel, Label
from relay_proto.model import Model
from relay_proto.streams import Command
from relay_proto.workspaces.events import TokenRole

DEFAULT_WORKSPACE = "default"
"""Of a request that has the stack's own token, and names none."""


class WorkspaceFolders(Model):
    folders: tuple[str, ...]


class UseWorkspace(Command[WorkspaceFolders]):
    folder: str | None
    """The project whose name the workspace took, if it was not named outright."""


class TokenRequest(InputModel):
    role: TokenRole
    name: Label | None = None
    """Whom or what it is for."""


MAX_AGE_SECONDS = 100 * 365 * 24 * 3600


class PruneRequest(InputModel):
    older_than_seconds: int = Field(ge=0, le=MAX_AGE_SECONDS)
    as_of: AwareDatetime | None = None
    """That of a dry run, to remove no more than it has shown. By default, now."""
    dry_run: bool = False
