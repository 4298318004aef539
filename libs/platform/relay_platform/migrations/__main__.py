"""Migrates as a service does at its start. So it passes on a newer schema, after a rollback."""

import asyncio
import os
import sys

from relay_platform.logging import configure_logging
from relay_platform.migrations.schema import ensure_schema
from relay_platform.postgres import database
from relay_proto.errors import RelayError


async def _migrate(url: str) -> None:
    async with await database.connect(url, "migration") as pool:
        await ensure_schema(pool, url)


configure_logging("migration")
try:
    asyncio.run(
        _migrate(os.environ.get("RELAY_DATABASE_URL") or sys.exit("Set RELAY_DATABASE_URL."))
    )
except RelayError as error:
    sys.exit(f"error: {error}")
