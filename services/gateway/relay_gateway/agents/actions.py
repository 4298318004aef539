"""Actions on agents: spawn and release them, submit and review results, and use their terminals.

The routes, the MCP tools and the console all call these. Each action checks what the caller may do,
and sends a command to a spawner, which alone appends to an agent's stream.
"""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from relay_domain.agents.decide import agent_ended_error
from relay_domain.agents.delegation import child_spec
from relay_flows.schemas.json_schema import schema_faults
from relay_gateway.agents.queries import (
    describe_agent,
    find_agent,
    find_controlled_agent,
    load_agent,
    wait_for_agent,
)
from relay_gateway.calls import Call
from relay_gateway.contents import json_content, text_content
from relay_gateway.messages.actions import acting_party, add_person
from relay_gateway.principals import LoadedAgent
from relay_harness.providers.registry import vendor_names
from relay_host.processes import workers
from relay_platform.postgres.outputs import OutputStore
from relay_proto import jsontext
from relay_proto.agents.commands import (
    InterruptAgent,
    ReadScreen,
    ReadTerminal,
    ReleaseAgent,
    ResizeTerminal,
    ReviewResult,
    SaveOutput,
    SpawnAgent,
    SubmitResult,
    TakeReview,
    WriteKeys,
    no_such_pool,
)
from relay_proto.agents.requests import (
    GuestRequest,
    KeysRequest,
    NextReviewRequest,
    ResultRequest,
    SpawnRequest,
)
from relay_proto.agents.values import (
    AGENT,
    ME,
    AgentEnvironment,
    AgentSpec,
    TerminalSize,
    agent_stream,
    client_lease_holder,
)
from relay_proto.agents.views import AgentView, NewGuest, NextReview, ScreenView, TerminalChunk
from relay_proto.content import Content
from relay_proto.errors import (
    Forbidden,
    InvalidRequest,
    InvalidResult,
    LimitExceeded,
    NobodyListens,
    Unavailable,
)
from relay_proto.fields import DEFAULT_POOL, JsonSchema
from relay_proto.limits import limits
from relay_proto.messages.values import USER
from relay_proto.model import Model
from relay_proto.streams import AnswerT, Command, Done

POOL_WAIT_SECONDS = 3
"""How long a spawn waits for a pool to answer. A spawner that has lost NATS is back by then."""
POOL_POLL_SECONDS = 0.25


async def spawn_agent(call: Call, request: SpawnRequest) -> AgentView:
    """Spawn an agent. If an agent asks, the child inherits that agent's environment and lease."""
    spec = AgentSpec(**_given_fields(request, AgentSpec))
    environment = AgentEnvironment(**_given_fields(request, AgentEnvironment))
    client_lease = client_lease_holder(request.keeper) if request.keeper else None
    parent = call.agent
    if parent:
        if environment != AgentEnvironment() or client_lease:
            raise Forbidden("An agent that you spawn gets your environment and your harnesses.")
        sealed = await call.gateway.vault.open(parent.stream.key)
        environment = AgentEnvironment.model_validate_json(sealed or "{}")
        spawned = parent.state.spawned
        spec = child_spec(spawned.spec, spec, environment.harnesses, spawned.guest, vendor_names())
        client_lease = spawned.keeper
    sender = acting_party(call, request.sender)
    result_schema = await _checked_result_schema(call, request.result_schema)
    command = SpawnAgent(
        agent_id=call.derive_id("agent id"),
        name=request.name,
        spec=spec,
        task=text_content(request.task, "task") if request.task else None,
        result_schema=result_schema,
        reviewed=request.reviewed,
        parent=parent.stream.id if parent else None,
        sender=sender.name,
        keeper=client_lease,
    )
    if not parent and sender.name != USER:
        await add_person(call, sender.name)
    await call.platform.blobs.put(call.workspace, command.blobs().values())
    await call.use_workspace(request.project)
    agent = await _send_to_pool(call, command, environment.encode())
    return await describe_agent(call, agent)


async def admit_guest(call: Call, request: GuestRequest) -> NewGuest:
    """Register an agent whose process Relay does not start, and return its token."""
    spec = AgentSpec(cli=request.cli, channels=request.channels)
    command = SpawnAgent(
        agent_id=call.derive_id("agent id"), name=request.name, spec=spec, guest=True
    )
    await call.use_workspace()
    guest = await _send_to_pool(call, command, secret=None)
    token = call.gateway.vault.credential(AGENT, guest.stream, guest.state.spawned.nonce)
    return NewGuest(agent=await describe_agent(call, guest), token=token)


async def release_agent(call: Call, name: str, wait: float) -> AgentView:
    """Release an agent, and wait up to `wait` seconds for it to end."""
    stream = (await find_controlled_agent(call, name)).stream
    reason = f"{call.agent.state.name} released it." if call.agent else "It was released."
    await call.send(ReleaseAgent(agent_id=stream.id, reason=reason), stream.workspace)
    return await wait_for_agent(call, stream, "exit", wait)


