"""What agents print. It is no event: only its first and last few MiB are kept, in chunks."""

from collections.abc import Iterable
from typing import NamedTuple

from relay_platform.postgres.database import Database
from relay_proto.limits import limits
from relay_proto.runs.values import truncation_marker


class StoredChunk(NamedTuple):
    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class OutputStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, stream: str, chunk: StoredChunk) -> None:
        """Sent again after an outage, it may have grown. None straddles the head's end."""
        await self._database.execute(
            "WITH middle AS (DELETE FROM outputs WHERE stream = $1"
            "                AND start >= $4 AND start + length(data) <= $5 AND start <> $2)"
            " INSERT INTO outputs VALUES ($1, $2, $3)"
            " ON CONFLICT (stream, start) DO UPDATE SET data = $3",
            *(stream, *chunk, limits().output_bytes, chunk.end - limits().output_bytes),
        )

    async def length(self, stream: str) -> int:
        query = "SELECT max(start + length(data)) FROM outputs WHERE stream = $1"
        return await self._database.fetchval(query, stream) or 0

    async def read(self, stream: str) -> bytes:
        query = "SELECT start, data FROM outputs WHERE stream = $1 ORDER BY start"
        return _joined([StoredChunk(*row) for row in await self._database.fetch(query, stream)])


def _joined(chunks: list[StoredChunk]) -> bytes:
    def pieces(keep: int, tail_start: int) -> Iterable[bytes]:
        reached = 0
        for chunk in chunks:
            start = max(chunk.start, reached, tail_start if chunk.start >= keep else 0)
            if start < chunk.end:
                yield truncation_marker(start - reached) if start > reached else b""
                yield chunk.data[start - chunk.start :]
                reached = chunk.end

    keep = limits().output_bytes
    return b"".join(pieces(keep, chunks[-1].end - keep)) if chunks else b""
