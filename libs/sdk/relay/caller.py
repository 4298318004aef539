"""Who is asking the gateway: a person or a program under a name, or an agent."""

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

from relay.connection import Connection, connect, json_body
from relay.stack import TargetStack
from relay.workspaces.selection import Workspace, choose_workspace
from relay_proto import http
from relay_proto.agents.values import ME
from relay_proto.errors import CHECK_THE_STACK, InvalidRequest, NotFound
from relay_proto.messages.values import USER
from relay_proto.model import Model

ModelT = TypeVar("ModelT", bound=Model)

POLL_SECONDS = 20
GRACE_SECONDS = 3
"""How long after the end of a wait the gateway's last answer may take."""
_CAUGHT_UP = {http.POSITION: http.LATEST}


@dataclass(frozen=True)
class Caller:
    connection: Connection
    target: TargetStack
    workspace: Workspace
    person: str | None
    """None for an agent, whose token says who it is."""

    @property
    def is_agent(self) -> bool:
        return self.person is None

    @property
    def address(self) -> str:
        """The caller, in a route."""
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
        """A read sees all that was stored before it. One that may `wait` outlasts any crash."""
        got = await self.connection.request(
            method,
            path,
            params={**params, "wait": wait},
            content=None if body is None else json_body(body),
            headers=_CAUGHT_UP if method == "GET" else None,
            following=method == "GET" and bool(wait),
            held=wait or 0,
        )
        # Pydantic's own parser refuses the lone surrogates that a result may hold.
        return answer.model_validate(json.loads(got.content))


@asynccontextmanager
async def open_caller(
    workspace: str | None,
    logger: logging.Logger,
    name: str | None = None,
    target: TargetStack | None = None,
    timeout: float | None = None,
) -> AsyncIterator[Caller]:
    target = target or TargetStack.of()
    if target.is_an_agents:
        if name:
            raise InvalidRequest(f"An agent acts as itself, and not as {name!r}. Give no name.")
        chosen, person = choose_workspace(workspace) if workspace else Workspace(""), None
    else:
        chosen, person = choose_workspace(workspace, target.is_remote), name or USER
    async with connect(target, chosen.name, logger, timeout) as connection:
        yield Caller(connection, target, chosen, person)


async def poll(
    ask: Callable[[float], Awaitable[ModelT]],
    is_over: Callable[[ModelT], object],
    timeout: float | None,
) -> ModelT:
    """Repeat a long poll. Gives the last answer, also when the time is up."""
    deadline = math.inf if timeout is None else time.monotonic() + max(timeout, 0)
    try:
        async with asyncio.timeout(None if timeout is None else max(timeout, 0) + GRACE_SECONDS):
            while True:
                left = max(deadline - time.monotonic(), 0)
                answer = await ask(round(min(left, POLL_SECONDS), 3))
                if is_over(answer) or time.monotonic() >= deadline:
                    return answer
    except TimeoutError:
        raise TimeoutError(f"Relay gave no answer in {timeout:g} s. {CHECK_THE_STACK}") from None


def path_segment(name: str, kind: str) -> str:
    """`name` as one segment of a route, which can lead to no other route."""
    if not name.isprintable() or "/" in name or not name.strip("."):
        raise NotFound(f"There is no {kind} {name!r}.")
    return quote(name, safe="")


@dataclass(frozen=True)
class GatewayClient:
    target: TargetStack
    workspace: str | None
    logger: logging.Logger

    def open(self) -> AbstractAsyncContextManager[Caller]:
        return open_caller(self.workspace, self.logger, target=self.target)

    async def call(
        self,
        answer: type[ModelT],
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        **params: Any,
    ) -> ModelT:
        """A field of `body` that is None is left out, and so takes its default."""
        async with self.open() as caller:
            fields = (
                None
                if body is None
                else {k: as_json_value(v) for k, v in without_none(body).items()}
            )
            return await caller.call(answer, method, path, fields, **params)


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def as_json_value(value: Any) -> Any:
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else value
