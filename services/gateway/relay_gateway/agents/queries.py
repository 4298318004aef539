"""Queries on agents: find one, describe it, wait for it, and list agents and their turns.

One agent is read straight from the log, so the answer is right whatever other service is down.
Lists come from the read models.
"""

import time
from copy import copy

from pydantic import TypeAdapter

from relay_domain.agents.roster import Roster
from relay_domain.agents.state import agent_view, has_reached
from relay_gateway.calls import Call
from relay_gateway.principals import LoadedAgent
from relay_gateway.sql import next_cursor, where_clause
from relay_platform.log.blobs import PostgresBlobs
from relay_platform.postgres.database import Database
from relay_platform.tasks import wait_for_signal
from relay_proto.agents.values import AGENT, AGENT_ID, ME, agent_stream, roster_stream
from relay_proto.agents.views import (
    AgentPage,
    AgentSummary,
    AgentView,
    AgentWaitCondition,
    TurnPage,
    TurnView,
)
from relay_proto.content import Content
from relay_proto.errors import Forbidden, NotFound, Pruned
from relay_proto.faults import did_you_mean
from relay_proto.messages.commands import PeekMailbox
from relay_proto.messages.values import mailbox_stream
from relay_proto.spend import Spend, SpendTotal
from relay_proto.streams import Stream

POLL_SECONDS = 2
"""How often a wait reads the log, in case a commit hint was lost."""
_SPENDS = TypeAdapter(list[Spend])


async def find_agent(call: Call, name: str) -> LoadedAgent:
    """Find an agent by name, by id, or as `me`. A name finds the last agent that had it."""
    if name == ME:
        if not call.agent:
            raise Forbidden("Only an agent can do this, with its own token in RELAY_TOKEN.")
        return call.agent
    roster: Roster = await call.gateway.runtime.read(
        roster_stream(call.workspace), lambda state: state or Roster()
    )
    if id := roster.id_of(name):
        return await load_agent(call, agent_stream(call.workspace, id))
    if not AGENT_ID.fullmatch(name):
        suggestion = did_you_mean(name, roster.live_names())
        raise NotFound(f"There is no agent {name!r}. `relay agents` lists them.{suggestion}")
    if call.agent:
        return await load_agent(call, agent_stream(call.workspace, name))
    return await load_agent(call, (await call.find_stream(AGENT, name)).stream)


async def find_controlled_agent(call: Call, name: str) -> LoadedAgent:
    """Find an agent that the caller controls. An agent controls only itself and its descendants."""
    agent = await find_agent(call, name)
    if not await _caller_controls(call, agent):
        raise Forbidden(f"{agent.state.name} is neither you nor an agent that you spawned.")
    return agent


async def load_agent(call: Call, stream: Stream) -> LoadedAgent:
    """Read an agent's current state from its stream."""
    if state := await call.gateway.runtime.read(stream, copy):
        return LoadedAgent(stream, state)
    raise NotFound(f"There is no agent {stream.id!r}. `relay agents` lists them.")


async def describe_agent(call: Call, agent: LoadedAgent, reached: bool | None = None) -> AgentView:
    """Build an agent's view, with its result. Only a caller that controls it sees its screen."""
    if result := agent.state.result:
        await call.platform.stores.attach(agent.stream.workspace, filter(None, result.contents()))
    screen = agent.state.screen if await _caller_controls(call, agent) else None
    return agent_view(agent.stream, agent.state).model_copy(
        update={"reached": reached, "screen": screen}
    )


async def wait_for_agent(
    call: Call, stream: Stream, awaited: AgentWaitCondition, seconds: float
) -> AgentView:
    """Describe an agent once it has reached `awaited`, has ended, or the time is up."""
    deadline = time.monotonic() + seconds
    watched = [stream.key]
    if awaited == "idle":
        watched.append(mailbox_stream(stream.workspace, stream.id).key)
    with call.gateway.watch.signal(*watched) as grown:
        while True:
            agent, reached = await _check_reached(call, stream, awaited)
            remaining = deadline - time.monotonic()
            if reached or agent.state.ended_at or remaining <= 0:
                return await describe_agent(call, agent, reached)
            await wait_for_signal(grown, min(remaining, POLL_SECONDS))


async def list_agents(
    database: Database, workspace: str | None, include_ended: bool, before: int | None, limit: int
) -> AgentPage:
    """Return a page of agents, newest first. A `workspace` of None means all workspaces."""
    condition, arguments = where_clause({"workspace =": workspace, "position <": before})
    if not include_ended:
        condition += " AND ended_at IS NULL"
    rows = await database.fetch(
        "SELECT *, (SELECT json_agg(part) FROM turns t, json_array_elements(spend) AS part"
        "           WHERE t.stream = agents.stream) AS spend"
        f" FROM agents WHERE {condition} ORDER BY position DESC LIMIT {limit + 1}",
        *arguments,
    )
    agents = [AgentSummary(**row, **vars(_total(row["spend"]))) for row in rows[:limit]]
    return AgentPage(agents=agents, next_cursor=next_cursor(rows, limit, "position"))


async def list_turns(
    database: Database, blobs: PostgresBlobs, stream: Stream, after: int, limit: int
) -> TurnPage:
    """Return a page of an agent's turns after a version, oldest first, with their whole texts."""

    async def read_text(content_json: str | None) -> str | None:
        if content_json is None:
            return None
        content = Content.model_validate_json(content_json)
        return (await blobs.read(stream.workspace, content)).decode()

    rows = await database.fetch(
        "SELECT * FROM turns WHERE stream = $1 AND version > $2 ORDER BY version LIMIT $3",
        stream.key,
        after,
        limit + 1,
    )
    turns = []
    for row in rows[:limit]:
        texts = {"input": await read_text(row["input"]), "reply": await read_text(row["reply"])}
        turns.append(TurnView(**{**row, **texts}, **vars(_total(row["spend"]))))
    return TurnPage(turns=turns, next_cursor=next_cursor(rows, limit, "version"))


async def turn_versions(database: Database, stream: Stream) -> list[int]:
    """Return each turn's version in the agent's stream: the cursor of the turns after it."""
    query = "SELECT version FROM turns WHERE stream = $1 ORDER BY version"
    return [version for (version,) in await database.fetch(query, stream.key)]


async def _caller_controls(call: Call, agent: LoadedAgent) -> bool:
    """Tell whether the caller is a user, the agent itself, or one of the agent's ancestors."""
    if not call.agent:
        return True
    while agent.stream != call.agent.stream:
        parent_id = agent.state.spawned.parent
        if not parent_id:
            return False
        try:
            agent = await load_agent(call, agent_stream(call.workspace, parent_id))
        except Pruned:
            return False
    return True


async def _check_reached(
    call: Call, stream: Stream, awaited: AgentWaitCondition
) -> tuple[LoadedAgent, bool]:
    """Read an agent, and tell whether it has reached `awaited`. Idle means no messages are due."""
    agent = await load_agent(call, stream)
    if awaited == "idle" and has_reached(agent.state, awaited) and not agent.state.spawned.guest:
        # Read the mailbox, and then the agent again. A spawner stores that an agent is busy before
        # it confirms a delivery, so in this order a message that is being typed is never missed.
        mailbox = await call.ask(PeekMailbox(party_id=stream.id), stream.workspace)
        if mailbox.queued or mailbox.injected:
            return agent, False
        agent = await load_agent(call, stream)
    return agent, has_reached(agent.state, awaited)


def _total(spends_json: str | None) -> SpendTotal:
    return SpendTotal.of(_SPENDS.validate_json(spends_json or "[]"))
