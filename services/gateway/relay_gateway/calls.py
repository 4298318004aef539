"""A call: one authenticated request, and its means to reach the rest of the stack.

Routes, MCP tools and console pages each wrap their request in a `Call`, and pass it to an action.
The call knows who asks and in which workspace, and gives each command its idempotency key.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastapi import Request, Response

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
"""The name of the subscriber that keeps the read models."""
MAX_LAG_WAIT_SECONDS = 2
_LAG_POLL_SECONDS = 0.02
_FOLDER_CACHE_SECONDS = 5
_SLUG = re.compile(SLUG_PATTERN)
_IDEMPOTENCY_KEY = re.compile(http.KEY_PATTERN)


class _CachedFolders(NamedTuple):
    read_at: float
    folders: tuple[str, ...]


@dataclass
class Gateway:
    """The parts that all requests to one gateway process share."""

    platform: Platform
    vault: Vault
    runtime: Runtime
    watch: StreamWatch
    client_leases: ClientLeases
    intake: Intake
    import_check: ImportCheck
    authenticator: Authenticator
    public_url: str | None = None
    folder_cache: dict[str, _CachedFolders] = field(default_factory=dict)
    """The folders that use each workspace, so that most requests need not read its stream."""


class FoundStream(NamedTuple):
    """A stream that was found by its id, as it stood at that moment."""

    stream: Stream
    version: int
    resting: bool
    """Whether the stream has ended or paused."""


class Call:
    """One authenticated request. At most one of `agent`, `seat` and `member` is set."""

    def __init__(self, http_request: Request, id: str | None = None, content: bytes | None = None):
        """Read the principal, the workspace and the idempotency key from the request.

        A repeat is recognized by the `Idempotency-Key` header and the body. Pass `id` and `content`
        to use in their place, as an MCP tool or one message of a batch does.
        """
        self.http_request = http_request
        self.gateway: Gateway = http_request.app.state.gateway
        self.platform: Platform = self.gateway.platform
        self._content = content
        self._position = 0

        principal: Principal = http_request.scope["auth"]
        self.agent = principal if isinstance(principal, AgentPrincipal) else None
        self.seat = principal if isinstance(principal, SeatPrincipal) else None
        self.member = principal if isinstance(principal, MemberPrincipal) else None
        self.is_stack_owner = principal == "owner"
        self.actor = _actor_name(principal)

        headers = http_request.headers
        named_workspace = headers.get(http.WORKSPACE)
        if isinstance(principal, str):
            self.workspace = named_workspace or DEFAULT_WORKSPACE
        else:
            self.workspace = principal.stream.workspace
        self.require_access_to(named_workspace or self.workspace)

        self.id = id or headers.get(http.IDEMPOTENCY_KEY) or new_id()
        self.traceparent = traceparent_or_new(headers.get("traceparent") or _agent_span(principal))
        bind_trace(self.traceparent)
        if not _SLUG.fullmatch(self.workspace):
            raise InvalidRequest(f"{http.WORKSPACE} must be up to 64 of a-z, 0-9, '_' and '-'.")
        if not _IDEMPOTENCY_KEY.fullmatch(self.id):
            raise InvalidRequest(f"{http.IDEMPOTENCY_KEY} must be up to 200 visible characters.")

    @property
    def base_url(self) -> str:
        """The gateway's address for use in links, with no trailing slash."""
        return (self.gateway.public_url or str(self.http_request.base_url)).rstrip("/")

    @property
    def role(self) -> str | None:
        """The caller's role in the workspace. Agents and seats have none."""
        if self.member:
            return self.member.role
        return "owner" if self.is_stack_owner else None

    @property
    def is_owner(self) -> bool:
        """Whether the caller owns this workspace, or the whole stack."""
        return self.role == "owner"

    def require_access_to(self, workspace: str) -> None:
        """Refuse a member's token that belongs to another workspace."""
        if self.member and workspace != self.member.stream.workspace:
            raise Forbidden(
                f"This token opens only the workspace {self.member.stream.workspace!r}. "
                "Name no other in --workspace or RELAY_WORKSPACE."
            )

    async def require_whole_workspace(self) -> None:
        """Refuse while the workspace is partly imported, since a part would pass for the whole.

        An agent needs no check, because such a workspace has no live agent.
        """
        if not self.agent:
            await self.gateway.import_check.require_whole(self.workspace)

    def forbidden(self) -> Forbidden:
        """Build the error that tells this caller that its token may not do what it asked."""
        if self.seat:
            return Forbidden("A seat's token cannot do this. Read your task, or ask the owner.")
        if self.agent:
            return Forbidden("An agent's token cannot do this. Ask the user.")
        if self.is_owner:
            return Forbidden("This is for the whole stack, and so needs RELAY_OWNER_TOKEN.")
        return Forbidden(f"A {self.role}'s token cannot do this. Ask an owner of the workspace.")

    def workspace_filter(self, everywhere: bool) -> str | None:
        """Return the workspace to list, or None for all, which only the stack's owner may see."""
        return None if everywhere and self.is_stack_owner else self.workspace

    def derive_id(self, purpose: str) -> str:
        """Return an id for something new, such as a run. A repeated request gets the same id."""
        request_key = f"{self.workspace}/{self.actor}/{self.id}".encode()
        return self.gateway.vault.derive(purpose, request_key).hex()[:16]

    async def send(
        self, command: Command[AnswerT], workspace: str, secret: bytes | None = None, node: str = ""
    ) -> AnswerT:
        """Send the request's command to the service that handles it, and return the answer.

        The command carries the call's idempotency key, so a repeat gets the first answer. `secret`
        travels sealed beside the command, and never enters the log. `node` picks a spawner or pool.
        """
        origin = await self._origin(workspace, secret)
        answer, self._position = await self._request(origin, command, node)
        return answer

    async def send_unkeyed(self, command: Command[AnswerT]) -> AnswerT:
        """Send a command that is harmless to repeat, leaving the idempotency key for another."""
        origin = Origin(id=new_id(), workspace=self.workspace, actor=self.actor)
        answer, self._position = await self.platform.bus.request(origin, command)
        return answer

    async def execute(
        self, command: Command[Any], stream: Stream, secret: bytes | None = None
    ) -> bytes:
        """Decide a command on one of the gateway's own streams, and return the answer as JSON."""
        origin = await self._origin(stream.workspace, secret)
        answer, self._position = await self.gateway.runtime.execute(origin, command, stream)
        return answer

    async def ask(
        self, query: Command[AnswerT], workspace: str, node: str = "", secret: bytes | None = None
    ) -> AnswerT:
        """Send a request whose answer is not stored, such as a query, and return the answer."""
        sealed = self.gateway.vault.seal(secret) if secret else None
        origin = Origin(id=self.id, workspace=workspace, actor=self.actor, sealed=sealed)
        answer, _ = await self._request(origin, query, node)
        return answer

    def reply(self, body: Model | bytes, status: int = 200) -> Response:
        """Build the JSON response. After a write, `Relay-Position` has its position in the log."""
        headers = {http.POSITION: str(self._position)} if self._position else None
        data = body.model_dump_json() if isinstance(body, Model) else body
        return Response(data, status, headers, media_type="application/json")

    async def find_stream(self, category: str, id: str, list_command: str = "") -> FoundStream:
        """Find the stream with exactly this id.

        The caller's workspace comes first. Only the stack's own token finds an id in another.
        If there is no such stream, the error suggests `list_command`.
        """
        rows = []
        if _SLUG.fullmatch(id):
            rows = await self.platform.database.fetch(
                "SELECT stream, version, resting FROM streams WHERE stream > $1 AND stream < $2"
                " AND ($4 OR stream = $3) ORDER BY stream = $3 DESC LIMIT 5",
                f"{category}/{id}/",
                f"{category}/{id}/~",
                Stream(category, id, self.workspace).key,
                self.is_stack_owner,
            )
        matches = [FoundStream(Stream.of(key), version, resting) for key, version, resting in rows]
        if not matches:
            list_command = list_command or f"`relay {category}s --all`"
            raise NotFound(f"There is no {category} {id!r}. {list_command} lists them.")
        found = matches[0]
        if found.stream.workspace != self.workspace:
            if len(matches) > 1:
                names = ", ".join(f"{id} in {match.stream.workspace}" for match in matches)
                raise AmbiguousId(f"{id!r} could be {names}. Name its --workspace.")
            await self.gateway.import_check.require_whole(found.stream.workspace)
        return found

    async def use_workspace(self, folder: str | None = None) -> tuple[str, ...]:
        """Create the workspace if it is new, note `folder`, and return all folders that use it."""
        cached = self.gateway.folder_cache.get(self.workspace)
        if (
            cached
            and time.monotonic() - cached.read_at <= _FOLDER_CACHE_SECONDS
            and (not folder or folder in cached.folders)
        ):
            return cached.folders
        origin = Origin(
            id=new_id(), workspace=self.workspace, actor=self.actor, traceparent=self.traceparent
        )
        stream = Stream(WorkspaceDecider.category, self.workspace, self.workspace)
        answer = await self.gateway.runtime.execute(origin, UseWorkspace(folder=folder), stream)
        folders = WorkspaceFolders.model_validate_json(answer.body).folders
        self.gateway.folder_cache[self.workspace] = _CachedFolders(time.monotonic(), folders)
        return folders

    async def read_own_writes(self) -> None:
        """Wait briefly until the read models have reached the request's `Relay-Position`."""
        position = self.http_request.headers.get(http.POSITION, "0")
        if position != http.LATEST and not re.fullmatch(http.POSITION_PATTERN, position):
            raise InvalidRequest(f"{http.POSITION} must be a position, or {http.LATEST!r}.")
        await self.wait_until_projected(None if position == http.LATEST else int(position))

    async def wait_until_projected(
        self, position: int | None = None, subscriber: str = READ_MODELS
    ) -> None:
        """Wait until a subscriber has reached `position`, by default the log's present head.

        Raise `Lagging` if that takes more than two seconds.
        """
        if position is None:
            position = await self.platform.log.head()
        deadline = time.monotonic() + MAX_LAG_WAIT_SECONDS
        while (behind := position - await self.projected_position(subscriber)) > 0:
            if time.monotonic() > deadline:
                raise Lagging(f"The read models are {behind:,} events behind. Try again.")
            await asyncio.sleep(_LAG_POLL_SECONDS)

    async def projected_position(self, subscriber: str = READ_MODELS) -> int:
        """Return the position of the last event that a subscriber has handled."""
        query = "SELECT position FROM subscribers WHERE name = $1"
        return await self.platform.database.fetchval(query, subscriber) or 0

    async def _origin(self, workspace: str, secret: bytes | None) -> Origin:
        """Build a command's origin, with the digest by which a repeat is recognized.

        The digest covers the request and not the command, since sealing a secret gives different
        bytes each time.
        """
        vault = self.gateway.vault
        route = f"{self.http_request.method} {self.http_request.scope['path']}"
        content = self._content or await self.http_request.body()
        return Origin(
            id=self.id,
            workspace=workspace,
            actor=self.actor,
            traceparent=self.traceparent,
            digest=vault.derive("request", route.encode() + content).hex(),
            sealed=vault.seal(secret) if secret else None,
        )

    async def _request(
        self, origin: Origin, command: Command[AnswerT], node: str
    ) -> tuple[AnswerT, int]:
        """Repeat the request while a slow check of it goes on. Each check has a time limit."""
        while True:
            with suppress(StillChecking):
                return await self.platform.bus.request(origin, command, node)


def _actor_name(principal: Principal) -> str:
    """Return the name under which the log records the principal's commands."""
    if isinstance(principal, str):
        return principal
    if isinstance(principal, SeatPrincipal):
        return f"{principal.participant.role}:{principal.participant.holder}"
    return f"{principal.stream.category}:{principal.stream.id}"


def _agent_span(principal: Principal) -> str | None:
    """Return the span of a calling agent, whose MCP client sends no trace context of its own."""
    agent = principal.pilot if isinstance(principal, SeatPrincipal) else principal
    if isinstance(agent, AgentPrincipal):
        return agent.state.spawned.span(agent.stream.id)
    return None
