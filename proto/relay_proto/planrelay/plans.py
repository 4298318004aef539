"""A workspace's plan, and the templates and presets that it keeps."""

from typing import Annotated, Literal

from pydantic import Field

from relay_proto.fields import Definition
from relay_proto.model import Model
from relay_proto.planrelay.commands import planrelay
from relay_proto.planrelay.setup import Builder, Pairing, Topic
from relay_proto.planrelay.values import ShortName
from relay_proto.streams import Command, Done, Event, Stream

PLAN, SHELF = "plan", "shelf"
Plan = Literal["starter", "developer"]
SavedKind = Literal["template", "preset"]


class PlanRequest(Definition):
    plan: Plan
    allowance: Annotated[int, Field(ge=0, le=1_000_000, strict=True)] | None = None
    """Relays a month, on the Starter plan. By default it stays as it is."""


class PlanView(Model):
    plan: Plan
    allowance: int
    used: int
    """How many Relays were created on the Starter plan in this UTC month."""


class StartingPoint(Topic):
    id: str
    name: str


class Template(Pairing):
    name: ShortName


class Preset(Definition):
    name: ShortName
    agent: Builder


class StartingPoints(Model):
    starting_points: list[StartingPoint]


class Templates(Model):
    templates: list[Template]


class Presets(Model):
    presets: list[Preset]


class SetPlan(Command[Done]):
    subject = planrelay("set_plan")
    request: PlanRequest


class GetPlan(Command[PlanView]):
    subject = planrelay("get_plan")


class SaveTemplate(Command[Done]):
    subject = planrelay("save_template")
    template: Template


class SavePreset(Command[Done]):
    subject = planrelay("save_preset")
    preset: Preset


class DeleteSaved(Command[Done]):
    subject = planrelay("delete_saved")
    kind: SavedKind
    name: str


class ListTemplates(Command[Templates]):
    subject = planrelay("templates")


class ListPresets(Command[Presets]):
    subject = planrelay("presets")


class PlanSet(Event):
    type = "relay.plan.set"
    plan: Plan
    allowance: int


class RelayCounted(Event):
    type = "relay.plan.counted"
    relay_id: str


class TemplateSaved(Event):
    type = "relay.shelf.template_saved"
    template: Template


class PresetSaved(Event):
    type = "relay.shelf.preset_saved"
    preset: Preset


class SavedDeleted(Event):
    type = "relay.shelf.deleted"
    kind: SavedKind
    name: str


def plan_stream(workspace: str) -> Stream:
    return Stream(PLAN, workspace, workspace)


def shelf_stream(workspace: str) -> Stream:
    return Stream(SHELF, workspace, workspace)
