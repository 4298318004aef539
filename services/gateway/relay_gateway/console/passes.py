"""Who may use the console: a link that is good once, and the session that it is traded for."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import SecretStr

from relay_platform.postgres.database import Database
from relay_platform.postgres.vault import Vault
from relay_proto.streams import Stream
from relay_proto.workspaces.events import TOKEN

Kind = Literal["link", "session"]
LIFETIMES: dict[Kind, timedelta] = {"link": timedelta(minutes=5), "session": timedelta(days=7)}


class PassStore:
    """A pass is stored as a digest of itself and the stack's token, so it ends with that."""

    def __init__(self, database: Database, vault: Vault, token: SecretStr) -> None:
        self._database, self._vault, self._token = database, vault, token
        self.cookie = f"relay_{vault.derive('console cookie', b'').hex()[:12]}"
        """Browsers share cookies between ports, so each stack has a name of its own."""

    async def issue(self, kind: Kind, token: Stream | None = None) -> tuple[str, datetime]:
        """With no `token`, it is the stack's owner's."""
        secret, now = secrets.token_urlsafe(32), datetime.now(UTC)
        secret += f".{token.id}.{token.workspace}" if token else ""
        await self._database.execute(
            "WITH swept AS (DELETE FROM console_passes WHERE expires_at < $3)"
            " INSERT INTO console_passes VALUES ($1, $2)",
            *(self._digest(kind, secret), now + LIFETIMES[kind], now),
        )
        return secret, now + LIFETIMES[kind]

    async def is_session(self, secret: str) -> bool:
        query = "SELECT expires_at > now() FROM console_passes WHERE digest = $1"
        return bool(await self._database.fetchval(query, self._digest("session", secret)))

    async def spend(self, kind: Kind, secret: str) -> bool:
        """Whether it was good. Of two who bring it at once, only one deletes the row."""
        query = "DELETE FROM console_passes WHERE digest = $1 RETURNING expires_at > now()"
        return bool(await self._database.fetchval(query, self._digest(kind, secret)))

    @staticmethod
    def token_of(good_secret: str) -> Stream | None:
        _, *named = good_secret.split(".")
        return Stream(TOKEN, *named) if named else None

    def form_token(self, session: str) -> str:
        """Only a page of that session has it, so a form on another site cannot."""
        return self._digest("form", session)

    def _digest(self, purpose: str, secret: str) -> str:
        bound = f"{self._token.get_secret_value()}\0{secret}".encode()
        return self._vault.derive(f"console {purpose}", bound).hex()
