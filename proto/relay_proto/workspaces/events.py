"""Workspaces, which keep the data of projects apart."""

from relay_proto.model import Model
from relay_proto.streams import Command, Event

DEFAULT_WORKSPACE = "default"
"""Of a request that has the stack's own token, and names none."""


class WorkspaceFolders(Model):
    folders: tuple[str, ...]


class UseWorkspace(Command[WorkspaceFolders]):
    folder: str | None
    """The project whose name the workspace took, if it was not named outright."""


class WorkspaceCreated(Event):
    type = "relay.workspace.created"


class FolderJoined(Event):
    type = "relay.workspace.folder_joined"
    folder: str
