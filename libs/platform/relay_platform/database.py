"""The pool of connections to Postgres."""

from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
from asyncpg.pool import PoolConnectionProxy

if TYPE_CHECKING:
    Database: TypeAlias = asyncpg.Pool[asyncpg.Record]
    Connection: TypeAlias = PoolConnectionProxy[asyncpg.Record]
else:
    Database, Connection = asyncpg.Pool, PoolConnectionProxy

POOL_SIZE = 6
SLOW_SECONDS = 3600
"""The timeout of a statement that goes through the whole log."""


async def connect(url: str, name: str) -> Database:
    """Connections open on demand, so this succeeds while Postgres is down."""
    return await asyncpg.create_pool(
        url,
        min_size=0,
        max_size=POOL_SIZE,
        max_inactive_connection_lifetime=30,
        timeout=5,
        command_timeout=30,
        reset=_leave_as_is,
        server_settings={
            "application_name": f"relay-{name}",
            # A frozen process must not keep a row locked from its replicas.
            "idle_in_transaction_session_timeout": "5s",
            # Plans are cached while tables are small, and must stay good when they have grown.
            "enable_seqscan": "off",
            "jit": "off",
        },
    )


async def _leave_as_is(connection: Any) -> None:
    """Nothing here outlives a transaction, and the default reset costs a round trip."""
