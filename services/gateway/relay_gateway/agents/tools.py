"""The tools for agents and their results."""

from dataclasses import replace
from typing import Any

from pydantic import Field

from relay_domain.agents.decide import agent_ended_error
from relay_gateway.agents import actions, listings
from relay_gateway.agents.queries import find, read, wait_for
from relay_gateway.calls import Call
from relay_gateway.mcp import results
from relay_gateway.mcp.tool import LONGEST_WAIT_SECONDS, Tool, WritingTool
from relay_harness.providers.registry import vendor_names
from relay_proto.agents.requests import ResultRequest, SpawnRequest
from relay_proto.agents.values import AgentRuntime, ChannelName
from relay_proto.agents.views import AgentSummary
from relay_proto.fields import JsonSchema, Label, Name, PermissionMode, Text
from relay_proto.limits import limits

_DEFINITIONS = ("$defs", "definitions")


class ListAgents(Tool):
    """List the live agents, and what each is doing."""

    tool_name = "list_agents"

    async def run(self, call: Call) -> results.Agents:
        await call.until_projected()
        database, most = call.platform.database, limits().agents
        live = (await listings.agents(database, call.workspace, False, None, most)).agents
        names = {agent.id: agent.name for agent in live}
        shown = [_listed(agent, names.get(agent.parent or "")) for agent in reversed(live)]
        return {"you": call.agent.state.name if call.agent else "user", "agents": shown}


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

    async def run(self, call: Call) -> results.AgentStanding:
        asked = self.model_dump(exclude={"request_id"}, exclude_none=True)
        agent = await actions.spawn(call, SpawnRequest(**asked))
        return {"name": agent.name, "status": agent.status}


class WaitForResult(Tool):
    """Wait for an agent's final result. If there is none yet, call again."""

    tool_name = "wait_for_result"
    name: Name
    timeout: float = Field(default=25, ge=0, description="Seconds, up to 50.")

    async def run(self, call: Call) -> results.AgentResult:
        stream = (await find(call, self.name)).stream
        agent = await wait_for(call, stream, "result", min(self.timeout, LONGEST_WAIT_SECONDS))
        if agent.result:
            return {"done": True, "data": agent.result.data, "metadata": agent.result.metadata}
        if agent.ended_at:
            raise agent_ended_error(replace((await read(call, stream)).state, screen=agent.screen))
        note = (
            f"A person must answer it. {agent.reason}"
            if agent.status == "blocked"
            else "Call again."
        )
        return {"done": False, "status": agent.status, "note": note}


class ReleaseAgent(WritingTool):
    """End an agent that you spawned, with those that it spawned. Your own name ends you."""

    tool_name = "release_agent"
    name: Name

    async def run(self, call: Call) -> results.AgentStanding:
        agent = await actions.release(call, self.name, wait=10)
        return {"name": agent.name, "status": agent.status}


class SubmitResult(WritingTool):
    """Hand in your result to whoever spawned you. If it is refused, correct it and call again."""

    tool_name = "submit_result"
    data: Any = Field(description="Any JSON.")
    final: bool = Field(default=True, description="False reports progress, with more to come.")
    metadata: dict[str, Any] | None = None

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        schema = await super().input_schema(call)
        if stored := call.agent and call.agent.state.spawned.result_schema:
            await call.platform.stores.attach(call.workspace, [stored])
            contract = _nested(stored.value)
            contract.pop("$schema", None)
            schema |= {key: contract.pop(key) for key in _DEFINITIONS if key in contract}
            schema["properties"]["data"] = contract
        return schema

    async def run(self, call: Call) -> results.ResultTaken:
        result = ResultRequest(data=self.data, final=self.final, metadata=self.metadata)
        await actions.submit_result(call, result)
        return {"accepted": True, "final": self.final}


def _listed(agent: AgentSummary, parent: str | None) -> results.ListedAgent:
    listed = results.ListedAgent(name=agent.name, cli=agent.cli, status=agent.status)
    if agent.model:
        listed["model"] = agent.model
    if parent:
        listed["spawned_by"] = parent
    return listed


def _nested(node: Any) -> Any:
    """A copy of a schema whose references hold under `data`, with its definitions at the top."""
    if isinstance(node, list):
        return [_nested(item) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: _nested(value) for key, value in node.items()}
    if isinstance(ref := node.get("$ref"), str) and ref.partition("/")[0] == "#":
        stays = ref.removeprefix("#/").partition("/")[0] in _DEFINITIONS
        copy["$ref"] = ref if stays else f"#/properties/data{ref[1:]}"
    return copy
