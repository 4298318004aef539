"""Implements `channel_binding=require` for Postgres URLs, which asyncpg lacks.

Channel binding proves that the server which holds the TLS certificate also knows the password, so
that nobody is in the middle. Here a first connection makes that proof, with SCRAM-SHA-256-PLUS.
asyncpg's own connection then trusts that certificate and no other.
"""

import asyncio
import struct
from contextlib import closing
from dataclasses import dataclass

import asyncpg
from scramp import ScramClient, ScramException

from relay_platform.postgres.url import ChannelBindingFailed, DatabaseUrl, Login

_MECHANISM = "SCRAM-SHA-256-PLUS"
# From the "Message Formats" of Postgres's protocol.
_TLS_REQUEST = struct.pack("!II", 8, 80877103)
_PROTOCOL_VERSION = 3 << 16
_LOGGED_IN = 0
_SASL_BEGIN = 10
_SASL_CONTINUE = 11
_SASL_FINAL = 12
_MAX_MESSAGE_BYTES = 65536


async def proven_certificate(url: DatabaseUrl) -> bytes:
    """Log in with channel binding, and return the server's certificate in DER."""
    login = url.login()
    context = url.tls_context()
    reader, writer = await asyncio.open_connection(login.host, login.port)
    with closing(writer):
        try:
            writer.write(_TLS_REQUEST)
            if await reader.readexactly(1) != b"S":
                raise ChannelBindingFailed("it does not offer TLS")
            await writer.start_tls(context, server_hostname=login.host)
            await _Handshake(reader, writer).log_in(login, url.parameters.get("options"))
        except asyncio.IncompleteReadError:
            raise ConnectionResetError("Postgres closed the connection.") from None
        except ScramException as error:
            raise ChannelBindingFailed(f"its proof is wrong ({error})") from None
        certificate: bytes = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        return certificate


@dataclass
class _Handshake:
    """The client's side of a SCRAM login, in the wire protocol of Postgres."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def log_in(self, login: Login, options: str | None) -> None:
        fields = {"user": login.user, "database": login.database, "options": options}
        startup = "".join(f"{name}\0{value}\0" for name, value in fields.items() if value) + "\0"
        self._send(b"", struct.pack("!I", _PROTOCOL_VERSION) + startup.encode())
        if _MECHANISM not in (await self._receive(_SASL_BEGIN)).split("\0"):
            raise ChannelBindingFailed(f"it does not offer {_MECHANISM}")

        binding = ("tls-server-end-point", self.writer.get_extra_info("ssl_object"))
        scram = ScramClient([_MECHANISM], login.user, login.password, binding)
        first = scram.get_client_first().encode()
        self._send(b"p", f"{_MECHANISM}\0".encode() + struct.pack("!I", len(first)) + first)
        scram.set_server_first(await self._receive(_SASL_CONTINUE))
        self._send(b"p", scram.get_client_final().encode())
        scram.set_server_final(await self._receive(_SASL_FINAL))
        await self._receive(_LOGGED_IN)
        self._send(b"X", b"")

    def _send(self, kind: bytes, body: bytes) -> None:
        self.writer.write(kind + struct.pack("!I", len(body) + 4) + body)

    async def _receive(self, step: int) -> str:
        """Read the authentication message for `step`. Any other would skip the proof."""
        kind, length = struct.unpack("!cI", await self.reader.readexactly(5))
        if not 4 <= length <= _MAX_MESSAGE_BYTES:
            raise ChannelBindingFailed("it does not answer as Postgres does")
        body = await self.reader.readexactly(length - 4)
        if kind == b"E":
            parts = body.decode(errors="replace").split("\0")
            raise asyncpg.PostgresError.new({part[0]: part[1:] for part in parts if part})
        if kind != b"R" or not body.startswith(struct.pack("!I", step)):
            raise ChannelBindingFailed(f"it does not log in with {_MECHANISM}")
        return body[4:].decode(errors="replace")
