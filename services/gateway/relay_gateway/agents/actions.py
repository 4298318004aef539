"""Spawning, releasing, and handing in a result."""

import asyncio
import time
from functools import partial

from relay_domain.agents.decide import agent_ended_error
from relay_domain.agents.delegation import child_spec
from relay_flows.schemas.json_schema import schema_faults
from relay_gateway.agents.queries import describe, find, find_own, read, wait_for
from relay_gateway.calls import Call
from relay_gateway.contents import json_content, text_content
from relay_gateway.messages.actions import add_person, caller
from relay_gateway.principals import AgentPrincipal
from relay_harness.providers.registry import vendor_names
from relay_host.processes import workers
from relay_proto.agents.commands import (
    ReleaseAgent,
    ReviewResult,
    SpawnAgent,
    SubmitResult,
    TakeReview,
    no_such_pool,
)
from relay_proto.agents.requests import GuestRequest, NextReviewRequest, ResultRequest, SpawnRequest
from relay_proto.agents.values import (
    AGENT,
    ME,
    AgentEnvironment,
    AgentSpec,
    agent_stream,
    client_lease_holder,
)
from relay_proto.agents.views import AgentView, NewGuest, NextReview
from relay_proto.errors import (
    Forbidden,
    InvalidRequest,
    InvalidResult,
    LimitExceeded,
    NobodyListens,
)
from relay_proto.fields import DEFAULT_POOL
from relay_proto.limits import limits
from relay_proto.messages.values import USER
from relay_proto.streams import Done

POOL_PATIENCE_SECONDS, POOL_POLL_SECONDS = 3, 0.25
"""A spawner that has lost NATS is back by then."""


async def spawn(call: Call, request: SpawnRequest) -> AgentView:
    given = {name: getattr(request, name) for name in request.model_fields_set}
    spec = AgentSpec(**{k: v for k, v in given.items() if k in AgentSpec.model_fields})
    around = AgentEnvironment(
        **{k: v for k, v in given.items() if k in AgentEnvironment.model_fields}
    )
    keeper = request.keeper and client_lease_holder(request.keeper)
    if parent := call.agent:
        if around != AgentEnvironment() or keeper:
            raise Forbidden("An agent that you spawn gets your environment and your harnesses.")
        around = await _surroundings_of(call, parent)
        spec = child_spec(
            parent.state.spawned.spec,
            spec,
            around.harnesses,
            parent.state.spawned.guest,
            vendor_names(),
        )
        keeper = parent.state.spawned.keeper
    sender, schema = caller(call, request.sender), request.result_schema
    if schema is not None:
        check = partial(schema_faults, {"result_schema": schema})
        if faults := await workers.evaluate(call.id, check):
            raise InvalidRequest("The request has faults:", faults)
    command = SpawnAgent(
        agent_id=call.derived_id("agent id"),
        name=request.name,
        spec=spec,
        task=text_content(request.task, "task") if request.task else None,
        result_schema=None
        if schema is None
        else json_content(schema, "result_schema", InvalidRequest),
        reviewed=request.reviewed,
        parent=parent.stream.id if parent else None,
        sender=sender.name,
        keeper=keeper,
    )
    if not parent and sender.name != USER:
        await add_person(call, sender.name)
    await call.platform.blobs.put(call.workspace, command.blobs().values())
    await call.use_workspace(request.project)
    return await describe(call, await _admit(call, command, around.encode()))


async def admit_guest(call: Call, request: GuestRequest) -> NewGuest:
    spec = AgentSpec(cli=request.cli, channels=request.channels)
    command = SpawnAgent(
        agent_id=call.derived_id("agent id"), name=request.name, spec=spec, guest=True
    )
    await call.use_workspace(None)
    guest = await _admit(call, command, None)
    token = call.gateway.vault.credential(AGENT, guest.stream, guest.state.spawned.nonce)
    return NewGuest(agent=await describe(call, guest), token=token)


async def release(call: Call, name: str, wait: float) -> AgentView:
    stream = (await find_own(call, name)).stream
    reason = f"{call.agent.state.name} released it." if call.agent else "It was released."
    await call.send(ReleaseAgent(agent_id=stream.id, reason=reason), stream.workspace)
    return await wait_for(call, stream, "exit", wait)


async def submit_result(call: Call, request: ResultRequest) -> Done:
    me, metadata = await find(call, ME), request.metadata
    command = SubmitResult(
        agent_id=me.stream.id,
        data=json_content(request.data, "data", InvalidResult),
        final=request.final,
        metadata=None if metadata is None else json_content(metadata, "metadata", InvalidResult),
    )
    if len(command.data.data) > limits().handoff_bytes:
        raise LimitExceeded(
            f"The result is over {limits().describe('handoff_bytes')}. Name a file."
        )
    if me.state.spawned.reviewed and me.state.holder and not me.state.result:
        review = ReviewResult(agent_id=me.stream.id, data=command.data.data.decode())
        if faults := (await call.ask(review, call.workspace, node_of(me))).faults:
            raise InvalidResult("The result does not fit its schema. Submit it again:", faults)
    await call.platform.blobs.put(call.workspace, filter(None, (command.data, command.metadata)))
    return await call.send(command, call.workspace)


async def take_review(call: Call, name: str, request: NextReviewRequest) -> NextReview:
    agent = await find_own(call, name)
    if call.agent and call.agent.stream == agent.stream:
        raise Forbidden("An agent cannot judge its own result. Submit it with submit_result.")
    command = TakeReview(agent_id=agent.stream.id, verdict=request.verdict)
    return await call.ask(command, agent.stream.workspace, node_of(agent))


def node_of(agent: AgentPrincipal) -> str:
    """The spawner that has its process."""
    state = agent.state
    if state.ended_at:
        raise agent_ended_error(state)
    if state.spawned.guest:
        raise InvalidRequest(f"Relay did not start {state.name}, so it has no terminal here.")
    return str(state.node)


async def _admit(call: Call, command: SpawnAgent, secret: bytes | None) -> AgentPrincipal:
    pool, deadline = command.spec.pool, time.monotonic() + POOL_PATIENCE_SECONDS
    while True:
        try:
            spawned = await call.send(command, call.workspace, secret, node=pool)
            return await read(call, agent_stream(call.workspace, spawned.agent_id))
        except NobodyListens:
            if pool == DEFAULT_POOL:
                raise
        if time.monotonic() > deadline:
            raise no_such_pool(pool)
        await asyncio.sleep(POOL_POLL_SECONDS)


async def _surroundings_of(call: Call, agent: AgentPrincipal) -> AgentEnvironment:
    return AgentEnvironment.model_validate_json(
        await call.gateway.vault.open(agent.stream.key) or "{}"
    )
