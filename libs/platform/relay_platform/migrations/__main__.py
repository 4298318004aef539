"""Migrates the database in `RELAY_DATABASE_URL`, as a service does at its start.

So it also succeeds on a newer schema, as after a rollback.
"""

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
database_url = os.environ.get("RELAY_DATABASE_URL")
if not database_url:
    sys.exit("Set RELAY_DATABASE_URL.")
try:
    asyncio.run(_migrate(database_url))
except RelayError as error:
    sys.exit(f"error: {error}")
