"""Actions on flows: storing the flow of a request, and pushing flows under a name.

A request gives its flow whole, as the hash of a blob, or as the name under which it was pushed.
"""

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


async def store_flow(
    call: Call, workspace: str, flow: str | FlowSpec, bundle: str | None
) -> Content:
    """Return a flow as a blob, storing it if it was given whole. Refuse a flow over the limit."""
    blobs = call.platform.blobs
    content = Content(blob=flow) if isinstance(flow, str) else Content.blob_of(flow.encode())
    if content.is_new:
        await blobs.put(workspace, [content])
    for sha256 in filter(None, (content.blob, bundle)):
        if await blobs.size(workspace, sha256) > limits().bundle_bytes:
            raise LimitExceeded(f"The flow is over {limits().describe('bundle_bytes')}.")
    return content


async def resolve_pushed_flow(call: Call, name: str, request: StartRequest) -> StartRequest:
    """Replace a flow's name in a request by the pushed flow. The request's own options win."""
    pushed = (await find_pushed_flow(call.platform.log, call.workspace, name)).event
    resolved = {
        "flow": pushed.flow.blob,
        "bundle": pushed.bundle.blob if pushed.bundle else None,
        "options": pushed.options_with(request.options.model_dump(exclude_unset=True)),
    }
    return request.model_copy(update=resolved)


async def push_flow(call: Call, request: PushRequest) -> FlowDetail:
    """Store a flow under its name, in place of any earlier push."""
    command = PushFlow(
        name=request.name,
        flow=await store_flow(call, call.workspace, request.flow, request.bundle),
        bundle=Content(blob=request.bundle) if request.bundle else None,
        options=request.options,
    )
    await call.use_workspace()
    # The environment is sealed even when it is empty, so that it replaces the last push's.
    pushed = await call.send(command, call.workspace, jsontext.dump(request.env).encode())
    return await get_flow(call, pushed.name)


async def list_flows(call: Call) -> FlowList:
    """List the workspace's pushed flows by name."""
    pushes = map(
        PushedFlowRecord.of,
        await call.platform.log.last_events_of_open_streams(FLOW, call.workspace),
    )
    flows = [PushedFlow(**dict(push.event), pushed_at=push.time) for push in pushes]
    return FlowList(flows=sorted(flows, key=lambda flow: flow.name))


async def get_flow(call: Call, name: str) -> FlowDetail:
    """Describe a pushed flow, with the schema of its input."""
    push = await find_pushed_flow(call.platform.log, call.workspace, name)
    spec = from_json(await call.platform.blobs.read(call.workspace, push.event.flow))
    return FlowDetail(**dict(push.event), pushed_at=push.time, input=spec.get("input"))
