"""The MCP tools with which an agent lists, spawns and releases agents, and passes results.

A tool's docstring is the description that models read. A model also reads each result, so an empty
field is left out.
"""

from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from pydantic import Field

from relay_domain.agents.decide import agent_ended_error
from relay_gateway.agents import actions, queries
from relay_gateway.calls import Call
from relay_gateway.mcp.tool import MAX_WAIT_SECONDS, Tool, WritingTool
from relay_harness.providers.registry import vendor_names
from relay_proto.agents.requests import ResultRequest, SpawnRequest
from relay_proto.agents.values import AgentRuntime, AgentStatus, ChannelName
from relay_proto.agents.views import AgentSummary
from relay_proto.fields import JsonSchema, Label, Name, PermissionMode, Text
from relay_proto.limits import limits

RELEASE_WAIT_SECONDS = 10
_DEFINITION_KEYS = ("$defs", "definitions")


class NameAndStatus(TypedDict):
    """The result of `spawn_agent` and `release_agent`."""

    name: str
    status: AgentStatus


class ListedAgent(NameAndStatus):
    """One agent in the result of `list_agents`."""

    cli: str
    model: NotRequired[str]
    spawned_by: NotRequired[str]


class AgentList(TypedDict):
    """The result of `list_agents`."""

    you: str
    agents: list[ListedAgent]


class AwaitedResult(TypedDict):
    """The result of `wait_for_result`: `data` and `metadata`, or `status` and `note`."""

    done: bool
    data: NotRequired[Any]
    metadata: NotRequired[dict[str, Any] | None]
    status: NotRequired[AgentStatus]
    note: NotRequired[str]


class ResultAccepted(TypedDict):
    """The result of `submit_result`."""

    accepted: bool
    final: bool


class ListAgents(Tool):
    """List the live agents, and what each is doing."""

    tool_name = "list_agents"

    async def run(self, call: Call) -> AgentList:
        await call.wait_until_projected()
        page = await queries.list_agents(
            call.platform.database,
            call.workspace,
            include_ended=False,
            before=None,
            limit=limits().agents,
        )
        names = {agent.id: agent.name for agent in page.agents}
        listed = [_listed(agent, names.get(agent.parent or "")) for agent in reversed(page.agents)]
        return {"you": call.agent.state.name if call.agent else "user", "agents": listed}


class SpawnAgent(WritingTool):
    """Start another agent. It works in your folder, with no more permissions than you have.

    It knows nothing but its task, and ends when you do. Give a `result_schema`, and get its result
    with `wait_for_result`. Release it when you are done with it.
    """

    tool_name = "spawn_agent"
    cli: Label = Field(description=f"{', '.join(vendor_names())}, or a named harness.")
    task: str | None = None
    name: Name | None = None
    model: Label | None = None
    runtime: AgentRuntime | None = None
    channels: list[ChannelName] | None = None
    cwd: Text | None = None
    permission_mode: PermissionMode | None = None
    result_schema: JsonSchema | None = Field(default=None, description="A JSON Schema.")
    detached: bool | None = Field(default=None, description="It goes on after you end.")

    async def run(self, call: Call) -> NameAndStatus:
        arguments = self.model_dump(exclude={"request_id"}, exclude_none=True)
        agent = await actions.spawn_agent(call, SpawnRequest(**arguments))
        return {"name": agent.name, "status": agent.status}


class WaitForResult(Tool):
    """Wait for an agent's final result. If there is none yet, call again."""

    tool_name = "wait_for_result"
    name: Name
    timeout: float = Field(default=25, ge=0, description="Seconds, up to 50.")

    async def run(self, call: Call) -> AwaitedResult:
        stream = (await queries.find_agent(call, self.name)).stream
        seconds = min(self.timeout, MAX_WAIT_SECONDS)
        agent = await queries.wait_for_agent(call, stream, "result", seconds)
        if agent.result:
            return {"done": True, "data": agent.result.data, "metadata": agent.result.metadata}
        if agent.ended_at:
            # The error quotes the screen, so give it only the screen that this caller may see.
            state = (await queries.load_agent(call, stream)).state
            raise agent_ended_error(replace(state, screen=agent.screen))
        note = "Call again."
        if agent.status == "blocked":
            note = f"A person must answer it. {agent.reason}"
        return {"done": False, "status": agent.status, "note": note}


class ReleaseAgent(WritingTool):
    """End an agent that you spawned, with those that it spawned. Your own name ends you."""

    tool_name = "release_agent"
    name: Name

    async def run(self, call: Call) -> NameAndStatus:
        agent = await actions.release_agent(call, self.name, RELEASE_WAIT_SECONDS)
        return {"name": agent.name, "status": agent.status}


class SubmitResult(WritingTool):
    """Hand in your result to whoever spawned you. If it is refused, correct it and call again."""

    tool_name = "submit_result"
    data: Any = Field(description="Any JSON.")
    final: bool = Field(default=True, description="False reports progress, with more to come.")
    metadata: dict[str, Any] | None = None

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        """Return the tool's schema, with the calling agent's result schema as that of `data`."""
        schema = await super().input_schema(call)
        stored = call.agent.state.spawned.result_schema if call.agent else None
        if stored:
            await call.platform.stores.attach(call.workspace, [stored])
            data_schema = _rebase_references(stored.value)
            data_schema.pop("$schema", None)
            schema |= {key: data_schema.pop(key) for key in _DEFINITION_KEYS if key in data_schema}
            schema["properties"]["data"] = data_schema
        return schema

    async def run(self, call: Call) -> ResultAccepted:
        request = ResultRequest(data=self.data, final=self.final, metadata=self.metadata)
        await actions.submit_result(call, request)
        return {"accepted": True, "final": self.final}


def _listed(agent: AgentSummary, parent_name: str | None) -> ListedAgent:
    listed = ListedAgent(name=agent.name, cli=agent.cli, status=agent.status)
    if agent.model:
        listed["model"] = agent.model
    if parent_name:
        listed["spawned_by"] = parent_name
    return listed


def _rebase_references(node: Any) -> Any:
    """Copy a schema so that its references hold under `data`, with its definitions at the top."""
    if isinstance(node, list):
        return [_rebase_references(item) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: _rebase_references(value) for key, value in node.items()}
    reference = node.get("$ref")
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        is_definition = reference.removeprefix("#/").partition("/")[0] in _DEFINITION_KEYS
        if not is_definition:
            copy["$ref"] = f"#/properties/data{reference.removeprefix('#')}"
    return copy
