"""Brings the database to this release's schema. Any number of services may try at once."""

import asyncio
import os
import sys

import asyncpg

from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage
from relay_platform.postgres.database import Database, as_settings_error, require_own_sessions
from relay_platform.postgres.url import DatabaseUrl
from relay_proto import __version__, is_newer
from relay_proto.errors import InvalidSettings

REVISION = "0009"
"""The newest migration in `versions/`."""
_MIGRATION_LOCK = 7_365_290_002


async def ensure_schema(database: Database, url: str) -> None:
    """Check that Relay can use the database, and migrate it if it is behind.

    Wait out an outage. Raise `InvalidSettings` for a problem that no waiting will mend.
    """

    async def migrate() -> None:
        try:
            await require_own_sessions(DatabaseUrl.parse(url))
            await _require_unicode(database)
            await _migrate(database, url)
            await _require_release(database)
        except (ValueError, OSError, asyncpg.ProtocolViolationError) as error:
            raise as_settings_error(error) or error from None

    try:
        await retry_on_outage(migrate, "checking the schema")
    except asyncpg.PostgresError as error:
        raise InvalidSettings(f"Cannot use RELAY_DATABASE_URL: {error}.") from None


async def _require_unicode(database: Database) -> None:
    if (encoding := await database.fetchval("SHOW server_encoding")) != "UTF8":
        raise InvalidSettings(
            f"The database in RELAY_DATABASE_URL has the encoding {encoding}, and Relay needs "
            "UTF8. Make it with CREATE DATABASE relay TEMPLATE template0 ENCODING 'UTF8'."
        )


async def _require_release(database: Database) -> None:
    """Accept a newer schema, unless it has dropped something that this release needs."""
    oldest = await database.fetchval("SELECT release FROM oldest_release")
    if is_newer(oldest, than=__version__):
        raise InvalidSettings(
            f"This is Relay {__version__}, and the database (RELAY_DATABASE_URL) needs {oldest} or "
            "later. Nothing was changed. Upgrade Relay, or restore an earlier backup."
        )


async def _migrate(database: Database, url: str) -> None:
    if await _revision(database) >= REVISION:
        return
    async with database.acquire() as connection, connection.transaction():
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
        if await _revision(database) >= REVISION:
            return
        logger.info("migrating", to=REVISION)
        # In a process of its own, so that no service keeps Alembic in memory.
        migration = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-m",
            "relay_platform.migrations.upgrade",
            env={**os.environ, "RELAY_DATABASE_URL": url},
        )
        if await migration.wait():
            # If Postgres went away meanwhile, this raises an outage, and the caller tries again.
            await connection.execute("SELECT")
            raise InvalidSettings("The migration failed, and changed nothing. Its error is above.")


async def _revision(database: Database) -> str:
    if not await database.fetchval("SELECT to_regclass('alembic_version')"):
        return ""
    return await database.fetchval("SELECT version_num FROM alembic_version") or ""
