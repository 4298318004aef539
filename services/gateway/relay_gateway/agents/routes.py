"""The HTTP routes for agents, their terminals and client leases.

In a path, `{agent}` is a name, an id, or `me`. A route that returns `call.reply(...)` builds its
own response, so `response_model` tells OpenAPI the type of the body.
"""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from relay_gateway.agents import actions, queries
from relay_gateway.openapi import READS_OWN_WRITES, responds_with
from relay_gateway.parameters import (
    AgentOrUserCall,
    Everywhere,
    Limit,
    Position,
    UserCall,
    Version,
    WaitSeconds,
)
from relay_gateway.responses import BYTES, bytes_response
from relay_proto import jsontext
from relay_proto.agents.requests import (
    GuestRequest,
    KeysRequest,
    NextReviewRequest,
    ResultRequest,
    SpawnRequest,
)
from relay_proto.agents.values import TerminalSize
from relay_proto.agents.views import (
    AgentPage,
    AgentView,
    AgentWaitCondition,
    ClientLeaseView,
    NewGuest,
    NextReview,
    ScreenView,
    TerminalChunk,
    TurnPage,
)
from relay_proto.model import Slug
from relay_proto.streams import Done

agent_router = APIRouter(prefix="/v1", tags=["agents"])
terminal_router = APIRouter(prefix="/v1/agents/{agent}", tags=["agents"])


@agent_router.post("/agents", status_code=201, response_model=AgentView)
async def spawn_agent(body: SpawnRequest, call: AgentOrUserCall) -> Response:
    """Spawn an agent. After the response, the agent is stored, takes messages, and is starting."""
    return call.reply(await actions.spawn_agent(call, body), 201)


@agent_router.post("/agents/guests", status_code=201, response_model=NewGuest)
async def admit_guest(body: GuestRequest, call: UserCall) -> Response:
    """Give a name, a mailbox and a token to an agent that Relay does not start."""
    return call.reply(await actions.admit_guest(call, body), 201)


@agent_router.get("/agents", openapi_extra=READS_OWN_WRITES)
async def list_agents(
    call: AgentOrUserCall,
    everywhere: Everywhere = False,
    ended: Annotated[bool, Query(description="Those that have ended, too.")] = False,
    cursor: Position = None,
    limit: Limit = 200,
) -> AgentPage:
    """List agents, newest first."""
    await call.read_own_writes()
    workspace = call.workspace_filter(everywhere)
    return await queries.list_agents(call.platform.database, workspace, ended, cursor, limit)


@agent_router.get("/agents/{agent}", response_model=AgentView)
async def get_agent(
    agent: str,
    call: AgentOrUserCall,
    until: AgentWaitCondition | None = None,
    wait: WaitSeconds = 0,
) -> Response:
    """Get an agent. With `until`, first wait for that condition, for at most `wait` seconds.

    The wait also stops if the agent ends. `reached` says whether the condition was met.
    """
    found = await queries.find_agent(call, agent)
    if until:
        view = await queries.wait_for_agent(call, found.stream, until, wait)
    else:
        view = await queries.describe_agent(call, found)
    return call.reply(_encode_view(view))


@agent_router.delete("/agents/{agent}", response_model=AgentView)
async def release_agent(agent: str, call: AgentOrUserCall, wait: WaitSeconds = 0) -> Response:
    """End an agent, with all its processes and the agents that it spawned."""
    return call.reply(_encode_view(await actions.release_agent(call, agent, wait)))


@agent_router.post("/agents/me/results", response_model=Done)
async def submit_result(body: ResultRequest, call: AgentOrUserCall) -> Response:
    """Submit the calling agent's result."""
    return call.reply(await actions.submit_result(call, body))


@agent_router.post("/agents/{agent}/reviews")
async def review_results(agent: str, body: NextReviewRequest, call: AgentOrUserCall) -> NextReview:
    """Accept or reject an agent's last result, and long-poll for its next result.

    This is for an agent spawned as `reviewed`, whose results are judged before they are stored.
    """
    return await actions.review_results(call, agent, body)


@agent_router.get("/agents/{agent}/turns", openapi_extra=READS_OWN_WRITES)
async def list_turns(
    agent: str, call: AgentOrUserCall, cursor: Version = 0, limit: Limit = 100
) -> TurnPage:
    """List an agent's turns, oldest first."""
    stream = (await queries.find_controlled_agent(call, agent)).stream
    await call.read_own_writes()
    platform = call.platform
    return await queries.list_turns(platform.database, platform.blobs, stream, cursor, limit)


@agent_router.put("/keepers/{keeper}")
async def renew_keeper(keeper: Slug, call: UserCall) -> ClientLeaseView:
    """Take or renew a client lease. The agents that name it as their `keeper` end with it."""
    return ClientLeaseView(seconds=await call.gateway.client_leases.renew(keeper))


@agent_router.delete("/keepers/{keeper}")
async def end_keeper(keeper: Slug, call: UserCall) -> Done:
    """End a client lease, and with it the agents that name it as their `keeper`."""
    await call.gateway.client_leases.end(keeper)
    return Done()


@terminal_router.get("/screen")
async def read_screen(agent: str, call: AgentOrUserCall) -> ScreenView:
    """Read an agent's screen. Once the agent has ended, this is its last screen."""
    return await actions.read_screen(call, agent)


@terminal_router.get("/output", response_class=Response, responses=responds_with(BYTES))
async def read_agent_output(agent: str, call: AgentOrUserCall) -> Response:
    """Read all that an agent has printed. Of very long output, both ends are kept."""
    return bytes_response(await actions.read_output(call, agent))


@terminal_router.get("/terminal", response_model=TerminalChunk)
async def follow_terminal(agent: str, call: UserCall, offset: Position = None) -> Response:
    """Long-poll for what an agent's terminal prints. Begin with no offset."""
    return call.reply(await actions.read_terminal(call, agent, offset))


@terminal_router.post("/keys")
async def write_keys(agent: str, body: KeysRequest, call: UserCall) -> Done:
    """Type at an agent's terminal.

    The token must have the `owner` role, since keys can answer a permission prompt.
    """
    return await actions.write_keys(call, agent, body)


@terminal_router.post("/resize")
async def resize_terminal(agent: str, body: TerminalSize, call: UserCall) -> Done:
    """Change the size of an agent's terminal."""
    return await actions.resize_terminal(call, agent, body)


@terminal_router.post("/interrupt")
async def interrupt_agent(agent: str, call: AgentOrUserCall) -> Done:
    """Interrupt an agent's current turn."""
    return await actions.interrupt_agent(call, agent)


def _encode_view(view: AgentView) -> bytes:
    """Encode a view as JSON. A result may hold lone surrogates, which Pydantic does not write."""
    fields = view.model_dump(mode="json", exclude={"result"})
    fields["result"] = vars(view.result) if view.result else None
    return jsontext.dump(fields).encode()
