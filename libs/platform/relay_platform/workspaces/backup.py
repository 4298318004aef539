"""Reads a workspace out of Postgres for an export, and stores an export's rows for an import.

An export has all that the workspace held at one position of the log. The file's format is in
`relay_proto.workspaces.export_format`.

An import stores the streams first, at their last versions. So an append to a stream conflicts until
all of its events are there. No imported stream has a wake-up or a lease, so nothing moves by
itself.
"""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from relay_platform.log.blobs import CHUNK_BYTES
from relay_platform.postgres.database import SLOW_QUERY_SECONDS, Connection, Database, as_columns
from relay_proto import __version__
from relay_proto.errors import ImportUnfinished, NotEmpty, Unavailable
from relay_proto.events.values import HOOK, WEBHOOK
from relay_proto.limits import MIB
from relay_proto.traces import traceparent_or_new
from relay_proto.workspaces.events import TOKEN
from relay_proto.workspaces.export_format import (
    FORMAT,
    FORMAT_VERSION,
    BlobHead,
    EventHead,
    ExportHeader,
    ExportRecord,
    OutputHead,
    StreamHead,
)

UNEXPORTED_CATEGORIES = (HOOK, WEBHOOK, TOKEN, "workspace")
"""The categories that hold one stack's credentials, or its machine's folders."""
ROWS_AT_ONCE = 200
OUTPUTS_AT_ONCE = 8
BATCH_ROWS = 1000
BATCH_BYTES = 2 * MIB
"""These limit an import's batch, which holds the log's lock for tens of milliseconds."""

_LOCAL_KEY = "split_part(stream, '/', 1) || '/' || split_part(stream, '/', 2) AS stream"
_IS_EXPORTED = "split_part(stream, '/', 3) = $1 AND split_part(stream, '/', 1) <> ALL ($2)"
_STREAMS = f"""
    SELECT {_LOCAL_KEY}, version, closed, resting FROM streams s
    WHERE {_IS_EXPORTED} ORDER BY s.stream
"""
_BLOBS = """
    SELECT sha256, (SELECT size FROM blobs b WHERE (b.workspace, b.sha256) = ($1, named.sha256))
    FROM (
        SELECT sha256 FROM blobs WHERE workspace = $1
        INTERSECT SELECT sha256 FROM named_blobs($1, 0, $2)
    ) AS named
"""
_CHUNK = "SELECT data FROM blob_chunks WHERE (workspace, sha256, number) = ($1, $2, $3)"
_OUTPUTS = (
    f"SELECT {_LOCAL_KEY}, start, length(data) AS size, data FROM outputs WHERE {_IS_EXPORTED}"
)
_EVENTS = f"""
    SELECT {_LOCAL_KEY}, version, type, schema_version, time, command_id, actor, traceparent,
           length(data) AS size, data
    FROM events WHERE {_IS_EXPORTED} ORDER BY position
"""


class WorkspaceExport:
    """A consistent view of one workspace. `open_export` makes one."""

    def __init__(self, connection: Connection, header: ExportHeader) -> None:
        self._connection = connection
        self.header = header

    async def records(self) -> AsyncIterator[ExportRecord]:
        """Yield the streams, the blobs, the agents' output and the events, in that order."""
        workspace = self.header.workspace
        async for row in self._rows(_STREAMS, workspace, UNEXPORTED_CATEGORIES):
            yield ExportRecord(StreamHead(**row))
        async for sha256, size in self._rows(_BLOBS, workspace, self.header.position):
            count = max(math.ceil(size / CHUNK_BYTES), 1)
            for number in range(count):
                piece = await self._connection.fetchval(_CHUNK, workspace, sha256, number) or b""
                head = BlobHead(sha256=sha256, last=number == count - 1, size=len(piece))
                yield ExportRecord(head, piece)
        async for row in self._rows(
            _OUTPUTS, workspace, UNEXPORTED_CATEGORIES, at_once=OUTPUTS_AT_ONCE
        ):
            yield ExportRecord(OutputHead(**row), row["data"])
        async for row in self._rows(_EVENTS, workspace, UNEXPORTED_CATEGORIES):
            yield ExportRecord(EventHead(**row), row["data"])

    async def _rows(
        self, query: str, *arguments: Any, at_once: int = ROWS_AT_ONCE
    ) -> AsyncIterator[asyncpg.Record]:
        cursor = await self._connection.cursor(query, *arguments)
        while rows := await cursor.fetch(at_once, timeout=SLOW_QUERY_SECONDS):
            for row in rows:
                yield row


