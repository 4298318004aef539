"""Pushed flows, and the triggers that start them."""

from fastapi import APIRouter, Response

from relay_gateway.calls import Called
from relay_gateway.runs import flows
from relay_proto import jsontext
from relay_proto.events.commands import AddTrigger, ListTriggers, RemoveTrigger, TriggerRequest
from relay_proto.events.values import TriggerSpec
from relay_proto.events.views import TriggerList, TriggerView
from relay_proto.runs.commands import RemoveFlow
from relay_proto.runs.requests import PushRequest
from relay_proto.runs.views import FlowDetail, FlowList
from relay_proto.streams import Done

router = APIRouter(prefix="/v1", tags=["flows"])


@router.post("/flows", status_code=201, response_model=FlowDetail)
async def push_flow(body: PushRequest, call: Called) -> Response:
    """It replaces the flow of that name. `POST /v1/runs` and triggers can then name it."""
    return call.reply(await flows.push(call, body), 201)


@router.get("/flows")
async def list_flows(call: Called) -> FlowList:
    return await flows.pushed_flows(call)


@router.get("/flows/{name:path}")
async def get_flow(name: str, call: Called) -> FlowDetail:
    return await flows.describe(call, name)


@router.delete("/flows/{name:path}", response_model=Done)
async def remove_flow(name: str, call: Called) -> Response:
    """Its runs go on. A trigger that names it fails until it is pushed again."""
    return call.reply(await call.send(RemoveFlow(name=name), call.workspace))


@router.post("/triggers", status_code=201, response_model=TriggerView)
async def add_trigger(body: TriggerRequest, call: Called) -> Response:
    """It fires on the events from now on."""
    await call.use_workspace(None)
    spec = TriggerSpec(**{name: getattr(body, name) for name in TriggerSpec.model_fields})
    env = jsontext.dump(body.env).encode()
    return call.reply(await call.send(AddTrigger(spec=spec), call.workspace, env), 201)


@router.get("/triggers")
async def list_triggers(call: Called) -> TriggerList:
    """Each with its latest firings."""
    return await call.ask(ListTriggers(), call.workspace)


@router.delete("/triggers/{name}", response_model=Done)
async def remove_trigger(name: str, call: Called) -> Response:
    """Its runs go on, and its firings that wait are dropped."""
    return call.reply(await call.send(RemoveTrigger(name=name), call.workspace))
