"""The client for the gateway's routes for agents, which `Agent` and the CLI use."""

from base64 import urlsafe_b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relay.caller import POLL_SECONDS, Caller, path_segment, poll
from relay_proto.agents.values import ReviewVerdict
from relay_proto.agents.views import (
    AgentPage,
    AgentSummary,
    AgentView,
    AgentWaitCondition,
    ClientLeaseView,
    NewGuest,
    NextReview,
    PendingReview,
    ScreenView,
    TerminalChunk,
    TurnPage,
    TurnView,
)
from relay_proto.errors import AgentEnded, InvalidRequest
from relay_proto.streams import Done

KEYS_AT_ONCE = 32 * 1024
"""The most bytes of keys in one request."""
TERMINAL_POLL_SECONDS = 2
_UNMET: dict[AgentWaitCondition, str] = {
    "ready": "is not ready",
    "idle": "is not idle",
    "result": "has given no result",
    "exit": "has not ended",
}


@dataclass(frozen=True)
class AgentClient:
    """The routes as methods. An `agent` argument is an id, a name, or `me`."""

    caller: Caller

    async def spawn(self, request: Mapping[str, Any]) -> AgentView:
        """Spawn an agent from what `relay.agents.options.spawn_request` has built."""
        return await self.caller.call(AgentView, "POST", "/v1/agents", request)

    async def invite(self, cli: str, name: str | None, channels: Sequence[str]) -> NewGuest:
        """Register a guest: an agent that the user starts, and that fetches its own messages."""
        body: dict[str, Any] = {"cli": cli, "name": name}
        if channels:
            body["channels"] = channels
        return await self.caller.call(NewGuest, "POST", "/v1/agents/guests", body)

    async def get(self, agent: str) -> AgentView:
        return await self.caller.call(AgentView, "GET", _agent_path(agent))

    async def summaries(self, ended: bool = False, everywhere: bool = False) -> list[AgentSummary]:
        """List the live agents, with the `ended` ones, and those `everywhere`, if asked."""
        summaries: list[AgentSummary] = []
        cursor = None
        while True:
            page = await self.caller.call(
                AgentPage, "GET", "/v1/agents", all=everywhere, ended=ended, cursor=cursor
            )
            summaries += page.agents
            cursor = page.next_cursor
            if not cursor:
                return summaries

    async def long_poll(
        self, agent_id: str, awaited: AgentWaitCondition, seconds: float
    ) -> AgentView:
        """Return the agent once it is as `awaited`, or after at most `seconds`."""
        return await self.caller.call(
            AgentView, "GET", _agent_path(agent_id), until=awaited, wait=seconds
        )

    async def wait(
        self, agent_id: str, awaited: AgentWaitCondition, timeout: float | None
    ) -> AgentView:
        """Return the agent once it is as `awaited`, or has ended, or the time is up."""
        return await poll(
            lambda seconds: self.long_poll(agent_id, awaited, seconds),
            lambda view: view.reached or view.ended_at,
            timeout,
        )

    async def next_review(
        self, agent_id: str, verdict: ReviewVerdict | None
    ) -> PendingReview | None:
        """Give the verdict on the last result, and wait a moment for another that needs one."""
        body = {"verdict": verdict.model_dump() if verdict else None}
        answer = await self.caller.call(
            NextReview, "POST", f"{_agent_path(agent_id)}/reviews", body
        )
        return answer.review

    async def release(self, agent: str) -> AgentView:
        """End an agent, and return once its processes have ended."""
        view = await self.caller.call(AgentView, "DELETE", _agent_path(agent), wait=POLL_SECONDS)
        return view if view.ended_at else await self.wait(view.id, "exit", None)

    async def write(self, agent: str, keys: bytes) -> None:
        for start in range(0, len(keys), KEYS_AT_ONCE):
            body = {"base64": urlsafe_b64encode(keys[start : start + KEYS_AT_ONCE]).decode()}
            await self.caller.call(Done, "POST", f"{_agent_path(agent)}/keys", body)

    async def resize(self, agent: str, rows: int, columns: int) -> None:
        size = {"rows": rows, "columns": columns}
        await self.caller.call(Done, "POST", f"{_agent_path(agent)}/resize", size)

    async def interrupt(self, agent: str) -> None:
        await self.caller.call(Done, "POST", f"{_agent_path(agent)}/interrupt", {})

    async def screen(self, agent: str) -> str:
        return (await self.caller.call(ScreenView, "GET", f"{_agent_path(agent)}/screen")).text

    async def output(self, agent: str) -> bytes:
        return (await self.caller.connection.request("GET", f"{_agent_path(agent)}/output")).content

    async def terminal(self, agent: str, offset: int | None) -> TerminalChunk:
        """Wait a moment for the terminal's output after `offset`, across any crash."""
        response = await self.caller.connection.request(
            "GET",
            f"{_agent_path(agent)}/terminal",
            params={"offset": offset},
            following=True,
            held=TERMINAL_POLL_SECONDS,
        )
        return TerminalChunk.model_validate_json(response.content)

    async def turns(self, agent: str) -> list[TurnView]:
        path = f"{_agent_path(agent)}/turns"
        turns: list[TurnView] = []
        cursor = None
        while True:
            page = await self.caller.call(TurnPage, "GET", path, cursor=cursor)
            turns += page.turns
            cursor = page.next_cursor
            if not cursor:
                return turns

    async def submit_result(self, data: Any, final: bool, metadata: Any) -> None:
        """Submit the result of the agent whose token the caller has."""
        if not self.caller.is_agent:
            raise InvalidRequest("Only an agent has a result. To get one, use `relay wait NAME`.")
        body = {"data": data, "final": final, "metadata": metadata}
        await self.caller.call(Done, "POST", "/v1/agents/me/results", body)

    async def renew_lease(self, lease_id: str) -> ClientLeaseView:
        """Take or renew a client lease."""
        return await self.caller.call(ClientLeaseView, "PUT", f"/v1/keepers/{lease_id}")

    async def end_lease(self, lease_id: str) -> None:
        """End a client lease, which releases the agents that are tied to it."""
        await self.caller.connection.request("DELETE", f"/v1/keepers/{lease_id}")


def require_reached(view: AgentView, awaited: AgentWaitCondition, timeout: float | None) -> None:
    """Raise `AgentEnded` or `TimeoutError` if the wait that returned `view` was in vain."""
    if view.reached:
        return
    reason = f" {view.reason}" if view.reason else ""
    if view.ended_at:
        screen = f" Its last screen:\n{view.screen}" if view.screen else ""
        raise AgentEnded(f"{view.name} has ended.{reason}{screen}")
    screen = f" Its screen:\n{view.screen}" if view.screen else ""
    raise TimeoutError(
        f"{view.name} {_UNMET[awaited]} after {timeout:g} s: it is {view.status}.{reason}{screen}"
    )


def _agent_path(agent: str) -> str:
    return f"/v1/agents/{path_segment(agent, 'agent')}"