@asynccontextmanager
async def open_export(database: Database, workspace: str) -> AsyncIterator[WorkspaceExport]:
    """Open a workspace for export, in one transaction that blocks no writer.

    A reader that stalls for a minute loses the transaction.
    """
    async with (
        database.acquire() as connection,
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '1min'")
        [(position, now)] = await connection.fetch("SELECT max(position), now() FROM events")
        header = ExportHeader(
            format=FORMAT,
            version=FORMAT_VERSION,
            release=__version__,
            workspace=workspace,
            position=position or 0,
            time=now,
        )
        yield WorkspaceExport(connection, header)


BEING_IMPORTED = "SELECT workspace FROM imports WHERE NOT finished"
"""A subquery for the workspaces whose import has not finished."""

_IMPORT_ROWS = f"SELECT import_rows({', '.join(f'${n}' for n in range(1, 16))})"
_BEGIN_IMPORT = """
    INSERT INTO imports SELECT $1, $2, $3 WHERE NOT EXISTS (
        SELECT FROM streams
        WHERE split_part(stream, '/', 3) = $1 AND split_part(stream, '/', 1) <> ALL ($4)
    )
    ON CONFLICT (workspace) DO UPDATE SET checksum = $2, request = $3, stored = 0, finished = false
    WHERE imports.finished
"""
_ABANDON_IMPORT = """
    WITH unclaimed AS (
        DELETE FROM streams s WHERE split_part(stream, '/', 3) = $1
        AND NOT EXISTS (SELECT FROM events e WHERE e.stream = s.stream)
    )
    DELETE FROM imports WHERE workspace = $1
"""


class WorkspaceImport:
    """Stores an export's streams and events in short batches, each with the count stored so far.

    Given the same rows again after a crash, it skips those that are stored.
    """

    def __init__(self, database: Database, workspace: str, request: str, stored: int) -> None:
        self._database = database
        self._workspace = workspace
        self._request = request
        self._stored = self._rows_to_skip = stored
        self._streams: list[tuple[Any, ...]] = []
        self._events: list[tuple[Any, ...]] = []
        self._bytes = 0

    @staticmethod
    async def begin(
        database: Database, workspace: str, checksum: str, request: str
    ) -> "WorkspaceImport":
        """Begin an import into an empty workspace, or go on with one that was cut off.

        Once an import has finished, only a repeat of its request is let through.
        """
        await database.execute(
            _BEGIN_IMPORT,
            workspace,
            checksum,
            request,
            UNEXPORTED_CATEGORIES,
            timeout=SLOW_QUERY_SECONDS,
        )
        row = await database.fetchrow("SELECT * FROM imports WHERE workspace = $1", workspace)
        if not row or (row["finished"] and row["request"] != request):
            raise _not_empty(workspace)
        if row["checksum"] != checksum:
            raise _not_empty(workspace) if row["finished"] else _unfinished(workspace)
        return WorkspaceImport(database, workspace, request, row["stored"])

    @property
    def is_full(self) -> bool:
        """Whether the batch should be flushed."""
        return len(self._streams) + len(self._events) >= BATCH_ROWS or self._bytes >= BATCH_BYTES

    def add(self, key: str, head: StreamHead | EventHead, data: bytes) -> None:
        """Add a stream or an event to the batch, under its stream's key in this workspace."""
        if self._rows_to_skip:
            self._rows_to_skip -= 1
        elif isinstance(head, StreamHead):
            self._streams.append((key, head.version, head.closed, head.resting))
        else:
            event = (key, head.version, head.type, head.schema_version, head.time)
            self._events.append((*event, head.command_id, head.actor, head.traceparent, data))
            self._bytes += len(data)

    async def flush(self) -> int:
        """Store the batch, and return the head of the log."""
        columns = [*as_columns(self._streams, 4), *as_columns(self._events, 9)]
        try:
            head: int | None = await self._database.fetchval(
                _IMPORT_ROWS, self._workspace, self._stored, *columns
            )
        except asyncpg.UniqueViolationError:  # Someone has started one of its streams meanwhile.
            await self._database.execute(
                _ABANDON_IMPORT, self._workspace, timeout=SLOW_QUERY_SECONDS
            )
            raise _not_empty(self._workspace) from None
        if head is None:
            raise Unavailable("Another request is importing this file. Try again.")
        self._stored += len(self._streams) + len(self._events)
        self._streams = []
        self._events = []
        self._bytes = 0
        return head

    async def finish(self) -> None:
        """Mark the import as finished, which opens the workspace for use."""
        await self._database.execute(
            "SELECT finish_import($1, $2, $3)", self._workspace, self._request, traceparent_or_new()
        )


async def refuse_if_importing(database: Database, workspace: str) -> None:
    """Raise `ImportUnfinished` if an import into the workspace has not finished."""
    if await database.fetchval("SELECT NOT finished FROM imports WHERE workspace = $1", workspace):
        raise _unfinished(workspace)


class ImportCheck:
    """Does `refuse_if_importing` for every request. Checks that overlap share one query."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._query: asyncio.Future[list[asyncpg.Record]] | None = None

    async def require_whole(self, workspace: str) -> None:
        """Refuse a workspace that is partly imported, since a part would pass for the whole."""
        if not self._query or self._query.done():
            self._query = asyncio.ensure_future(self._database.fetch(BEING_IMPORTED))
        if any(name == workspace for (name,) in await asyncio.shield(self._query)):
            await refuse_if_importing(self._database, workspace)  # It may have just finished.


def _not_empty(workspace: str) -> NotEmpty:
    return NotEmpty(
        f"The workspace {workspace!r} is not empty. Import into another, with --workspace."
    )


def _unfinished(workspace: str) -> ImportUnfinished:
    return ImportUnfinished(
        f"An import into {workspace!r} has not finished. If it was cut off, run it again, "
        "with the same file."
    )
