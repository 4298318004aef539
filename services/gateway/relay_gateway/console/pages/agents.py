"""The pages of agents: a workspace's list, and one agent with its screen, turns and messages."""

from collections.abc import Iterator, Sequence

from pydantic import NonNegativeInt
from starlette.responses import Response

from relay_gateway.agents import actions, queries
from relay_gateway.console.formatting import paginate
from relay_gateway.console.forms import normalize_newlines, validate_form
from relay_gateway.console.page import Page, PageRequest
from relay_gateway.console.pages.messages import send_message
from relay_gateway.messages.queries import MessageFilter, list_messages
from relay_gateway.parameters import Position
from relay_proto.agents.requests import KeysRequest
from relay_proto.agents.values import agent_stream
from relay_proto.agents.views import AgentSummary
from relay_proto.errors import AgentEnded, Unavailable
from relay_proto.model import Model

AGENTS_PER_PAGE = 200
TURNS_PER_PAGE = 10
MESSAGES_SHOWN = 5
KEYS = {"Enter": "\r", "Esc": "\x1b", "Up": "\x1b[A", "Down": "\x1b[B", "Tab": "\t", "Space": " "}
"""The buttons below an agent's screen, with what each types."""


class _ListQuery(Model):
    ended: bool = False
    cursor: Position = None


class _AgentQuery(Model):
    turns: NonNegativeInt | None = None
    """The index of a turn on the page of turns to show. By default, the last."""


async def show_agents(request: PageRequest) -> Response:
    """Show the workspace's agents, each below the agent that spawned it."""
    query = request.parse_query(_ListQuery)
    page = await queries.list_agents(
        request.platform.database, request.workspace, query.ended, query.cursor, AGENTS_PER_PAGE
    )
    return await request.render("agents.html", query=query, page=page, tree=_as_tree(page.agents))


async def show_agent(request: PageRequest) -> Response:
    """Show one agent."""
    found = await queries.find_agent(request, request.path_parameter("id"))
    request.require_in_workspace(found.stream)
    agent = await queries.describe_agent(request, found)
    database = request.platform.database
    # A turn is fetched with the version of the turn before it as the cursor.
    cursors = [0, *await queries.turn_versions(database, found.stream)][:-1]
    index = request.parse_query(_AgentQuery).turns
    turn_window = paginate(cursors, TURNS_PER_PAGE, len(cursors) if index is None else index)
    after = min(turn_window.shown, default=0)
    turns = await queries.list_turns(
        database, request.platform.blobs, found.stream, after, TURNS_PER_PAGE
    )
    messages = await list_messages(request, MessageFilter(address=agent.name), MESSAGES_SHOWN)
    parent = None
    if agent.parent:
        parent = await queries.load_agent(request, agent_stream(request.workspace, agent.parent))
    return await request.render(
        "agent.html",
        agent=agent,
        parent=parent,
        screen=None if agent.runtime == "guest" else await _read_screen(request, agent.id),
        keys=KEYS,
        turn_window=turn_window,
        turns=turns.turns,
        messages=messages.messages,
    )


async def press_keys(request: PageRequest) -> None:
    """Type the form's text at the agent's terminal, and then the key whose button was pressed."""
    text = normalize_newlines(request.posted.get("text", ""))
    text += KEYS.get(request.posted.get("key", ""), "")
    keys = validate_form(KeysRequest, {"text": text})
    await actions.write_keys(request, request.path_parameter("id"), keys)


async def interrupt(request: PageRequest) -> None:
    """Interrupt the agent's current turn."""
    await actions.interrupt_agent(request, request.path_parameter("id"))


async def release(request: PageRequest) -> None:
    """Release the agent, without waiting for its end."""
    await actions.release_agent(request, request.path_parameter("id"), wait=0)


def _as_tree(agents: Sequence[AgentSummary]) -> list[tuple[int, AgentSummary]]:
    """Return each agent with its depth, after its parent if the parent is listed too."""
    listed_ids = {agent.id for agent in agents}
    children: dict[str | None, list[AgentSummary]] = {}
    for agent in agents:
        parent_id = agent.parent if agent.parent in listed_ids else None
        children.setdefault(parent_id, []).append(agent)

    def descendants(parent_id: str | None, depth: int) -> Iterator[tuple[int, AgentSummary]]:
        for child in children.get(parent_id, ()):
            yield depth, child
            yield from descendants(child.id, depth + 1)

    return list(descendants(None, 0))


async def _read_screen(request: PageRequest, agent_id: str) -> str | None:
    """Return the screen, or None while the spawner is away, so that the rest of the page shows."""
    try:
        return (await actions.read_screen(request, agent_id)).text.rstrip()
    except (Unavailable, AgentEnded):
        return None


PAGES = (
    Page("agents", show_agents),
    Page(
        "agents/{id}",
        show_agent,
        {"send": send_message, "keys": press_keys, "interrupt": interrupt, "release": release},
    ),
)
