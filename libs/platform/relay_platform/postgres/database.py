"""A service's pool of connections to Postgres, and the checks that a connection must pass."""

import asyncio
import re
import ssl
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from relay_platform.postgres.url import ChannelBindingFailed, DatabaseUrl
from relay_proto.errors import InvalidSettings

if TYPE_CHECKING:
    Database: TypeAlias = asyncpg.Pool[asyncpg.Record]
    Connection: TypeAlias = PoolConnectionProxy[asyncpg.Record]
    Session: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Database = asyncpg.Pool
    Connection = PoolConnectionProxy
    Session = asyncpg.Connection

POOL_SIZE = 6
PROBE_SECONDS = 5
SLOW_QUERY_SECONDS = 3600
"""The timeout of a statement that goes through the whole log."""
REQUIRED_SETTINGS = {
    # A transaction that has waited for a lock must see what the lock's last holder wrote.
    "default_transaction_isolation": "read committed",
    # A commit that is acknowledged must be on the disk.
    "synchronous_commit": "on",
}
"""Defaults of Postgres that Relay relies on, and that a server's operator may have changed."""
_EXPIRED_OR_NOT_YET_VALID = (9, 10)
"""OpenSSL's codes for a certificate that is outside its period of validity."""
_POOLER_REFUSAL = re.compile(
    "authentication failed|no such (database|user)|unsupported startup parameter|SSL required"
)
"""PgBouncer's refusals of a login, which have the same error code as an outage."""


async def connect(url: str, name: str) -> Database:
    """Make a pool. Connections open on demand, so this succeeds while Postgres is down."""
    parsed = DatabaseUrl.parse(url)
    settings = {
        "application_name": f"relay-{name}",
        # A frozen process must not keep a row locked from its replicas.
        "idle_in_transaction_session_timeout": "5s",
        # Plans are cached while tables are small, and must stay good when they have grown.
        "enable_seqscan": "off",
        "jit": "off",
    }

    async def open_for_pool(*_dsn: Any, **options: Any) -> Any:
        return await open_connection(parsed, settings, **options)

    # A pooler may have fewer sessions than the services have connections, and queues the rest. So
    # give each one back soon, whether it is idle or busy, and the queue keeps moving.
    shares_sessions = await _is_behind_a_pooler(parsed)
    return await asyncpg.create_pool(
        connect=open_for_pool,
        min_size=0,
        max_size=POOL_SIZE,
        max_inactive_connection_lifetime=1 if shares_sessions else 30,
        max_queries=100 if shares_sessions else 50_000,
        command_timeout=30,
        reset=_skip_reset,
    )


async def open_connection(
    url: DatabaseUrl, settings: Mapping[str, str] | None = None, **options: Any
) -> Session:
    """Open one connection, and give its session the settings that Relay relies on.

    A statement sets them, since a pooler refuses them as parameters of the login.
    """
    all_settings = {**url.server_settings, **REQUIRED_SETTINGS, **(settings or {})}
    async with asyncio.timeout(url.connect_seconds):
        connection = await _log_in(url, options)
        try:
            await connection.execute(
                "SELECT set_config(name, value, false)"
                " FROM unnest($1::text[], $2::text[]) AS setting (name, value)",
                list(all_settings),
                list(all_settings.values()),
            )
        except BaseException:
            connection.terminate()
            raise
    return connection


async def require_own_sessions(url: DatabaseUrl) -> None:
    """Refuse a pooler in transaction mode, which would lose each session's settings unnoticed.

    Such a pooler hands a server's session on to the next client as soon as a transaction ends.
    """
    async with AsyncExitStack() as cleanup, asyncio.timeout(url.connect_seconds):
        connections = []
        for _ in range(2):
            connections.append(await _log_in(url, {"statement_cache_size": 0}))
            cleanup.callback(connections[-1].terminate)
        first, second = connections
        sessions = [await _backend_pid(connection) for connection in (first, second, first)]
    if sessions[0] == sessions[1] or sessions[0] != sessions[2]:
        raise InvalidSettings(
            "RELAY_DATABASE_URL names a pooler in transaction mode. Use its session mode, or "
            "connect to Postgres directly."
        )


async def _is_behind_a_pooler(url: DatabaseUrl) -> bool:
    """Return whether the URL names a pooler, or False if nothing answers.

    A pooler makes up the process id that it announces at login, so that id differs from the
    session's.
    """
    try:
        connection = await asyncio.wait_for(
            _log_in(url, {"statement_cache_size": 0}), PROBE_SECONDS
        )
    except Exception:  # The first use of the pool meets the same error, and reports it.
        return False
    announced = connection.get_server_pid()
    try:
        session = await asyncio.wait_for(_backend_pid(connection), PROBE_SECONDS)
    except Exception as error:
        return isinstance(error, TimeoutError)  # A pooler with no free session queues the query.
    finally:
        connection.terminate()
    return session != announced


async def _backend_pid(connection: Session) -> object:
    async with connection.transaction():
        return await connection.fetchval("SELECT pg_backend_pid()")


async def _log_in(url: DatabaseUrl, options: Mapping[str, Any]) -> Session:
    try:
        if url.binds_channel:
            return await _log_in_with_channel_binding(url, options)
        context = url.tls_context() if url.trusts_system else None
        return await _connect(url, context, options)
    except asyncpg.InternalServerError as error:
        # On a full disk, Postgres fails to start a session with the code for a fault of its own.
        raise ConnectionError(f"Postgres cannot start a session: {error}") from error


async def _log_in_with_channel_binding(url: DatabaseUrl, options: Mapping[str, Any]) -> Session:
    """Prove the server's certificate on a first connection, and then trust only that one."""
    # Imported here, so that a service without channel binding loads no SCRAM or X.509 library.
    from relay_platform.postgres.channel_binding import proven_certificate

    context = url.tls_context(pinned=await proven_certificate(url))
    try:
        return await _connect(url, context, options)
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in _EXPIRED_OR_NOT_YET_VALID:
            raise
        # After a renewal or a failover, the next try proves the new certificate.
        raise ConnectionError("Postgres changed its certificate during the login.") from error


async def _connect(
    url: DatabaseUrl, context: ssl.SSLContext | None, options: Mapping[str, Any]
) -> Session:
    """Connect with asyncpg, which builds the TLS settings from the URL if `context` is None."""
    connection: Session = await asyncpg.connect(url.dsn, ssl=context, **options)
    return connection


def as_settings_error(error: BaseException) -> InvalidSettings | None:
    """Return the error to report if no waiting will mend a failure to connect, or else None."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return InvalidSettings(
            f"The certificate of Postgres is not trusted: {error.verify_message.rstrip('.')}. "
            "Check sslrootcert, and the host's name, in RELAY_DATABASE_URL."
        )
    if isinstance(error, ChannelBindingFailed):
        return InvalidSettings(
            f"RELAY_DATABASE_URL has channel_binding=require, which Postgres fails: {error}. "
            "Turn on TLS and SCRAM there, or use sslmode=verify-full in its place."
        )
    if isinstance(error, asyncpg.ProtocolViolationError) and _POOLER_REFUSAL.search(str(error)):
        return InvalidSettings(f"The pooler in RELAY_DATABASE_URL refuses the login: {error}.")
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


def as_columns(rows: Sequence[Sequence[Any]], width: int) -> list[list[Any]]:
    """Turn rows into `width` columns, for an SQL function that takes an array for each column."""
    return [[row[column] for row in rows] for column in range(width)]


async def _skip_reset(connection: Any) -> None:
    """Skip the pool's reset, which costs a round trip. Nothing here outlives a transaction."""
