"""The agents of a workspace, and one agent with its screen."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from pydantic import NonNegativeInt
from starlette.responses import Response

from relay_gateway.agents import actions, listings
from relay_gateway.agents import terminal_routes as terminals
from relay_gateway.agents.queries import describe, find, read
from relay_gateway.console.formatting import paginate
from relay_gateway.console.forms import checked, with_lf
from relay_gateway.console.page import Page
from relay_gateway.console.pages.messages import send
from relay_gateway.console.visit import PageRequest
from relay_gateway.messages.actions import select
from relay_gateway.messages.queries import Selection
from relay_gateway.parameters import Position
from relay_proto.agents.requests import KeysRequest
from relay_proto.agents.values import agent_stream
from relay_proto.agents.views import AgentSummary
from relay_proto.errors import AgentEnded, Unavailable
from relay_proto.model import Model

ROWS, TURNS, MESSAGES = 200, 10, 5
KEYS = {"Enter": "\r", "Esc": "\x1b", "Up": "\x1b[A", "Down": "\x1b[B", "Tab": "\t", "Space": " "}


class Filter(Model):
    ended: bool = False
    cursor: Position = None


class View(Model):
    turns: NonNegativeInt | None = None


async def show_list(visit: PageRequest) -> Response:
    asked, database = visit.asked(Filter), visit.platform.database
    page = await listings.agents(database, visit.workspace, asked.ended, asked.cursor, ROWS)
    return await visit.show("agents.html", asked=asked, page=page, tree=family_tree(page.agents))


def family_tree(agents: Sequence[AgentSummary]) -> list[tuple[int, AgentSummary]]:
    """Each with its depth, under the one that spawned it if that one is listed."""
    listed = {agent.id for agent in agents}
    children: dict[str | None, list[AgentSummary]] = {}
    for agent in agents:
        children.setdefault(agent.parent if agent.parent in listed else None, []).append(agent)

    def below(parent: str | None, depth: int) -> Iterator[tuple[int, AgentSummary]]:
        for child in children.get(parent, ()):
            yield depth, child
            yield from below(child.id, depth + 1)

    return list(below(None, 0))


async def show_agent(visit: PageRequest) -> Response:
    found = await find(visit, visit.named("id"))
    visit.require_here(stream := found.stream)
    agent = await describe(visit, found)
    database, blobs = visit.platform.database, visit.platform.blobs
    cursors = [0, *await listings.turn_versions(database, stream)][:-1]
    start = visit.asked(View).turns
    paged = paginate(cursors, TURNS, len(cursors) if start is None else start)
    turns = await listings.turns(database, blobs, stream, min(paged.shown, default=0), TURNS)
    mail = await select(visit, Selection(visit.workspace, address=agent.name), MESSAGES)
    parent = agent.parent and await read(visit, agent_stream(visit.workspace, agent.parent))
    return await visit.show(
        "agent.html",
        agent=agent,
        parent=parent,
        screen=None if agent.runtime == "guest" else await _screen(visit, agent.id),
        keys=KEYS,
        paged=paged,
        turns=turns.turns,
        messages=mail.messages,
    )


async def press_keys(visit: PageRequest) -> None:
    text = with_lf(visit.posted.get("text", "")) + KEYS.get(visit.posted.get("key", ""), "")
    await terminals.write_keys(visit.named("id"), checked(KeysRequest, {"text": text}), visit)


async def interrupt(visit: PageRequest) -> None:
    await terminals.interrupt(visit.named("id"), visit)


async def release(visit: PageRequest) -> None:
    await actions.release(visit, visit.named("id"), wait=0)


async def _screen(visit: PageRequest, agent_id: str) -> str | None:
    """The rest of the page is worth showing while its spawner is away."""
    with suppress(Unavailable, AgentEnded):
        return (await terminals.read_screen(agent_id, visit)).text.rstrip()
    return None


LIST = Page("agents", show_list)
PAGE = Page(
    "agents/{id}",
    show_agent,
    {"send": send, "keys": press_keys, "interrupt": interrupt, "release": release},
)
