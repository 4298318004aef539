"""One request's way to the rest of the stack."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, Request, Response

from relay_domain.workspaces.workspace import WorkspaceDecider
from relay_gateway.agents.client_leases import ClientLeases
from relay_gateway.events.intake import Intake
from relay_gateway.principals import (
    AgentPrincipal,
    Authenticator,
    MemberPrincipal,
    Principal,
    SeatPrincipal,
)
from relay_platform.bus.commits import StreamWatch
from relay_platform.log.runtime import Runtime
from relay_platform.logging import bind_trace
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform
from relay_platform.workspaces.backup import ImportCheck
from relay_proto import http
from relay_proto.errors import (
    AmbiguousId,
    Forbidden,
    InvalidRequest,
    Lagging,
    NotFound,
    StillChecking,
)
from relay_proto.model import SLUG_PATTERN, Model
from relay_proto.streams import AnswerT, Command, Origin, Stream, new_id
from relay_proto.traces import traceparent_or_new
from relay_proto.workspaces.commands import DEFAULT_WORKSPACE, UseWorkspace, WorkspaceFolders

READ_MODELS = "read_models"
LAG_PATIENCE_SECONDS = 2
_FOLDERS_CACHED_SECONDS = 5
_SLUG = re.compile(SLUG_PATTERN)
_KEY = re.compile(http.KEY_PATTERN)


@dataclass
class Gateway:
    platform: Platform
    vault: Vault
    runtime: Runtime
    watch: StreamWatch
    keepers: ClientLeases
    intake: Intake
    imports: ImportCheck
    tokens: Authenticator
    public_url: str | None = None
    folders: dict[str, tuple[float, tuple[str, ...]]] = field(default_factory=dict)


class Found(NamedTuple):
    stream: Stream
    version: int
    resting: bool


class Call:
    def __init__(self, request: Request, id: str | None = None, content: bytes | None = None):
        """`id` and `content` say what a repeat is known by, in place of the key and the body."""
        self.request, self._content = request, content
        who: Principal = request.scope["auth"]
        self.agent = who if isinstance(who, AgentPrincipal) else None
        self.seat = who if isinstance(who, SeatPrincipal) else None
        self.member = who if isinstance(who, MemberPrincipal) else None
        self.owns_the_stack, self.actor = who == "owner", _actor(who)
        self.role = self.member.role if self.member else "owner" if self.owns_the_stack else None
        self.gateway: Gateway = request.app.state.gateway
        self.platform: Platform = self.gateway.platform
        named = request.headers.get(http.WORKSPACE)
        self.workspace = (
            named or DEFAULT_WORKSPACE if isinstance(who, str) else who.stream.workspace
        )
        self.require_open(named or self.workspace)
        self.id = id or request.headers.get(http.IDEMPOTENCY_KEY) or new_id()
        self.traceparent = traceparent_or_new(request.headers.get("traceparent") or _span_of(who))
        bind_trace(self.traceparent)
        self._position = 0
        if not _SLUG.fullmatch(self.workspace):
            raise InvalidRequest(f"{http.WORKSPACE} must be up to 64 of a-z, 0-9, '_' and '-'.")
        if not _KEY.fullmatch(self.id):
            raise InvalidRequest(f"{http.IDEMPOTENCY_KEY} must be up to 200 visible characters.")

    @property
    def base_url(self) -> str:
        """For links."""
        return (self.gateway.public_url or str(self.request.base_url)).rstrip("/")

    @property
    def is_owner(self) -> bool:
        return self.role == "owner"

    def require_open(self, workspace: str) -> None:
        if self.member and workspace != self.member.stream.workspace:
            raise Forbidden(
                f"This token opens only the workspace {self.member.stream.workspace!r}. "
                "Name no other in --workspace or RELAY_WORKSPACE."
            )

    async def require_whole_workspace(self) -> None:
        """Refuse while the workspace is partly imported. It has no live agent meanwhile."""
        if not self.agent:
            await self.gateway.imports.require_whole(self.workspace)

    def scope(self, everywhere: bool) -> str | None:
        """The workspace of a list, or None for all. Only the stack's owner sees past its own."""
        return None if everywhere and self.owns_the_stack else self.workspace

    def derived_id(self, purpose: str) -> str:
        """A repeat of the request must name the same thing."""
        request = f"{self.workspace}/{self.actor}/{self.id}".encode()
        return self.gateway.vault.derive(purpose, request).hex()[:16]

    async def send(
        self, command: Command[AnswerT], workspace: str, secret: bytes | None = None, node: str = ""
    ) -> AnswerT:
        origin = await self._origin(workspace, secret)
        answer, self._position = await self._request(origin, command, node)
        return answer

    async def execute(
        self, command: Command[Any], stream: Stream, secret: bytes | None = None
    ) -> bytes:
        """On one of the gateway's own streams."""
        origin = await self._origin(stream.workspace, secret)
        answer, self._position = await self.gateway.runtime.execute(origin, command, stream)
        return answer

    async def _origin(self, workspace: str, secret: bytes | None) -> Origin:
        """A repeat is known by the request itself, since sealing gives other bytes each time."""
        vault = self.gateway.vault
        route = f"{self.request.method} {self.request.scope['path']}"
        request = route.encode() + (self._content or await self.request.body())
        return Origin(
            id=self.id,
            workspace=workspace,
            actor=self.actor,
            traceparent=self.traceparent,
            digest=vault.derive("request", request).hex(),
            sealed=vault.seal(secret) if secret else None,
        )

    async def ask(
        self, query: Command[AnswerT], workspace: str, node: str = "", secret: bytes | None = None
    ) -> AnswerT:
        sealed = self.gateway.vault.seal(secret) if secret else None
        origin = Origin(id=self.id, workspace=workspace, actor=self.actor, sealed=sealed)
        answer, _ = await self._request(origin, query, node)
        return answer

    async def _request(
        self, origin: Origin, command: Command[AnswerT], node: str
    ) -> tuple[AnswerT, int]:
        """Repeat the request while a slow check of it goes on. Each check has a limit."""
        while True:
            with suppress(StillChecking):
                return await self.platform.bus.request(origin, command, node)

    async def send_aside(self, command: Command[AnswerT]) -> AnswerT:
        """For a command that is harmless to repeat, and is not all that the request does."""
        origin = Origin(id=new_id(), workspace=self.workspace, actor=self.actor)
        answer, self._position = await self.platform.bus.request(origin, command)
        return answer

    def reply(self, body: Model | bytes, status: int = 200) -> Response:
        headers = {http.POSITION: str(self._position)} if self._position else None
        data = body.model_dump_json() if isinstance(body, Model) else body
        return Response(data, status, headers, media_type="application/json")

    async def find(self, category: str, id: str, lister: str = "") -> Found:
        """Find the stream with exactly this id.

        The caller's workspace comes first. Only the stack's own token finds an id in another.
        """
        rows = []
        if _SLUG.fullmatch(id):
            rows = await self.platform.database.fetch(
                "SELECT stream, version, resting FROM streams WHERE stream > $1 AND stream < $2"
                " AND ($4 OR stream = $3) ORDER BY stream = $3 DESC LIMIT 5",
                f"{category}/{id}/",
                f"{category}/{id}/~",
                Stream(category, id, self.workspace).key,
                self.owns_the_stack,
            )
        found = [Found(Stream.of(key), version, resting) for key, version, resting in rows]
        if not found:
            lister = lister or f"`relay {category}s --all`"
            raise NotFound(f"There is no {category} {id!r}. {lister} lists them.")
        if len(found) > 1 and found[0].stream.workspace != self.workspace:
            names = ", ".join(f"{id} in {one.stream.workspace}" for one in found)
            raise AmbiguousId(f"{id!r} could be {names}. Name its --workspace.")
        if found[0].stream.workspace != self.workspace:
            await self.gateway.imports.require_whole(found[0].stream.workspace)
        return found[0]

    async def use_workspace(self, folder: str | None) -> tuple[str, ...]:
        """Makes the workspace if it is new. Gives the folders that have taken its name."""
        at, folders = self.gateway.folders.get(self.workspace, (float("-inf"), ()))
        if time.monotonic() - at > _FOLDERS_CACHED_SECONDS or (folder and folder not in folders):
            origin = Origin(
                id=new_id(),
                workspace=self.workspace,
                actor=self.actor,
                traceparent=self.traceparent,
            )
            stream = Stream(WorkspaceDecider.category, self.workspace, self.workspace)
            answer = await self.gateway.runtime.execute(origin, UseWorkspace(folder=folder), stream)
            folders = WorkspaceFolders.model_validate_json(answer.body).folders
            self.gateway.folders[self.workspace] = (time.monotonic(), folders)
        return folders

    async def read_own_writes(self) -> None:
        """Wait, briefly, until the read models have what the caller has been told of."""
        wanted = self.request.headers.get(http.POSITION, "0")
        if wanted != http.LATEST and not re.fullmatch(http.POSITION_PATTERN, wanted):
            raise InvalidRequest(f"{http.POSITION} must be a position, or {http.LATEST!r}.")
        await self.until_projected(None if wanted == http.LATEST else int(wanted))

    async def until_projected(
        self, position: int | None = None, subscriber: str = READ_MODELS
    ) -> None:
        """By default, as far as the log goes now."""
        position = await self.platform.log.head() if position is None else position
        deadline = time.monotonic() + LAG_PATIENCE_SECONDS
        while (behind := position - await self.projected(subscriber)) > 0:
            if time.monotonic() > deadline:
                raise Lagging(f"The read models are {behind:,} events behind. Try again.")
            await asyncio.sleep(0.02)

    async def projected(self, subscriber: str = READ_MODELS) -> int:
        query = "SELECT position FROM subscribers WHERE name = $1"
        return await self.platform.database.fetchval(query, subscriber) or 0


