"""Secrets that runs, agents and hooks need, and that the log must never hold.

A secret is either derived from the stack's key, and so stored nowhere, or sealed with that key and
stored in a table of its own.
"""

import hmac
from base64 import b64encode, urlsafe_b64encode

from cryptography.fernet import Fernet, InvalidToken
from pydantic import SecretStr

from relay_platform.postgres.database import Database
from relay_proto.errors import InvalidSettings
from relay_proto.streams import Stream


class Vault:
    """Derives, seals and opens secrets with `RELAY_SECRET_KEY`.

    A command's `Origin.sealed` is stored with its events, and deleted when its stream closes.
    """

    def __init__(self, database: Database, secret_key: SecretStr) -> None:
        self._database = database
        self._key = secret_key.get_secret_value().encode()
        self._fernet = Fernet(urlsafe_b64encode(self.derive("sealing", b"")))

    def derive(self, purpose: str, value: bytes) -> bytes:
        """Return a secret that can be made again from `value`, and so need not be stored."""
        return hmac.digest(self._key, purpose.encode() + b"\0" + value, "sha256")

    def credential(self, kind: str, stream: Stream, nonce: str) -> str:
        """Derive a token or a code. It names its stream, which has the nonce to check it with."""
        proof = self.derive(f"{kind} token", f"{stream.key}/{nonce}".encode()).hex()
        return f"{kind}.{stream.workspace}.{stream.id}.{proof}"

    def signing_secret(self, stream: Stream, nonce: str) -> str:
        """Derive the secret of a hook or a webhook, in the format of Standard Webhooks."""
        secret = self.derive("signing", f"{stream.key}/{nonce}".encode())
        return f"whsec_{b64encode(secret).decode()}"

    def seal(self, secret: bytes) -> str:
        """Encrypt a secret, as for `Origin.sealed`."""
        return self._fernet.encrypt(secret).decode()

    async def open(self, stream: str) -> bytes | None:
        """Return the secret of a stream that has not closed, if it has one."""
        query = "SELECT sealed FROM secrets WHERE stream = $1"
        return self.unseal(await self._database.fetchval(query, stream))

    async def keep(self, stream: str, command_id: str, secret: bytes) -> None:
        """Store a secret that outlasts its stream's end, before the command that it is for.

        The secret counts only once that command has made an event, and a repeat cannot change it
        then.
        """
        await self._database.execute(
            "INSERT INTO kept_secrets (stream, command_id, sealed) SELECT $1, $2, $3"
            " WHERE NOT EXISTS (SELECT FROM events WHERE stream = $1 AND command_id = $2)"
            " ON CONFLICT (stream, command_id) DO UPDATE SET sealed = $3, put_at = now()",
            stream,
            command_id,
            self.seal(secret),
        )

    async def kept(self, stream: str, *event_types: str) -> bytes | None:
        """Open the secret that was kept for the stream's newest event of one of these types."""
        query = (
            "SELECT sealed FROM kept_secrets JOIN events USING (stream, command_id)"
            " WHERE stream = $1 AND type = ANY($2) ORDER BY version DESC LIMIT 1"
        )
        return self.unseal(await self._database.fetchval(query, stream, event_types))

    def unseal(self, sealed: str | None) -> bytes | None:
        """Decrypt a secret. Raise `InvalidSettings` if it was sealed with another key."""
        try:
            return self._fernet.decrypt(sealed) if sealed else None
        except InvalidToken:
            raise InvalidSettings(
                "The environment was sealed with another RELAY_SECRET_KEY. "
                "Give every service the same one, then resume the run, or spawn again."
            ) from None
