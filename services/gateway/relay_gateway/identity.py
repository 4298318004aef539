"""Whose token a request carries."""

import re
from copy import copy
from hashlib import sha256
from hmac import compare_digest
from typing import NamedTuple

from pydantic import SecretStr

from relay_agents.agent import Agent
from relay_platform.runtime import Runtime
from relay_platform.vault import Vault
from relay_proto.agents.terms import AGENT, agent_stream
from relay_proto.errors import Unauthenticated
from relay_proto.mail.terms import Party
from relay_proto.messages import Stream

_AGENT_TOKEN = re.compile(rf"{AGENT}\.([A-Za-z0-9_-]{{1,64}})\.([0-9a-f]{{16}})\.[0-9a-f]{{64}}")


class Known(NamedTuple):
    """An agent, as it was when it was read."""

    stream: Stream
    state: Agent

    @property
    def party(self) -> Party:
        return Party(id=self.stream.id, name=self.state.name, is_agent=True)


class Tokens:
    def __init__(self, owner_token: SecretStr, vault: Vault, runtime: Runtime) -> None:
        self._owner = sha256(owner_token.get_secret_value().encode()).digest()
        self._vault, self._runtime = vault, runtime

    async def agent_of(self, authorization: str) -> Known | None:
        """None is the owner."""
        scheme, _, token = (part.strip() for part in authorization.partition(" "))
        if scheme.lower() == "bearer":
            if compare_digest(sha256(token.encode()).digest(), self._owner):
                return None
            if match := _AGENT_TOKEN.fullmatch(token):
                stream = agent_stream(*match.groups())
                agent: Agent | None = await self._runtime.read(stream, copy)
                if agent and compare_digest(
                    token, self._vault.agent_token(stream, agent.spawned.nonce)
                ):
                    if not agent.is_live:
                        raise Unauthenticated(f"{agent.name} has ended, and its token with it.")
                    return Known(stream, agent)
        raise Unauthenticated(
            "Send a valid token as `Authorization: Bearer ...`. `relay token` prints one."
        )
