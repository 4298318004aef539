"""The store of passes, which are the console's credentials.

A pass is either the code of a sign-in link, which is good once, or the session cookie that the link
is traded for. `endpoint` issues links, and `sessions` does the rest.
"""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import SecretStr

from relay_platform.postgres.database import Database
from relay_platform.postgres.vault import Vault
from relay_proto.streams import Stream
from relay_proto.workspaces.events import TOKEN

PassKind = Literal["link", "session"]
LIFETIMES: dict[PassKind, timedelta] = {"link": timedelta(minutes=5), "session": timedelta(days=7)}


class PassStore:
    """Keeps passes in Postgres, as digests that include the stack's token.

    So changing the stack's token ends every pass.
    """

    def __init__(self, database: Database, vault: Vault, owner_token: SecretStr) -> None:
        self._database = database
        self._vault = vault
        self._owner_token = owner_token
        self.cookie_name = f"relay_{vault.derive('console cookie', b'').hex()[:12]}"
        """Browsers share cookies between ports, so each stack's cookie has a name of its own."""

    async def issue(self, kind: PassKind, token: Stream | None = None) -> tuple[str, datetime]:
        """Create a pass, and return its secret and its expiry. Expired passes are deleted too.

        The pass has the rights of `token`, or with none, those of the stack's owner.
        """
        secret = secrets.token_urlsafe(32)
        if token:
            secret += f".{token.id}.{token.workspace}"
        now = datetime.now(UTC)
        expires_at = now + LIFETIMES[kind]
        await self._database.execute(
            "WITH swept AS (DELETE FROM console_passes WHERE expires_at < $3)"
            " INSERT INTO console_passes VALUES ($1, $2)",
            self._digest(kind, secret),
            expires_at,
            now,
        )
        return secret, expires_at

    async def is_session(self, secret: str) -> bool:
        """Tell whether a secret is that of a session which has not expired."""
        query = "SELECT expires_at > now() FROM console_passes WHERE digest = $1"
        return bool(await self._database.fetchval(query, self._digest("session", secret)))

    async def consume(self, kind: PassKind, secret: str) -> bool:
        """Delete a pass, and return whether it was valid. Of two calls at once, only one wins."""
        query = "DELETE FROM console_passes WHERE digest = $1 RETURNING expires_at > now()"
        return bool(await self._database.fetchval(query, self._digest(kind, secret)))

    @staticmethod
    def token_of(verified_secret: str) -> Stream | None:
        """Return the stream of the token behind a pass, or None for the stack's owner."""
        _, *id_and_workspace = verified_secret.split(".")
        return Stream(TOKEN, *id_and_workspace) if id_and_workspace else None

    def form_token(self, session: str) -> str:
        """Return the session's CSRF token. Only its own pages have it, and no other site does."""
        return self._digest("form", session)

    def _digest(self, purpose: str, secret: str) -> str:
        material = f"{self._owner_token.get_secret_value()}\0{secret}".encode()
        return self._vault.derive(f"console {purpose}", material).hex()
