"""Alembic's entry point, which runs all pending migrations in one transaction."""

import asyncio
import os

from alembic import context
from sqlalchemy import Connection
from sqlalchemy.ext.asyncio import create_async_engine

from relay_platform.postgres.database import open_connection
from relay_platform.postgres.url import DatabaseUrl


def _run(connection: Connection) -> None:
    # A service's lock ends if the service is killed, while the migration that it started goes on.
    # So the migration takes a lock of its own.
    connection.exec_driver_sql("SELECT pg_advisory_xact_lock(7365290004)")
    context.configure(connection=connection)
    context.run_migrations()


async def _migrate() -> None:
    url = DatabaseUrl.parse(os.environ["RELAY_DATABASE_URL"])
    engine = create_async_engine(
        "postgresql+asyncpg://", async_creator=lambda: open_connection(url)
    )
    async with engine.begin() as connection:
        await connection.run_sync(_run)
    await engine.dispose()


asyncio.run(_migrate())
