"""Bringing the database to this release's schema. Any number of services may try at once."""

import asyncio
import os
import sys

import asyncpg

from relay_platform.database import Database
from relay_platform.logs import log
from relay_platform.outages import persist
from relay_proto.errors import InvalidSettings

REVISION = "0006"
_MIGRATION_LOCK = 7_365_290_002


async def ensure_schema(database: Database, url: str) -> None:
    async def migrate() -> None:
        try:
            await _migrate(database, url)
        except ValueError as error:  # To asyncpg, a bad URL is an InterfaceError too: no outage.
            raise _unusable(error) from None

    try:
        await persist(migrate, "checking the schema")
    except asyncpg.PostgresError as error:
        raise _unusable(error) from None


def _unusable(error: Exception) -> InvalidSettings:
    return InvalidSettings(f"Cannot use RELAY_DATABASE_URL: {error}.")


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
            # If Postgres went away meanwhile, this raises an outage, and all is tried again.
            await connection.execute("SELECT")
            raise InvalidSettings("The migration failed, and changed nothing. Its error is above.")


async def _revision(database: Database) -> str:
    if not await database.fetchval("SELECT to_regclass('alembic_version')"):
        return ""
    return await database.fetchval("SELECT version_num FROM alembic_version") or ""
