"""The command that creates a workspace, and the HTTP requests for tokens and prunes."""

from pydantic import AwareDatetime, Field

from relay_proto.fields import InputModel, Label
from relay_proto.model import Model
from relay_proto.streams import Command
from relay_proto.workspaces.events import TokenRole

DEFAULT_WORKSPACE = "default"
"""The workspace of a request that has the stack's own token, and names none."""
MAX_AGE_SECONDS = 100 * 365 * 24 * 3600


class WorkspaceFolders(Model):
    """The project folders that have used a workspace."""

    folders: tuple[str, ...]


class UseWorkspace(Command[WorkspaceFolders]):
    """Create the workspace if it is new, and note the folder that uses it."""

    folder: str | None
    """The project whose name the workspace took, if it was not named outright."""


class TokenRequest(InputModel):
    """Create a token that opens one workspace, in one role."""

    role: TokenRole
    name: Label | None = None
    """Whom or what the token is for."""


class PruneRequest(InputModel):
    """Remove the runs and agents that ended long enough ago, and the blobs that nothing names."""

    older_than_seconds: int = Field(ge=0, le=MAX_AGE_SECONDS)
    as_of: AwareDatetime | None = None
    """The `as_of` of a dry run, to remove no more than that has shown. By default, now."""
    dry_run: bool = False
