"""Stores what agents print, which spawners write and the gateway reads.

Output is not an event. Only its first and last few MiB are kept, in chunks.
"""

from typing import NamedTuple

from relay_platform.postgres.database import Database
from relay_proto.limits import limits
from relay_proto.runs.values import truncation_marker


class StoredChunk(NamedTuple):
    """A piece of an agent's output, and the offset at which it starts."""

    start: int
    data: bytes

    @property
    def end(self) -> int:
        """The offset after the chunk's last byte."""
        return self.start + len(self.data)


class OutputStore:
    """The `outputs` table, by the key of each agent's stream."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, stream: str, chunk: StoredChunk) -> None:
        """Store a chunk, and delete those that are now in neither the head nor the tail.

        A chunk that is sent again after an outage may have grown. No chunk straddles the end of the
        head.
        """
        await self._database.execute(
            "WITH middle AS (DELETE FROM outputs WHERE stream = $1"
            "                AND start >= $4 AND start + length(data) <= $5 AND start <> $2)"
            " INSERT INTO outputs VALUES ($1, $2, $3)"
            " ON CONFLICT (stream, start) DO UPDATE SET data = $3",
            stream,
            chunk.start,
            chunk.data,
            limits().output_bytes,
            chunk.end - limits().output_bytes,
        )

    async def length(self, stream: str) -> int:
        """Return the offset after the last stored byte."""
        query = "SELECT max(start + length(data)) FROM outputs WHERE stream = $1"
        return await self._database.fetchval(query, stream) or 0

    async def read(self, stream: str) -> bytes:
        """Return all the output that is kept, with a marker where the middle is left out."""
        query = "SELECT start, data FROM outputs WHERE stream = $1 ORDER BY start"
        return _join([StoredChunk(*row) for row in await self._database.fetch(query, stream)])


def _join(chunks: list[StoredChunk]) -> bytes:
    """Join the chunks of the head and the tail, with a marker for each gap between them."""
    if not chunks:
        return b""
    kept_bytes = limits().output_bytes
    tail_start = chunks[-1].end - kept_bytes
    pieces = []
    reached = 0
    for chunk in chunks:
        start = max(chunk.start, reached)
        if chunk.start >= kept_bytes:
            start = max(start, tail_start)
        if start >= chunk.end:
            continue
        if start > reached:
            pieces.append(truncation_marker(start - reached))
        pieces.append(chunk.data[start - chunk.start :])
        reached = chunk.end
    return b"".join(pieces)
