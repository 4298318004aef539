"""Bringing the database to this release's schema. Any number of services may try at once."""

import asyncio
import os
import sys

import asyncpg

from relay_platform.database import Database
from relay_platform.logs import log
from relay_platform.outages import persist
from relay_proto.errors import InvalidSettings, Unavailable

REVISION = "0001"
_MIGRATION_LOCK = 7_365_290_002


async def ensure_schema(database: Database, url: str) -> None:
    try:
        await persist(lambda: _migrate(database, url), "checking the schema")
    except (asyncpg.PostgresError, ValueError) as error:
        raise InvalidSettings(f"Cannot use RELAY_DATABASE_URL: {error}.") from None


async def _migrate(database: Database, url: str) -> None:
    if await _revision(database) >= REVISION:
        return
    async with database.acquire() as connection, connection.transaction():
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
        if await _revision(database) >= REVISION:
            return
        log.info("migrating", to=REVISION)
        # In a process of its own, so that no service keeps Alembic in memory.
        migration = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "relay_platform.migrations"),
            env={**os.environ, "RELAY_DATABASE_URL": url},
        )
        if await migration.wait():
            raise Unavailable("The migration failed, and changed nothing. Its error is above.")


async def _revision(database: Database) -> str:
    if not await database.fetchval("SELECT to_regclass('alembic_version')"):
        return ""
    return await database.fetchval("SELECT version_num FROM alembic_version") or ""
