"""A workspace's plan, and what a new Relay can start from."""

from fastapi import APIRouter, Response

from relay_domain.planrelay.starting_points import STARTING_POINTS
from relay_gateway.calls import Called
from relay_proto.planrelay import plans
from relay_proto.streams import Done

router = APIRouter(prefix="/v1", tags=["relays"])


@router.get("/workspace")
async def get_plan(call: Called) -> plans.PlanView:
    return await call.ask(plans.GetPlan(), call.workspace)


@router.put("/workspace", response_model=plans.PlanView)
async def set_plan(body: plans.PlanRequest, call: Called) -> Response:
    await call.use_workspace(None)
    await call.send(plans.SetPlan(request=body), call.workspace)
    return call.reply(await get_plan(call))


@router.get("/starting-points")
async def list_starting_points(call: Called) -> plans.StartingPoints:
    return plans.StartingPoints(starting_points=STARTING_POINTS)


@router.get("/templates")
async def list_templates(call: Called) -> plans.Templates:
    return await call.ask(plans.ListTemplates(), call.workspace)


@router.post("/templates", response_model=Done)
async def save_template(body: plans.Template, call: Called) -> Response:
    """It replaces one of the same name."""
    return call.reply(await call.send(plans.SaveTemplate(template=body), call.workspace))


@router.delete("/templates/{name:path}", response_model=Done)
async def delete_template(name: str, call: Called) -> Response:
    return call.reply(
        await call.send(plans.DeleteSaved(kind="template", name=name), call.workspace)
    )


@router.get("/presets")
async def list_presets(call: Called) -> plans.Presets:
    return await call.ask(plans.ListPresets(), call.workspace)


@router.post("/presets", response_model=Done)
async def save_preset(body: plans.Preset, call: Called) -> Response:
    """It replaces one of the same name."""
    return call.reply(await call.send(plans.SavePreset(preset=body), call.workspace))


@router.delete("/presets/{name:path}", response_model=Done)
async def delete_preset(name: str, call: Called) -> Response:
    return call.reply(await call.send(plans.DeleteSaved(kind="preset", name=name), call.workspace))
