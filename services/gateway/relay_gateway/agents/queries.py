"""Reading one agent straight from the log, so that it is right whatever else is down."""

import time
from copy import copy

from relay_domain.agents.roster import Roster
from relay_domain.agents.state import agent_view, has_reached
from relay_gateway.calls import Call
from relay_gateway.principals import AgentPrincipal
from relay_platform.tasks import wait_for_signal
from relay_proto.agents.values import AGENT, AGENT_ID, ME, agent_stream, roster_stream
from relay_proto.agents.views import AgentView, AgentWaitCondition
from relay_proto.errors import Forbidden, NotFound, Pruned
from relay_proto.faults import did_you_mean
from relay_proto.messages.commands import PeekMailbox
from relay_proto.messages.values import mailbox_stream
from relay_proto.streams import Stream

POLL_SECONDS = 2


async def find(call: Call, name: str) -> AgentPrincipal:
    """By its name, which the last agent that had it still answers to, or by its id."""
    if name == ME:
        if not call.agent:
            raise Forbidden("Only an agent can do this, with its own token in RELAY_TOKEN.")
        return call.agent
    roster = await _roster(call)
    if id := roster.id_of(name):
        return await read(call, agent_stream(call.workspace, id))
    if AGENT_ID.fullmatch(name):
        stream = (
            agent_stream(call.workspace, name)
            if call.agent
            else (await call.find(AGENT, name)).stream
        )
        return await read(call, stream)
    offer = did_you_mean(name, roster.live_names())
    raise NotFound(f"There is no agent {name!r}. `relay agents` lists them.{offer}")


async def find_own(call: Call, name: str) -> AgentPrincipal:
    """An agent has a hold only on itself and its descendants."""
    if not await _is_own(call, found := await find(call, name)):
        raise Forbidden(f"{found.state.name} is neither you nor an agent that you spawned.")
    return found


async def read(call: Call, stream: Stream) -> AgentPrincipal:
    if state := await call.gateway.runtime.read(stream, copy):
        return AgentPrincipal(stream, state)
    raise NotFound(f"There is no agent {stream.id!r}. `relay agents` lists them.")


async def describe(call: Call, agent: AgentPrincipal, reached: bool | None = None) -> AgentView:
    if result := agent.state.result:
        contents = filter(None, result.contents())
        await call.platform.stores.attach(agent.stream.workspace, contents)
    screen = agent.state.screen if await _is_own(call, agent) else None
    return agent_view(agent.stream, agent.state).model_copy(
        update={"reached": reached, "screen": screen}
    )


async def wait_for(
    call: Call, stream: Stream, awaited: AgentWaitCondition, seconds: float
) -> AgentView:
    deadline = time.monotonic() + seconds
    keys = [stream.key, *[mailbox_stream(stream.workspace, stream.id).key] * (awaited == "idle")]
    with call.gateway.watch.signal(*keys) as grown:
        while True:
            agent, reached = await _look(call, stream, awaited)
            if reached or agent.state.ended_at or (left := deadline - time.monotonic()) <= 0:
                return await describe(call, agent, reached)
            await wait_for_signal(grown, min(left, POLL_SECONDS))


async def _is_own(call: Call, agent: AgentPrincipal) -> bool:
    while call.agent and agent.stream != call.agent.stream:
        if not (parent := agent.state.spawned.parent):
            return False
        try:
            agent = await read(call, agent_stream(call.workspace, parent))
        except Pruned:
            return False
    return True


async def _look(
    call: Call, stream: Stream, awaited: AgentWaitCondition
) -> tuple[AgentPrincipal, bool]:
    agent = await read(call, stream)
    if awaited == "idle" and has_reached(agent.state, awaited) and not agent.state.spawned.guest:
        # In this order: a spawner stores that an agent is busy before it settles the mail.
        mail = await call.ask(PeekMailbox(party_id=stream.id), stream.workspace)
        if mail.queued or mail.injected:
            return agent, False
        agent = await read(call, stream)
    return agent, has_reached(agent.state, awaited)


async def _roster(call: Call) -> Roster:
    return await call.gateway.runtime.read(roster_stream(call.workspace), lambda r: r or Roster())
