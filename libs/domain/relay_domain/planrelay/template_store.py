"""What a new Relay can start from: saved templates and presets, and built-in starting points.

The decider stores a workspace's templates and presets. Saving under an existing name replaces what
was saved.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from relay_proto.decider import Decider
from relay_proto.errors import LimitExceeded, NotFound
from relay_proto.faults import did_you_mean
from relay_proto.planrelay.commands import DeleteSaved, SavePreset, SaveTemplate
from relay_proto.planrelay.events import PresetSaved, SavedDeleted, TemplateSaved
from relay_proto.planrelay.values import TEMPLATE_STORE, Preset, SavedKind, Template
from relay_proto.planrelay.views import StartingPoint
from relay_proto.streams import Command, Event

MAX_SAVED = 100
"""The most templates of a workspace, and also the most presets."""


@dataclass
class TemplateStore:
    """A workspace's templates and presets, by name."""

    templates: dict[str, Template] = field(default_factory=dict)
    presets: dict[str, Preset] = field(default_factory=dict)

    def saved(self, kind: SavedKind) -> dict[str, Any]:
        """Return the templates or the presets."""
        return self.templates if kind == "template" else self.presets


class TemplateStoreDecider(Decider[TemplateStore]):
    """Saves and deletes templates and presets."""

    category = TEMPLATE_STORE
    state_type = TemplateStore

    def decide(
        self, state: TemplateStore | None, command: Command[Any], now: datetime
    ) -> list[Event]:
        store = state or TemplateStore()
        if isinstance(command, SaveTemplate):
            _require_room(store.templates, command.template.name, "templates")
            return [TemplateSaved(template=command.template)]
        if isinstance(command, SavePreset):
            _require_room(store.presets, command.preset.name, "presets")
            return [PresetSaved(preset=command.preset)]
        assert isinstance(command, DeleteSaved)
        saved = store.saved(command.kind)
        if command.name not in saved:
            offer = did_you_mean(command.name, saved)
            raise NotFound(f"There is no {command.kind} {command.name!r}.{offer}")
        return [SavedDeleted(kind=command.kind, name=command.name)]

    def evolve(self, state: TemplateStore | None, event: Event, at: datetime) -> TemplateStore:
        store = state or TemplateStore()
        match event:
            case TemplateSaved():
                store.templates[event.template.name] = event.template
            case PresetSaved():
                store.presets[event.preset.name] = event.preset
            case SavedDeleted():
                del store.saved(event.kind)[event.name]
        return store


def _require_room(names: Collection[str], name: str, what: str) -> None:
    if name not in names and len(names) >= MAX_SAVED:
        raise LimitExceeded(f"The workspace is at its limit of {MAX_SAVED} {what}. Delete one.")


STARTING_POINTS = [
    StartingPoint(
        id="new-api",
        name="A new API and its client",
        title="Add an API and its client",
        objective="Agree on a new API that one repository provides and the other calls, exactly "
        "enough that each side can be built and tested alone.",
        questions_to_settle="What are the routes, and the fields of each request and response?\n"
        "Which errors can it return, and what does the client do about each?\n"
        "How does the client authenticate, and who may call what?\n"
        "How are long lists paged, and which calls are safe to repeat?\n"
        "Which side ships first?",
    ),
    StartingPoint(
        id="breaking-change",
        name="A breaking API change",
        title="Change an API without breaking its client",
        objective="Agree on how an API that is in use changes, and on a rollout in which the "
        "deployed client never meets a response that it cannot handle.",
        questions_to_settle="What exactly changes, and which calls in the client rely on it?\n"
        "How do the old and the new form work side by side?\n"
        "What happens to stored data, and to clients that never update?\n"
        "In which order do the two sides ship, and how is each step rolled back?\n"
        "What shows that the old form can be removed?",
    ),
    StartingPoint(
        id="event-schema",
        name="A shared event schema",
        title="Define a shared event",
        objective="Agree on an event that one repository publishes and the other consumes: its "
        "schema, its delivery, and how it may change later.",
        questions_to_settle="What are the event's name and fields, and which are optional?\n"
        "When exactly is it published?\n"
        "How does the consumer handle one that comes twice, late or out of order?\n"
        "What happens to one that the consumer cannot process?\n"
        "How is the schema versioned?",
    ),
    StartingPoint(
        id="sign-in",
        name="A sign-in flow",
        title="Build sign-in",
        objective="Agree on how a user signs in, stays signed in and signs out, across the server "
        "in one repository and the client in the other.",
        questions_to_settle="What are the requests and redirects, in order?\n"
        "Where is the session kept, and how is it guarded against theft and forged requests?\n"
        "When does it expire, and how is it renewed and revoked?\n"
        "What does the user see for each failure, and how are attempts limited?\n"
        "What happens to users who are signed in already?",
    ),
]
"""The built-in choices of "Start from". Each asks what the two sides tend to get wrong."""