async def submit_result(call: Call, request: ResultRequest) -> Done:
    """Store the calling agent's result. If its results are reviewed, get the verdict first."""
    agent = await find_agent(call, ME)
    data = json_content(request.data, "data", InvalidResult)
    metadata = None
    if request.metadata is not None:
        metadata = json_content(request.metadata, "metadata", InvalidResult)
    if len(data.data) > limits().handoff_bytes:
        raise LimitExceeded(
            f"The result is over {limits().describe('handoff_bytes')}. Name a file."
        )
    if agent.state.spawned.reviewed and agent.state.holder and not agent.state.result:
        review = ReviewResult(agent_id=agent.stream.id, data=data.data.decode())
        verdict = await ask_spawner(call, agent, review)
        if verdict.faults:
            raise InvalidResult(
                "The result does not fit its schema. Submit it again:", verdict.faults
            )
    await call.platform.blobs.put(call.workspace, filter(None, (data, metadata)))
    command = SubmitResult(
        agent_id=agent.stream.id, data=data, final=request.final, metadata=metadata
    )
    return await call.send(command, call.workspace)


async def review_results(call: Call, name: str, request: NextReviewRequest) -> NextReview:
    """Give a verdict on an agent's last result, and wait for its next result."""
    agent = await find_controlled_agent(call, name)
    if call.agent and call.agent.stream == agent.stream:
        raise Forbidden("An agent cannot judge its own result. Submit it with submit_result.")
    command = TakeReview(agent_id=agent.stream.id, verdict=request.verdict)
    return await ask_spawner(call, agent, command)


async def read_screen(call: Call, name: str) -> ScreenView:
    """Return an agent's screen. With no process running, return the last screen in the log."""
    agent = await find_controlled_agent(call, name)
    if not (agent.state.holder or agent.state.spawned.guest):
        return ScreenView(text=agent.state.screen or "")
    return await ask_spawner(call, agent, ReadScreen(agent_id=agent.stream.id))


async def read_output(call: Call, name: str) -> bytes:
    """Return an agent's stored output, after asking its spawner to save the newest part."""
    agent = await find_controlled_agent(call, name)
    if agent.state.holder:
        with suppress(Unavailable):  # All but the last second of output is stored anyway.
            await ask_spawner(call, agent, SaveOutput(agent_id=agent.stream.id))
    return await OutputStore(call.platform.database).read(agent.stream.key)


async def read_terminal(call: Call, name: str, offset: int | None) -> TerminalChunk:
    """Wait for what an agent's terminal prints after `offset`."""
    agent = await find_agent(call, name)
    return await ask_spawner(call, agent, ReadTerminal(agent_id=agent.stream.id, offset=offset))


async def write_keys(call: Call, name: str, request: KeysRequest) -> Done:
    """Type text, and then raw bytes, at an agent's terminal."""
    agent = await find_agent(call, name)
    # `clean` would replace NUL, which is a key here.
    text = "\0".join(jsontext.clean(part) for part in request.text.split("\0"))
    command = WriteKeys(agent_id=agent.stream.id, keys=text.encode() + request.base64)
    return await ask_spawner(call, agent, command)


async def resize_terminal(call: Call, name: str, size: TerminalSize) -> Done:
    """Change the size of an agent's terminal."""
    agent = await find_agent(call, name)
    return await ask_spawner(call, agent, ResizeTerminal(agent_id=agent.stream.id, size=size))


async def interrupt_agent(call: Call, name: str) -> Done:
    """Interrupt an agent's current turn."""
    agent = await find_controlled_agent(call, name)
    return await ask_spawner(call, agent, InterruptAgent(agent_id=agent.stream.id))


async def ask_spawner(call: Call, agent: LoadedAgent, command: Command[AnswerT]) -> AnswerT:
    """Send a request to the spawner that has the agent's process. Refuse if there is no process."""
    state = agent.state
    if state.ended_at:
        raise agent_ended_error(state)
    if state.spawned.guest:
        raise InvalidRequest(f"Relay did not start {state.name}, so it has no terminal here.")
    return await call.ask(command, agent.stream.workspace, str(state.node))


def _given_fields(request: SpawnRequest, part: type[Model]) -> dict[str, Any]:
    """Return the fields of `part` that the caller set, so that the others still count as unset."""
    names = request.model_fields_set & part.model_fields.keys()
    return {name: getattr(request, name) for name in names}


async def _checked_result_schema(call: Call, schema: JsonSchema | None) -> Content | None:
    if schema is None:
        return None
    faults = await workers.evaluate(call.id, partial(schema_faults, {"result_schema": schema}))
    if faults:
        raise InvalidRequest("The request has faults:", faults)
    return json_content(schema, "result_schema", InvalidRequest)


async def _send_to_pool(call: Call, command: SpawnAgent, secret: bytes | None) -> LoadedAgent:
    """Send a spawn to any spawner of its pool, and return the new agent."""
    pool = command.spec.pool
    deadline = time.monotonic() + POOL_WAIT_SECONDS
    while True:
        try:
            spawned = await call.send(command, call.workspace, secret, node=pool)
            return await load_agent(call, agent_stream(call.workspace, spawned.agent_id))
        except NobodyListens:
            if pool == DEFAULT_POOL:
                raise
        if time.monotonic() > deadline:
            raise no_such_pool(pool)
        await asyncio.sleep(POOL_POLL_SECONDS)
