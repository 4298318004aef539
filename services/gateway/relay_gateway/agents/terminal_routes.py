"""An agent's screen, its output and its keyboard."""

from contextlib import suppress

from fastapi import APIRouter, Response

from relay_gateway.agents.actions import node_of
from relay_gateway.agents.queries import find, find_own
from relay_gateway.calls import Call, Called, CalledByAnyone
from relay_gateway.openapi import answers_with
from relay_gateway.parameters import BYTES, NEVER_RENDERED, Position
from relay_gateway.principals import AgentPrincipal
from relay_platform.postgres.outputs import OutputStore
from relay_proto.agents.commands import (
    InterruptAgent,
    ReadScreen,
    ReadTerminal,
    ResizeTerminal,
    SaveOutput,
    WriteKeys,
)
from relay_proto.agents.requests import KeysRequest
from relay_proto.agents.values import TerminalSize
from relay_proto.agents.views import ScreenView, TerminalChunk
from relay_proto.errors import Unavailable
from relay_proto.jsontext import clean
from relay_proto.streams import AnswerT, Command, Done

router = APIRouter(prefix="/v1/agents/{agent}", tags=["agents"])


@router.get("/screen")
async def read_screen(agent: str, call: CalledByAnyone) -> ScreenView:
    """Once it has ended, the last one."""
    found = await find_own(call, agent)
    if not (found.state.holder or found.state.spawned.guest):
        return ScreenView(text=found.state.screen or "")
    return await _at_its_spawner(call, found, ReadScreen(agent_id=found.stream.id))


@router.get(
    "/output", name="read_agent_output", response_class=Response, responses=answers_with(BYTES)
)
async def read_output(agent: str, call: CalledByAnyone) -> Response:
    """All that it has printed, or both ends of that."""
    found = await find_own(call, agent)
    if found.state.holder:
        with suppress(Unavailable):  # Then all but the last second is there.
            await _at_its_spawner(call, found, SaveOutput(agent_id=found.stream.id))
    data = await OutputStore(call.platform.database).read(found.stream.key)
    return Response(data, headers=NEVER_RENDERED, media_type=BYTES)


@router.get("/terminal", response_model=TerminalChunk)
async def follow_terminal(agent: str, call: Called, offset: Position = None) -> Response:
    """A long poll. Begin with no offset."""
    found = await find(call, agent)
    query = ReadTerminal(agent_id=found.stream.id, offset=offset)
    return call.reply(await _at_its_spawner(call, found, query))


@router.post("/keys")
async def write_keys(agent: str, body: KeysRequest, call: Called) -> Done:
    """For the owner alone, since keys can answer a question about permissions."""
    found = await find(call, agent)
    keys = "\0".join(map(clean, body.text.split("\0"))).encode() + body.base64
    return await _at_its_spawner(call, found, WriteKeys(agent_id=found.stream.id, keys=keys))


@router.post("/resize")
async def resize_terminal(agent: str, body: TerminalSize, call: Called) -> Done:
    found = await find(call, agent)
    return await _at_its_spawner(call, found, ResizeTerminal(agent_id=found.stream.id, size=body))


@router.post("/interrupt", name="interrupt_agent")
async def interrupt(agent: str, call: CalledByAnyone) -> Done:
    found = await find_own(call, agent)
    return await _at_its_spawner(call, found, InterruptAgent(agent_id=found.stream.id))


async def _at_its_spawner(call: Call, agent: AgentPrincipal, command: Command[AnswerT]) -> AnswerT:
    return await call.ask(command, agent.stream.workspace, node_of(agent))
