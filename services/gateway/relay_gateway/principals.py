"""Whose token a request carries."""

import re
from contextlib import suppress
from copy import copy
from hashlib import sha256
from hmac import compare_digest
from typing import Literal, NamedTuple

from pydantic import SecretStr

from relay_domain.agents.state import AgentState
from relay_domain.planrelay.state import Relay
from relay_platform.log.event_log import EventLog
from relay_platform.log.runtime import Runtime
from relay_platform.postgres.vault import Vault
from relay_proto.agents.values import AGENT
from relay_proto.errors import Pruned, Unauthenticated
from relay_proto.messages.values import Party
from relay_proto.planrelay.values import RELAY, Participant, relay_stream
from relay_proto.streams import Stream
from relay_proto.workspaces.events import TOKEN, TokenCreated, TokenRole

SEAT, INVITATION = "seat", "invite"
"""Kinds of credential, as is `AGENT`."""
_CREDENTIAL = re.compile(r"([a-z]+)\.([A-Za-z0-9_-]{1,64})\.([0-9a-f]{16})\.[0-9a-f]{64}")


class AgentPrincipal(NamedTuple):
    """An agent, as it was when it was read."""

    stream: Stream
    state: AgentState

    @property
    def party(self) -> Party:
        return Party(id=self.stream.id, name=self.state.name, is_agent=True)


class SeatPrincipal(NamedTuple):
    """Whoever has a seat in a Relay, and nothing else."""

    stream: Stream
    who: Participant
    pilot: AgentPrincipal | None = None


class MemberPrincipal(NamedTuple):
    """Whoever has a token with a role in one workspace."""

    stream: Stream
    role: TokenRole


Principal = AgentPrincipal | SeatPrincipal | MemberPrincipal | Literal["owner", "stranger"]
"""`owner` is that of the whole stack."""


def stream_named_in(credential: str, kind: str, category: str) -> Stream | None:
    match = _CREDENTIAL.fullmatch(credential)
    return Stream(category, match[3], match[2]) if match and match[1] == kind else None


class Authenticator:
    def __init__(
        self, owner_token: SecretStr, vault: Vault, runtime: Runtime, log: EventLog
    ) -> None:
        self._owner = sha256(owner_token.get_secret_value().encode()).digest()
        self._vault, self._runtime, self._log = vault, runtime, log

    async def identify(self, authorization: str) -> Principal:
        scheme, _, token = (part.strip() for part in authorization.partition(" "))
        if scheme.lower() == "bearer":
            if compare_digest(sha256(token.encode()).digest(), self._owner):
                return "owner"
            with suppress(Pruned):
                for find in (self._seat, self._agent, self._member):
                    if found := await find(token):
                        return found
        raise Unauthenticated(
            "Send a valid token as `Authorization: Bearer ...`. A revoked one opens nothing. "
            "`relay token` prints the local stack's, and `relay ui` signs a browser in."
        )

    async def member(self, stream: Stream) -> MemberPrincipal | None:
        """Unless its token has been revoked."""
        created = await self._created(stream)
        return MemberPrincipal(stream, created.role) if created else None

    async def _member(self, token: str) -> MemberPrincipal | None:
        stream = stream_named_in(token, TOKEN, TOKEN)
        created = await self._created(stream) if stream else None
        if stream and created and self._proves(token, TOKEN, stream, created.nonce):
            return MemberPrincipal(stream, created.role)
        return None

    async def _created(self, stream: Stream) -> TokenCreated | None:
        """From Postgres each time, so that a revocation holds at once in every replica."""
        for last in await self._log.last_events_of_open_streams(TOKEN, stream.workspace, stream.id):
            return TokenCreated.model_validate_json(last.data)
        return None

    async def _agent(self, token: str) -> AgentPrincipal | SeatPrincipal | None:
        if not (stream := stream_named_in(token, AGENT, AGENT)):
            return None
        agent: AgentState | None = await self._runtime.read(stream, copy)
        if not (agent and self._proves(token, AGENT, stream, agent.spawned.nonce)):
            return None
        if not agent.is_live:
            raise Unauthenticated(f"{agent.name} has ended, and its token with it.")
        if seat := agent.spawned.seat:
            # It asks for its tools before it is seated, so each use checks that it is.
            who = Participant(role=seat.seat, holder=stream.id)
            return SeatPrincipal(
                relay_stream(stream.workspace, seat.relay_id), who, AgentPrincipal(stream, agent)
            )
        return AgentPrincipal(stream, agent)

    async def _seat(self, token: str) -> SeatPrincipal | None:
        if not (stream := stream_named_in(token, SEAT, RELAY)):
            return None

        def holder(relay: Relay | None) -> SeatPrincipal:
            for role, seat in relay.seats.items() if relay else ():
                if seat.holder and self._proves(token, SEAT, stream, seat.holder):
                    return SeatPrincipal(stream, Participant(role=role, holder=seat.holder))
            raise Unauthenticated(
                "This token opens no seat. If you have copied it whole, the seat has been given "
                "to someone else: ask the owner for a new invitation."
            )

        return await self._runtime.read(stream, holder)

    def _proves(self, token: str, kind: str, stream: Stream, nonce: str) -> bool:
        return compare_digest(token, self._vault.credential(kind, stream, nonce))
