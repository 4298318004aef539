"""The workspace decider. A workspace is created on first use, and remembers its folders."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from relay_proto.decider import Decider
from relay_proto.streams import Command, Event
from relay_proto.workspaces.commands import UseWorkspace, WorkspaceFolders
from relay_proto.workspaces.events import FolderJoined, WorkspaceCreated


@dataclass
class WorkspaceState:
    """The folders from which a workspace's name has been used."""

    folders: list[str] = field(default_factory=list)


class WorkspaceDecider(Decider[WorkspaceState]):
    """Creates a workspace, and adds each new folder that uses it."""

    category = "workspace"
    state_type = WorkspaceState

    def decide(
        self, state: WorkspaceState | None, command: Command[Any], now: datetime
    ) -> list[Event]:
        assert isinstance(command, UseWorkspace)
        events: list[Event] = [] if state else [WorkspaceCreated()]
        if command.folder and not (state and command.folder in state.folders):
            events.append(FolderJoined(folder=command.folder))
        return events

    def evolve(self, state: WorkspaceState | None, event: Event, at: datetime) -> WorkspaceState:
        state = state or WorkspaceState()
        if isinstance(event, FolderJoined):
            state.folders.append(event.folder)
        return state

    def answer(
        self, state: WorkspaceState, command: Command[Any], events: Sequence[Event]
    ) -> WorkspaceFolders:
        return WorkspaceFolders(folders=tuple(state.folders))
