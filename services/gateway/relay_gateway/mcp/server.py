"""The MCP server: it lists the tools that a caller may use, and runs them.

The server keeps no session, so any replica can answer any request, also after a restart.
"""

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
from relay_gateway.agents.actions import ask_spawner
from relay_gateway.agents.tools import (
    ListAgents,
    ReleaseAgent,
    SpawnAgent,
    SubmitResult,
    WaitForResult,
)
from relay_gateway.calls import Call
from relay_gateway.mcp.tool import Tool
from relay_gateway.messages.tools import (
    JoinChannel,
    LeaveChannel,
    ListChannels,
    ReadMessages,
    SearchMessages,
    SendMessage,
)
from relay_gateway.planrelay.tools import SEAT_TOOLS, CreateRelay
from relay_platform.bus.client import as_relay_error
from relay_proto import __version__, jsontext
from relay_proto.agents.commands import ReportToolsListed
from relay_proto.errors import InvalidRequest, NotFound, RelayError
from relay_proto.faults import did_you_mean, faults_of
from relay_proto.limits import limits
from relay_proto.model import Model

AGENT_TOOLS: tuple[type[Tool], ...] = (
    SendMessage,
    ReadMessages,
    SearchMessages,
    ListChannels,
    JoinChannel,
    LeaveChannel,
    ListAgents,
    SpawnAgent,
    WaitForResult,
    ReleaseAgent,
    SubmitResult,
)
OWNER_TOOLS: tuple[type[Tool], ...] = (*AGENT_TOOLS, CreateRelay, *SEAT_TOOLS)

_Context = ServerRequestContext[Any, Any]


def create_session_manager(for_seats: bool) -> StreamableHTTPSessionManager:
    """Build a server. It checks no token, Host or Origin, since the gateway's guard has done so."""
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
    context: _Context, params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    call = Call(_http_request(context))
    tools = [
        types.Tool(
            name=name,
            description=tool_type.description(),
            input_schema=await tool_type.input_schema(call),
            annotations=types.ToolAnnotations(read_only_hint=tool_type.is_read_only),
        )
        for name, tool_type in _tools_for(call).items()
    ]
    agent = call.seat.pilot if call.seat else call.agent
    if agent:
        # The agent's session waits to hear that the tools are loaded. Untold, it times out.
        with suppress(RelayError):
            await ask_spawner(call, agent, ReportToolsListed(agent_id=agent.stream.id))
    return types.ListToolsResult(tools=tools)


async def _call_tool(
    context: _Context, params: types.CallToolRequestParams
) -> types.CallToolResult:
    """Run a tool. An error is returned as the result's text, so that the model can act on it."""
    try:
        text = jsontext.dump(await _run_tool(_http_request(context), params))
        is_error = False
    except Exception as error:
        relay_error = as_relay_error(error)
        text = f"{relay_error.code}: {relay_error}"
        is_error = True
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


async def _run_tool(request: Request, params: types.CallToolRequestParams) -> Mapping[str, object]:
    call = Call(request)
    await call.require_whole_workspace()
    tools = _tools_for(call)
    tool_type = tools.get(params.name)
    if not tool_type:
        raise NotFound(f"There is no tool {params.name!r}.{did_you_mean(params.name, tools)}")
    try:
        tool = tool_type.model_validate(params.arguments or {})
        # A repeat has another JSON-RPC id, so it is recognized by the arguments and not the body.
        content = repr((params.name, tool)).encode()
        result = await tool.run(Call(request, getattr(tool, "request_id", None), content))
    except ValidationError as error:
        faults = faults_of(error, fields=tool_type.model_fields)
        raise InvalidRequest("Correct these arguments, and call again:", faults) from None
    return result.model_dump(mode="json") if isinstance(result, Model) else result


def _tools_for(call: Call) -> dict[str, type[Tool]]:
    if call.is_owner:
        tool_types = OWNER_TOOLS
    elif call.agent:
        tool_types = AGENT_TOOLS
    else:
        tool_types = SEAT_TOOLS
    return {tool_type.tool_name: tool_type for tool_type in tool_types}


def _http_request(context: _Context) -> Request:
    assert isinstance(context.request, Request)
    return context.request
