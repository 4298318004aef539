"""Principals, which say who made a request, and the authenticator that finds them by token.

The guard authenticates each request, and `Call` reads the result. No token is stored: each is
derived from the stack's secret key and a nonce in the log, and is checked by deriving it again.
"""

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

# A credential is `<kind>.<workspace>.<id>.<proof>`. The other two kinds are `AGENT` and `TOKEN`.
SEAT = "seat"
INVITATION = "invite"
_CREDENTIAL = re.compile(r"([a-z]+)\.([A-Za-z0-9_-]{1,64})\.([0-9a-f]{16})\.[0-9a-f]{64}")


class LoadedAgent(NamedTuple):
    """An agent's stream, with a copy of its state at the time of reading."""

    stream: Stream
    state: AgentState


class AgentPrincipal(LoadedAgent):
    """A live agent that calls with its own token."""

    @property
    def party(self) -> Party:
        """The agent as a sender or a reader of messages."""
        return Party(id=self.stream.id, name=self.state.name, is_agent=True)


class SeatPrincipal(NamedTuple):
    """The holder of a seat in a Relay. Its token opens that Relay and nothing else."""

    stream: Stream
    participant: Participant
    pilot: AgentPrincipal | None = None
    """The agent that holds the seat, if an autopilot spawned it."""


class MemberPrincipal(NamedTuple):
    """The holder of a token that has a role in one workspace. `stream` is the token's."""

    stream: Stream
    role: TokenRole


Principal = AgentPrincipal | SeatPrincipal | MemberPrincipal | Literal["owner", "stranger"]
"""`owner` is the owner of the whole stack. A `stranger` has no token, and may use only the routes
that check a credential of their own."""


def stream_of_credential(credential: str, kind: str, category: str) -> Stream | None:
    """Return the stream that a credential of this kind names. Its proof is not checked."""
    match = _CREDENTIAL.fullmatch(credential)
    if not match:
        return None
    found_kind, workspace, id = match.groups()
    return Stream(category, id, workspace) if found_kind == kind else None


class Authenticator:
    """Finds the principal behind a bearer token."""

    def __init__(
        self, owner_token: SecretStr, vault: Vault, runtime: Runtime, log: EventLog
    ) -> None:
        self._owner_digest = sha256(owner_token.get_secret_value().encode()).digest()
        self._vault = vault
        self._runtime = runtime
        self._log = log

    async def authenticate(self, authorization: str) -> Principal:
        """Return the principal for an `Authorization` header, or raise `Unauthenticated`."""
        scheme, _, token = (part.strip() for part in authorization.partition(" "))
        if scheme.lower() == "bearer":
            if compare_digest(sha256(token.encode()).digest(), self._owner_digest):
                return "owner"
            with suppress(Pruned):
                for find in (self._find_seat, self._find_agent, self._find_member):
                    if principal := await find(token):
                        return principal
        raise Unauthenticated(
            "Send a valid token as `Authorization: Bearer ...`. A revoked one opens nothing. "
            "`relay token` prints the local stack's, and `relay ui` signs a browser in."
        )

    async def active_member(self, stream: Stream) -> MemberPrincipal | None:
        """Return the member for a token's stream, or None if the token has been revoked."""
        created = await self._read_active_token(stream)
        return MemberPrincipal(stream, created.role) if created else None

    async def _find_member(self, token: str) -> MemberPrincipal | None:
        stream = stream_of_credential(token, TOKEN, TOKEN)
        if not stream:
            return None
        created = await self._read_active_token(stream)
        if created and self._is_genuine(token, TOKEN, stream, created.nonce):
            return MemberPrincipal(stream, created.role)
        return None

    async def _read_active_token(self, stream: Stream) -> TokenCreated | None:
        """Read from Postgres each time, so that a revocation holds at once in every replica."""
        events = await self._log.last_events_of_open_streams(TOKEN, stream.workspace, stream.id)
        return TokenCreated.model_validate_json(events[0].data) if events else None

    async def _find_agent(self, token: str) -> AgentPrincipal | SeatPrincipal | None:
        stream = stream_of_credential(token, AGENT, AGENT)
        if not stream:
            return None
        state: AgentState | None = await self._runtime.read(stream, copy)
        if not (state and self._is_genuine(token, AGENT, stream, state.spawned.nonce)):
            return None
        if not state.is_live:
            raise Unauthenticated(f"{state.name} has ended, and its token with it.")
        agent = AgentPrincipal(stream, state)
        if seat := state.spawned.seat:
            # An autopilot's agent lists its tools before it is seated. So the seat is not checked
            # here, but on each use.
            participant = Participant(role=seat.seat, holder=stream.id)
            return SeatPrincipal(relay_stream(stream.workspace, seat.relay_id), participant, agent)
        return agent

    async def _find_seat(self, token: str) -> SeatPrincipal | None:
        stream = stream_of_credential(token, SEAT, RELAY)
        if not stream:
            return None

        def find_holder(relay: Relay | None) -> SeatPrincipal:
            seats = relay.seats if relay else {}
            for role, seat in seats.items():
                if seat.holder and self._is_genuine(token, SEAT, stream, seat.holder):
                    return SeatPrincipal(stream, Participant(role=role, holder=seat.holder))
            raise Unauthenticated(
                "This token opens no seat. If you have copied it whole, the seat has been given "
                "to someone else: ask the owner for a new invitation."
            )

        return await self._runtime.read(stream, find_holder)

    def _is_genuine(self, token: str, kind: str, stream: Stream, nonce: str) -> bool:
        return compare_digest(token, self._vault.credential(kind, stream, nonce))
