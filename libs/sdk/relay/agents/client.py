"""The gateway's routes for agents, as methods. `agent` is an id, a name, or `me`."""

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
TERMINAL_POLL_SECONDS = 2
_UNMET: dict[AgentWaitCondition, str] = {
    "ready": "is not ready",
    "idle": "is not idle",
    "result": "has given no result",
    "exit": "has not ended",
}


@dataclass(frozen=True)
class AgentClient:
    caller: Caller

    async def spawn(self, request: Mapping[str, Any]) -> AgentView:
        return await self.caller.call(AgentView, "POST", "/v1/agents", request)

    async def invite(self, cli: str, name: str | None, channels: Sequence[str]) -> NewGuest:
        body = {"cli": cli, "name": name, **({"channels": channels} if channels else {})}
        return await self.caller.call(NewGuest, "POST", "/v1/agents/guests", body)

    async def get(self, agent: str) -> AgentView:
        return await self.caller.call(AgentView, "GET", _path(agent))

    async def summaries(self, ended: bool = False, everywhere: bool = False) -> list[AgentSummary]:
        found: list[AgentSummary] = []
        cursor = None
        while True:
            page = await self.caller.call(
                AgentPage, "GET", "/v1/agents", all=everywhere, ended=ended, cursor=cursor
            )
            found += page.agents
            if not (cursor := page.next_cursor):
                return found

    async def long_poll(
        self, agent_id: str, awaited: AgentWaitCondition, seconds: float
    ) -> AgentView:
        """One long poll."""
        return await self.caller.call(
            AgentView, "GET", _path(agent_id), until=awaited, wait=seconds
        )

    async def wait(
        self, agent_id: str, awaited: AgentWaitCondition, timeout: float | None
    ) -> AgentView:
        """The agent once it has got there, or has ended, or when the time is up."""
        return await poll(
            lambda seconds: self.long_poll(agent_id, awaited, seconds),
            lambda view: view.reached or view.ended_at,
            timeout,
        )

    async def next_review(
        self, agent_id: str, verdict: ReviewVerdict | None
    ) -> PendingReview | None:
        """Give the verdict on the last result, and wait a moment for another that needs one."""
        body = {"verdict": verdict and verdict.model_dump()}
        return (
            await self.caller.call(NextReview, "POST", f"{_path(agent_id)}/reviews", body)
        ).review

    async def release(self, agent: str) -> AgentView:
        """Returns once its processes have ended."""
        view = await self.caller.call(AgentView, "DELETE", _path(agent), wait=POLL_SECONDS)
        return view if view.ended_at else await self.wait(view.id, "exit", None)

    async def write(self, agent: str, keys: bytes) -> None:
        for start in range(0, len(keys), KEYS_AT_ONCE):
            body = {"base64": urlsafe_b64encode(keys[start : start + KEYS_AT_ONCE]).decode()}
            await self.caller.call(Done, "POST", f"{_path(agent)}/keys", body)

    async def resize(self, agent: str, rows: int, columns: int) -> None:
        size = {"rows": rows, "columns": columns}
        await self.caller.call(Done, "POST", f"{_path(agent)}/resize", size)

    async def interrupt(self, agent: str) -> None:
        await self.caller.call(Done, "POST", f"{_path(agent)}/interrupt", {})

    async def screen(self, agent: str) -> str:
        return (await self.caller.call(ScreenView, "GET", f"{_path(agent)}/screen")).text

    async def output(self, agent: str) -> bytes:
        return (await self.caller.connection.request("GET", f"{_path(agent)}/output")).content

    async def terminal(self, agent: str, offset: int | None) -> TerminalChunk:
        got = await self.caller.connection.request(
            "GET",
            f"{_path(agent)}/terminal",
            params={"offset": offset},
            following=True,
            held=TERMINAL_POLL_SECONDS,
        )
        return TerminalChunk.model_validate_json(got.content)

    async def turns(self, agent: str) -> list[TurnView]:
        found: list[TurnView] = []
        cursor = None
        while True:
            page = await self.caller.call(TurnPage, "GET", f"{_path(agent)}/turns", cursor=cursor)
            found += page.turns
            if not (cursor := page.next_cursor):
                return found

    async def submit_result(self, data: Any, final: bool, metadata: Any) -> None:
        if not self.caller.is_agent:
            raise InvalidRequest("Only an agent has a result. To get one, use `relay wait NAME`.")
        body = {"data": data, "final": final, "metadata": metadata}
        await self.caller.call(Done, "POST", "/v1/agents/me/results", body)

    async def keep(self, keeper: str) -> ClientLeaseView:
        return await self.caller.call(ClientLeaseView, "PUT", f"/v1/keepers/{keeper}")

    async def stop_keeping(self, keeper: str) -> None:
        await self.caller.connection.request("DELETE", f"/v1/keepers/{keeper}")


def require_reached(view: AgentView, awaited: AgentWaitCondition, timeout: float | None) -> None:
    """Say why a wait that gave `view` was in vain, if it was."""
    if view.reached:
        return
    why = f" {view.reason}" if view.reason else ""
    screen = f"\n{view.screen}" if view.screen else ""
    if view.ended_at:
        raise AgentEnded(f"{view.name} has ended.{why}{screen and ' Its last screen:'}{screen}")
    raise TimeoutError(
        f"{view.name} {_UNMET[awaited]} after {timeout:g} s: it is {view.status}."
        f"{why}{screen and ' Its screen:'}{screen}"
    )


def _path(agent: str) -> str:
    return f"/v1/agents/{path_segment(agent, 'agent')}"
