"""The pool of connections to Postgres."""

import ssl
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import parse_qsl

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from relay_proto.errors import InvalidSettings

if TYPE_CHECKING:
    Database: TypeAlias = asyncpg.Pool[asyncpg.Record]
    Connection: TypeAlias = PoolConnectionProxy[asyncpg.Record]
else:
    Database, Connection = asyncpg.Pool, PoolConnectionProxy

POOL_SIZE = 6
SLOW_SECONDS = 3600
"""The timeout of a statement that goes through the whole log."""
RELIED_ON = {
    # Whoever has waited for a lock must see what its last holder wrote.
    "default_transaction_isolation": "read committed",
    # What is acknowledged must be on the disk.
    "synchronous_commit": "on",
}
"""Postgres's defaults, which a server's operator may have changed."""
FILE_PARAMETERS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


async def connect(url: str, name: str) -> Database:
    """Connections open on demand, so this succeeds while Postgres is down."""
    check_files(url)
    return await asyncpg.create_pool(
        url,
        connect=_open,
        min_size=0,
        max_size=POOL_SIZE,
        max_inactive_connection_lifetime=30,
        timeout=5,
        command_timeout=30,
        reset=_leave_as_is,
        server_settings={
            **RELIED_ON,
            "application_name": f"relay-{name}",
            # A frozen process must not keep a row locked from its replicas.
            "idle_in_transaction_session_timeout": "5s",
            # Plans are cached while tables are small, and must stay good when they have grown.
            "enable_seqscan": "off",
            "jit": "off",
        },
    )


def check_files(url: str) -> None:
    """To asyncpg, a file that it cannot read is an `OSError`, as a server that is down is."""
    for name, file in parse_qsl(url.partition("?")[2]):
        try:
            if name == "sslrootcert":
                ssl.create_default_context(cafile=file)
            elif name in FILE_PARAMETERS:
                Path(file).read_bytes()
        except OSError as error:
            why = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise InvalidSettings(
                f"Cannot use {file} ({name} in RELAY_DATABASE_URL): {why}. Name a PEM file."
            ) from None


def misconfiguration(error: BaseException) -> InvalidSettings | None:
    """What to say of a failure to connect that no waiting will mend."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return InvalidSettings(
            f"The certificate of Postgres is not trusted: {error.verify_message.rstrip('.')}. "
            "Check sslrootcert, and the host's name, in RELAY_DATABASE_URL."
        )
    if "rejected SSL upgrade" in str(error):
        return InvalidSettings(
            "Postgres does not offer TLS. Turn it on there, or correct sslmode in "
            "RELAY_DATABASE_URL."
        )
    is_cut_off = isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
    # To asyncpg, a bad URL is an InterfaceError too, which looks like an outage.
    if isinstance(error, ValueError | ssl.SSLError) and not is_cut_off:
        return InvalidSettings(f"Cannot use RELAY_DATABASE_URL: {error}.")
    return None


async def _open(*arguments: Any, **options: Any) -> Any:
    """On a full disk, Postgres fails to start a session with the code for a fault of its own."""
    try:
        return await asyncpg.connect(*arguments, **options)
    except asyncpg.InternalServerError as error:
        raise ConnectionError(f"Postgres cannot start a session: {error}") from error


async def _leave_as_is(connection: Any) -> None:
    """Nothing here outlives a transaction, and the default reset costs a round trip."""
