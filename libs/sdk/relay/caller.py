"""Makes typed requests to the gateway on behalf of a person, a program or an agent.

A `Caller` is an open `Connection` that knows who is asking. The clients of agents and messages are
built on a `Caller`, and so are several CLI commands. The PlanRelay classes use a `GatewayClient`,
which opens a new `Caller` for each request, because users never close those classes.
"""

import asyncio
import json
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from relay.connection import READ_LATEST, Connection, connect, json_body
from relay.stack import TargetStack
from relay.workspaces.selection import Workspace, choose_workspace
from relay_proto.agents.values import ME
from relay_proto.errors import CHECK_THE_STACK, InvalidRequest, NotFound
from relay_proto.messages.values import USER
from relay_proto.model import Model

ModelT = TypeVar("ModelT", bound=Model)

POLL_SECONDS = 20
"""The longest that one long poll asks the gateway to wait."""
GRACE_SECONDS = 3
"""How long past its timeout `poll` waits for the gateway's last answer."""


@dataclass(frozen=True)
class Caller:
    """An open connection to a workspace, and who is using it."""

    connection: Connection
    target: TargetStack
    workspace: Workspace
    person: str | None
    """The name of the person or program. None for an agent, whose token identifies the agent."""

    @property
    def is_agent(self) -> bool:
        return self.person is None

    @property
    def address(self) -> str:
        """The name by which a route refers to the caller."""
        return self.person or ME

    async def call(
        self,
        answer: type[ModelT],
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        wait: float | None = None,
        **params: Any,
    ) -> ModelT:
        """Send a request, with `params` as its query, and parse the response as `answer`.

        A GET sees all that was stored before it. With `wait`, a GET is a long poll of that many
        seconds, and is sent again for as long as a crash keeps the gateway from answering.
        """
        is_read = method == "GET"
        response = await self.connection.request(
            method,
            path,
            params={**params, "wait": wait},
            content=None if body is None else json_body(body),
            headers=READ_LATEST if is_read else None,
            following=is_read and bool(wait),
            held=wait or 0,
        )
        # Pydantic's own parser refuses the lone surrogates that a result may hold.
        return answer.model_validate(json.loads(response.content))


@asynccontextmanager
async def open_caller(
    workspace: str | None,
    logger: logging.Logger,
    name: str | None = None,
    target: TargetStack | None = None,
    timeout: float | None = None,
) -> AsyncIterator[Caller]:
    """Connect as `name`, by default `user`. With an agent's token, connect as that agent."""
    target = target or TargetStack.of()
    if target.has_agent_token:
        if name:
            raise InvalidRequest(f"An agent acts as itself, and not as {name!r}. Give no name.")
        # An empty name makes the gateway use the workspace of the agent's token. The usual default,
        # from the current folder, could name another workspace, since an agent may work anywhere.
        chosen = choose_workspace(workspace) if workspace else Workspace("")
        person = None
    else:
        chosen = choose_workspace(workspace, target.is_remote)
        person = name or USER
    async with connect(target, chosen.name, logger, timeout) as connection:
        yield Caller(connection, target, chosen, person)


@dataclass(frozen=True)
class GatewayClient:
    """Opens a `Caller` for each request. No connection is held, so there is nothing to close."""

    target: TargetStack
    workspace: str | None
    logger: logging.Logger

    def open(self) -> AbstractAsyncContextManager[Caller]:
        """Open a `Caller`, for several requests in a row."""
        return open_caller(self.workspace, self.logger, target=self.target)

    async def call(
        self,
        answer: type[ModelT],
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        **params: Any,
    ) -> ModelT:
        """Send one request. A field of `body` that is None is left out, and takes its default."""
        async with self.open() as caller:
            if body is not None:
                body = {name: as_json_value(value) for name, value in without_none(body).items()}
            return await caller.call(answer, method, path, body, **params)


async def poll(
    request: Callable[[float], Awaitable[ModelT]],
    is_done: Callable[[ModelT], object],
    timeout: float | None,
) -> ModelT:
    """Repeat a long poll until its answer `is_done` or the time is up, and return the last answer.

    `request` is given the seconds that the gateway may wait. Raise `TimeoutError` only if the
    gateway gives no answer in time.
    """
    allowed = math.inf if timeout is None else max(timeout, 0)
    deadline = time.monotonic() + allowed
    try:
        async with asyncio.timeout(None if timeout is None else allowed + GRACE_SECONDS):
            while True:
                seconds_left = max(deadline - time.monotonic(), 0)
                answer = await request(round(min(seconds_left, POLL_SECONDS), 3))
                if is_done(answer) or time.monotonic() >= deadline:
                    return answer
    except TimeoutError:
        raise TimeoutError(f"Relay gave no answer in {timeout:g} s. {CHECK_THE_STACK}") from None


def path_segment(name: str, kind: str) -> str:
    """Quote a name as one segment of a URL. Refuse a name that could lead to another route."""
    if not name.isprintable() or "/" in name or not name.strip("."):
        raise NotFound(f"There is no {kind} {name!r}.")
    return quote(name, safe="")


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields whose value is not None."""
    return {name: value for name, value in fields.items() if value is not None}


def as_json_value(value: Any) -> Any:
    """Return a Pydantic model as plain JSON data, and any other value as it is."""
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else value
