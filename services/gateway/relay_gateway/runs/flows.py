"""Flows as requests name them: given whole, as a blob, or pushed under a name."""

from pydantic_core import from_json

from relay_gateway.calls import Call
from relay_platform.log.pushed_flows import PushedFlowRecord, find_pushed_flow
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import LimitExceeded
from relay_proto.limits import limits
from relay_proto.runs.commands import PushFlow
from relay_proto.runs.flow import FlowSpec
from relay_proto.runs.requests import PushRequest, StartRequest
from relay_proto.runs.values import FLOW
from relay_proto.runs.views import FlowDetail, FlowList, PushedFlow


async def stored_flow(
    call: Call, workspace: str, given: str | FlowSpec, bundle: str | None
) -> Content:
    blobs = call.platform.blobs
    flow = Content(blob=given) if isinstance(given, str) else Content.blob_of(given.encode())
    if flow.is_new:
        await blobs.put(workspace, [flow])
    for sha256 in filter(None, (flow.blob, bundle)):
        if await blobs.size(workspace, sha256) > limits().bundle_bytes:
            raise LimitExceeded(f"The flow is over {limits().describe('bundle_bytes')}.")
    return flow


async def unfolded(call: Call, name: str, request: StartRequest) -> StartRequest:
    """With the pushed flow in the place of its name, under what the request itself gives."""
    pushed = await find_pushed_flow(call.platform.log, call.workspace, name)
    flow, bundle = pushed.event.flow, pushed.event.bundle
    stored = {
        "flow": flow.blob,
        "bundle": bundle and bundle.blob,
        "options": pushed.event.options_with(request.options.model_dump(exclude_unset=True)),
    }
    return request.model_copy(update=stored)


async def push(call: Call, request: PushRequest) -> FlowDetail:
    command = PushFlow(
        name=request.name,
        flow=await stored_flow(call, call.workspace, request.flow, request.bundle),
        bundle=Content(blob=request.bundle) if request.bundle else None,
        options=request.options,
    )
    await call.use_workspace(None)
    # Sealed even when it is empty, so that it replaces the last push's.
    pushed = await call.send(command, call.workspace, jsontext.dump(request.env).encode())
    return await describe(call, pushed.name)


async def pushed_flows(call: Call) -> FlowList:
    pushed = map(
        PushedFlowRecord.of,
        await call.platform.log.last_events_of_open_streams(FLOW, call.workspace),
    )
    flows = [PushedFlow(**dict(one.event), pushed_at=one.time) for one in pushed]
    return FlowList(flows=sorted(flows, key=lambda flow: flow.name))


async def describe(call: Call, name: str) -> FlowDetail:
    pushed = await find_pushed_flow(call.platform.log, call.workspace, name)
    spec = from_json(await call.platform.blobs.read(call.workspace, pushed.event.flow))
    return FlowDetail(**dict(pushed.event), pushed_at=pushed.time, input=spec.get("input"))
