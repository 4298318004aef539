"""A workspace's templates and presets. Saving under a name that is there replaces it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from relay_proto.decider import Decider
from relay_proto.errors import LimitExceeded, NotFound, did_you_mean
from relay_proto.planrelay.plans import (
    SHELF,
    DeleteSaved,
    Preset,
    PresetSaved,
    SavedDeleted,
    SavedKind,
    SavePreset,
    SaveTemplate,
    Template,
    TemplateSaved,
)
from relay_proto.streams import Command, Event

MAX_SAVED = 100
"""Of each kind."""


@dataclass
class Shelf:
    templates: dict[str, Template] = field(default_factory=dict)
    presets: dict[str, Preset] = field(default_factory=dict)

    def saved(self, kind: SavedKind) -> dict[str, Any]:
        return self.templates if kind == "template" else self.presets


class ShelfDecider(Decider[Shelf]):
    category = SHELF
    state_type = Shelf

    def decide(self, state: Shelf | None, command: Command[Any], now: datetime) -> list[Event]:
        shelf = state or Shelf()
        if isinstance(command, SaveTemplate):
            _require_room(shelf.templates, command.template.name, "templates")
            return [TemplateSaved(template=command.template)]
        if isinstance(command, SavePreset):
            _require_room(shelf.presets, command.preset.name, "presets")
            return [PresetSaved(preset=command.preset)]
        assert isinstance(command, DeleteSaved)
        if command.name not in (saved := shelf.saved(command.kind)):
            offer = did_you_mean(command.name, saved)
            raise NotFound(f"There is no {command.kind} {command.name!r}.{offer}")
        return [SavedDeleted(kind=command.kind, name=command.name)]

    def evolve(self, state: Shelf | None, event: Event, at: datetime) -> Shelf:
        shelf = state or Shelf()
        match event:
            case TemplateSaved():
                shelf.templates[event.template.name] = event.template
            case PresetSaved():
                shelf.presets[event.preset.name] = event.preset
            case SavedDeleted():
                del shelf.saved(event.kind)[event.name]
        return shelf


def _require_room(names: Collection[str], name: str, what: str) -> None:
    if name not in names and len(names) >= MAX_SAVED:
        raise LimitExceeded(f"The workspace is at its limit of {MAX_SAVED} {what}. Delete one.")
