"""The MCP server. It keeps no session, so any replica can answer, also after a restart."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError
from starlette.requests import Request

from relay_domain.agents.instructions import TOOLS_INTRODUCTION
from relay_domain.planrelay.instructions import SEAT_INTRODUCTION
from relay_gateway.agents import tools as agents
from relay_gateway.agents.actions import node_of
from relay_gateway.calls import Call
from relay_gateway.mcp.tool import Tool
from relay_gateway.messages import tools as mail
from relay_gateway.planrelay import tools as relays
from relay_platform.bus.client import as_relay_error
from relay_proto import __version__, jsontext
from relay_proto.agents.commands import ReportToolsListed
from relay_proto.errors import InvalidRequest, NotFound, RelayError
from relay_proto.faults import did_you_mean, faults_of
from relay_proto.limits import limits
from relay_proto.model import Model

AGENT_TOOLS: tuple[type[Tool], ...] = (
    *(mail.SendMessage, mail.ReadMessages, mail.SearchMessages),
    *(mail.ShowChannels, mail.JoinChannel, mail.LeaveChannel),
    *(agents.ListAgents, agents.SpawnAgent, agents.WaitForResult, agents.ReleaseAgent),
    agents.SubmitResult,
)
OWNER_TOOLS: tuple[type[Tool], ...] = (*AGENT_TOOLS, relays.CreateRelay, *relays.SEAT_TOOLS)
Context = ServerRequestContext[Any, Any]


def session_manager(for_seats: bool) -> StreamableHTTPSessionManager:
    """The gateway's guard has checked the token, the Host, the Origin and the size."""
    server = Server(
        "relay",
        version=__version__,
        instructions=SEAT_INTRODUCTION if for_seats else TOOLS_INTRODUCTION,
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
    )
    return StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=limits().request_bytes
    )


async def _list_tools(
    context: Context, params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    call = Call(_request(context))
    tools = [
        types.Tool(
            name=name,
            description=kind.description(),
            input_schema=await kind.input_schema(call),
            annotations=types.ToolAnnotations(read_only_hint=kind.only_reads),
        )
        for name, kind in _tools_of(call).items()
    ]
    if agent := call.seat.pilot if call.seat else call.agent:
        with suppress(RelayError):  # A session that is not told stops waiting in the end.
            await call.ask(
                ReportToolsListed(agent_id=agent.stream.id), call.workspace, node_of(agent)
            )
    return types.ListToolsResult(tools=tools)


async def _call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
    try:
        result, is_error = jsontext.dump(await _run(_request(context), params)), False
    except Exception as error:
        refusal = as_relay_error(error)
        result, is_error = f"{refusal.code}: {refusal}", True
    return types.CallToolResult(content=[types.TextContent(text=result)], is_error=is_error)


async def _run(request: Request, params: types.CallToolRequestParams) -> Mapping[str, object]:
    call = Call(request)
    await call.require_whole_workspace()
    tools = _tools_of(call)
    if not (kind := tools.get(params.name)):
        raise NotFound(f"There is no tool {params.name!r}.{did_you_mean(params.name, tools)}")
    try:
        tool = kind.model_validate(params.arguments or {})
        asked = repr((params.name, tool)).encode()
        result = await tool.run(Call(request, getattr(tool, "request_id", None), asked))
    except ValidationError as error:
        faults = faults_of(error, fields=kind.model_fields)
        raise InvalidRequest("Correct these arguments, and call again:", faults) from None
    return result.model_dump(mode="json") if isinstance(result, Model) else result


def _tools_of(call: Call) -> dict[str, type[Tool]]:
    kinds = OWNER_TOOLS if call.is_owner else AGENT_TOOLS if call.agent else relays.SEAT_TOOLS
    return {kind.tool_name: kind for kind in kinds}


def _request(context: Context) -> Request:
    assert isinstance(context.request, Request)
    return context.request