def _actor(who: Principal) -> str:
    if isinstance(who, SeatPrincipal):
        return f"{who.who.role}:{who.who.holder}"
    return who if isinstance(who, str) else f"{who.stream.category}:{who.stream.id}"


def _span_of(who: Principal) -> str | None:
    """An agent's MCP client sends no trace context, and what it does is part of its trace."""
    agent = who.pilot if isinstance(who, SeatPrincipal) else who
    return agent.state.spawned.span(agent.stream.id) if isinstance(agent, AgentPrincipal) else None


def refusal_of(call: Call) -> Forbidden:
    if call.seat:
        return Forbidden("A seat's token cannot do this. Read your task, or ask the owner.")
    if call.agent:
        return Forbidden("An agent's token cannot do this. Ask the user.")
    if call.is_owner:
        return Forbidden("This is for the whole stack, and so needs RELAY_OWNER_TOKEN.")
    return Forbidden(f"A {call.role}'s token cannot do this. Ask an owner of the workspace.")


def _opened_by(may: Callable[[Call], object], needs_whole: bool = False) -> Any:
    async def admit(request: Request) -> Call:  # A coroutine, or FastAPI would use a thread.
        if not may(call := Call(request)):
            raise refusal_of(call)
        if needs_whole:
            await call.require_whole_workspace()
        return call

    return Depends(admit)


def _owns_or_looks(call: Call) -> bool:
    return call.is_owner or (call.role == "viewer" and call.request.method == "GET")


# A route is closed to all whom its kind of call does not name.
Called = Annotated[Call, _opened_by(_owns_or_looks, needs_whole=True)]
CalledByAnyone = Annotated[
    Call, _opened_by(lambda call: call.agent or _owns_or_looks(call), needs_whole=True)
]
CalledInRelay = Annotated[
    Call, _opened_by(lambda call: call.seat or _owns_or_looks(call), needs_whole=True)
]
CalledByViewer = Annotated[Call, _opened_by(lambda call: call.role in ("owner", "viewer"))]
CalledByPublisher = Annotated[Call, _opened_by(lambda call: call.role in ("owner", "publisher"))]
CalledByOwner = Annotated[Call, _opened_by(lambda call: call.is_owner)]
CalledForTheStack = Annotated[Call, _opened_by(lambda call: call.owns_the_stack)]
