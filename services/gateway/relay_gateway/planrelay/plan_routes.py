"""A workspace's plan, and what a new Relay can start from."""

from fastapi import APIRouter, Response

from relay_domain.planrelay.template_store import STARTING_POINTS
from relay_gateway.calls import Called
from relay_proto.planrelay.commands import (
    DeleteSaved,
    GetPlan,
    ListPresets,
    ListTemplates,
    SavePreset,
    SaveTemplate,
    SetPlan,
)
from relay_proto.planrelay.requests import PlanRequest
from relay_proto.planrelay.values import Preset, Template
from relay_proto.planrelay.views import PlanView, Presets, StartingPoints, Templates
from relay_proto.streams import Done

router = APIRouter(prefix="/v1", tags=["relays"])


@router.get("/workspace")
async def get_plan(call: Called) -> PlanView:
    return await call.ask(GetPlan(), call.workspace)


@router.put("/workspace", response_model=PlanView)
async def set_plan(body: PlanRequest, call: Called) -> Response:
    await call.use_workspace(None)
    await call.send(SetPlan(request=body), call.workspace)
    return call.reply(await get_plan(call))


@router.get("/starting-points")
async def list_starting_points(call: Called) -> StartingPoints:
    return StartingPoints(starting_points=STARTING_POINTS)


@router.get("/templates")
async def list_templates(call: Called) -> Templates:
    return await call.ask(ListTemplates(), call.workspace)


@router.post("/templates", response_model=Done)
async def save_template(body: Template, call: Called) -> Response:
    """It replaces one of the same name."""
    return call.reply(await call.send(SaveTemplate(template=body), call.workspace))


@router.delete("/templates/{name:path}", response_model=Done)
async def delete_template(name: str, call: Called) -> Response:
    return call.reply(await call.send(DeleteSaved(kind="template", name=name), call.workspace))


@router.get("/presets")
async def list_presets(call: Called) -> Presets:
    return await call.ask(ListPresets(), call.workspace)


@router.post("/presets", response_model=Done)
async def save_preset(body: Preset, call: Called) -> Response:
    """It replaces one of the same name."""
    return call.reply(await call.send(SavePreset(preset=body), call.workspace))


@router.delete("/presets/{name:path}", response_model=Done)
async def delete_preset(name: str, call: Called) -> Response:
    return call.reply(await call.send(DeleteSaved(kind="preset", name=name), call.workspace))
