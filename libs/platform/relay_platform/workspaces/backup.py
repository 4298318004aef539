"""Reading all that a workspace holds, as of one position."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from relay_platform.log.blobs import CHUNK_BYTES
from relay_platform.postgres.database import SLOW_SECONDS, Connection, Database
from relay_proto import __version__
from relay_proto.events.hooks import HOOK, WEBHOOK
from relay_proto.workspaces.records import (
    FORMAT,
    FORMAT_VERSION,
    BlobHead,
    EventHead,
    Header,
    OutputHead,
    Record,
    StreamHead,
)
from relay_proto.workspaces.tokens import TOKEN

STAYS_BEHIND = (HOOK, WEBHOOK, TOKEN, "workspace")
"""The categories that hold one stack's credentials, or its machine's folders."""
ROWS_AT_ONCE, OUTPUTS_AT_ONCE = 200, 8

_LOCAL_KEY = "split_part(stream, '/', 1) || '/' || split_part(stream, '/', 2) AS stream"
_TRAVELS = "split_part(stream, '/', 3) = $1 AND split_part(stream, '/', 1) <> ALL ($2)"
_STREAMS = f"""
    SELECT {_LOCAL_KEY}, version, closed, resting FROM streams s WHERE {_TRAVELS} ORDER BY s.stream
"""
_BLOBS = """
    SELECT sha256, (SELECT size FROM blobs b WHERE (b.workspace, b.sha256) = ($1, named.sha256))
    FROM (
        SELECT sha256 FROM blobs WHERE workspace = $1
        INTERSECT SELECT sha256 FROM named_blobs($1, 0, $2)
    ) AS named
"""
_CHUNK = "SELECT data FROM blob_chunks WHERE (workspace, sha256, number) = ($1, $2, $3)"
_OUTPUTS = f"SELECT {_LOCAL_KEY}, start, length(data) AS size, data FROM outputs WHERE {_TRAVELS}"
_EVENTS = f"""
    SELECT {_LOCAL_KEY}, version, type, schema_version, time, command_id, actor, traceparent,
           length(data) AS size, data
    FROM events WHERE {_TRAVELS} ORDER BY position
"""


class Snapshot:
    def __init__(self, connection: Connection, header: Header) -> None:
        self._connection, self.header = connection, header

    async def records(self) -> AsyncIterator[Record]:
        workspace = self.header.workspace
        async for row in self._rows(_STREAMS, workspace, STAYS_BEHIND):
            yield Record(StreamHead(**row))
        async for sha256, size in self._rows(_BLOBS, workspace, self.header.position):
            for number in range(count := max(-(-size // CHUNK_BYTES), 1)):
                piece = await self._connection.fetchval(_CHUNK, workspace, sha256, number) or b""
                head = BlobHead(sha256=sha256, last=number == count - 1, size=len(piece))
                yield Record(head, piece)
        async for row in self._rows(_OUTPUTS, workspace, STAYS_BEHIND, at_once=OUTPUTS_AT_ONCE):
            yield Record(OutputHead(**row), row["data"])
        async for row in self._rows(_EVENTS, workspace, STAYS_BEHIND):
            yield Record(EventHead(**row), row["data"])

    async def _rows(
        self, query: str, *arguments: Any, at_once: int = ROWS_AT_ONCE
    ) -> AsyncIterator[asyncpg.Record]:
        cursor = await self._connection.cursor(query, *arguments)
        while rows := await cursor.fetch(at_once, timeout=SLOW_SECONDS):
            for row in rows:
                yield row


@asynccontextmanager
async def snapshot(database: Database, workspace: str) -> AsyncIterator[Snapshot]:
    """One transaction, which blocks no writer. A reader that stalls for a minute loses it."""
    async with (
        database.acquire() as connection,
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '1min'")
        [(position, now)] = await connection.fetch("SELECT max(position), now() FROM events")
        header = Header(
            format=FORMAT,
            version=FORMAT_VERSION,
            release=__version__,
            workspace=workspace,
            position=position or 0,
            time=now,
        )
        yield Snapshot(connection, header)
