"""A workspace as the bytes of one file."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from relay_platform.outages import OUTAGES
from relay_platform.postgres.database import Database
from relay_platform.workspaces.backup import snapshot
from relay_proto.limits import KIB
from relay_proto.workspaces.export_format import Writer

PIECE_BYTES = 512 * KIB
_ROOM = asyncio.Semaphore(2)
"""Each export holds one of the pool's few connections for as long as its reader takes."""


async def exported(database: Database, workspace: str) -> AsyncGenerator[bytes, None]:
    """An outage ends it with no checksum, by which its reader knows to ask again."""
    with suppress(*OUTAGES):
        async with _ROOM, snapshot(database, workspace) as held:
            writer = Writer(held.header)
            async for record in held.records():
                writer.add(record)
                if writer.gathered_bytes >= PIECE_BYTES:
                    yield await asyncio.to_thread(writer.drain)
        yield writer.finish()
