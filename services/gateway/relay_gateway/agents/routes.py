"""Spawning, awaiting and releasing agents. `{agent}` is a name, an id, or `me`."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from relay_gateway.agents import actions, listings
from relay_gateway.agents.queries import describe, find, find_own, wait_for
from relay_gateway.calls import Called, CalledByAnyone
from relay_gateway.openapi import READS_OWN_WRITES
from relay_gateway.parameters import Everywhere, Limit, Patience, Position, Version
from relay_proto import jsontext
from relay_proto.agents.requests import GuestRequest, NextReviewRequest, ResultRequest, SpawnRequest
from relay_proto.agents.views import (
    AgentPage,
    AgentView,
    AgentWaitCondition,
    ClientLeaseView,
    NewGuest,
    NextReview,
    TurnPage,
)
from relay_proto.model import Slug
from relay_proto.streams import Done

router = APIRouter(prefix="/v1", tags=["agents"])


@router.post("/agents", status_code=201, response_model=AgentView)
async def spawn_agent(body: SpawnRequest, call: CalledByAnyone) -> Response:
    """Once this has answered, the agent is stored, takes mail, and is starting."""
    return call.reply(await actions.spawn(call, body), 201)


@router.post("/agents/guests", status_code=201, response_model=NewGuest)
async def admit_guest(body: GuestRequest, call: Called) -> Response:
    """A name, a mailbox and a token for an agent that Relay does not start."""
    return call.reply(await actions.admit_guest(call, body), 201)


@router.get("/agents", openapi_extra=READS_OWN_WRITES)
async def list_agents(
    call: CalledByAnyone,
    everywhere: Everywhere = False,
    ended: Annotated[bool, Query(description="Those that have ended, too.")] = False,
    cursor: Position = None,
    limit: Limit = 200,
) -> AgentPage:
    """The newest first."""
    await call.read_own_writes()
    workspace = call.scope(everywhere)
    return await listings.agents(call.platform.database, workspace, ended, cursor, limit)


@router.get("/agents/{agent}", response_model=AgentView)
async def get_agent(
    agent: str, call: CalledByAnyone, until: AgentWaitCondition | None = None, wait: Patience = 0
) -> Response:
    """With `until`, it answers once that is `reached`, the agent has ended, or the time is up."""
    found = await find(call, agent)
    view = await (wait_for(call, found.stream, until, wait) if until else describe(call, found))
    return call.reply(_as_json(view))


@router.delete("/agents/{agent}", response_model=AgentView)
async def release_agent(agent: str, call: CalledByAnyone, wait: Patience = 0) -> Response:
    """End it, with all its processes and the agents that it spawned."""
    return call.reply(_as_json(await actions.release(call, agent, wait)))


@router.post("/agents/me/results", response_model=Done)
async def submit_result(body: ResultRequest, call: CalledByAnyone) -> Response:
    return call.reply(await actions.submit_result(call, body))


@router.post("/agents/{agent}/reviews")
async def review_results(agent: str, body: NextReviewRequest, call: CalledByAnyone) -> NextReview:
    """A long poll, for an agent spawned as `reviewed`: give a verdict, and get the next result."""
    return await actions.take_review(call, agent, body)


@router.get("/agents/{agent}/turns", openapi_extra=READS_OWN_WRITES)
async def list_turns(
    agent: str, call: CalledByAnyone, cursor: Version = 0, limit: Limit = 100
) -> TurnPage:
    """The oldest first."""
    stream = (await find_own(call, agent)).stream
    await call.read_own_writes()
    return await listings.turns(call.platform.database, call.platform.blobs, stream, cursor, limit)


@router.put("/keepers/{keeper}")
async def renew_keeper(keeper: Slug, call: Called) -> ClientLeaseView:
    """Take or renew a lease. The agents that name it as their `keeper` end with it."""
    return ClientLeaseView(seconds=await call.gateway.keepers.renew(keeper))


@router.delete("/keepers/{keeper}")
async def end_keeper(keeper: Slug, call: Called) -> Done:
    await call.gateway.keepers.end(keeper)
    return Done()


def _as_json(view: AgentView) -> bytes:
    """A result may hold lone surrogates, which Pydantic does not write."""
    fields = view.model_dump(mode="json", exclude={"result"})
    return jsontext.dump({**fields, "result": view.result and vars(view.result)}).encode()
