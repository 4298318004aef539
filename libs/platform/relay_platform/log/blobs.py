"""Blobs in Postgres: bytes that are too big for an event, addressed by SHA-256 in a workspace.

Content over 8 KiB becomes a blob, so that an event stays under 256 KiB even when JSON spells each
byte in six.
"""

from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Set
from io import BytesIO
from itertools import count
from typing import IO

from relay_platform.postgres.database import Database
from relay_proto.caches import SizedCache
from relay_proto.content import Content
from relay_proto.errors import BlobMissing
from relay_proto.limits import MIB

CHUNK_BYTES = MIB
CACHE_BYTES = 16 * MIB
CACHED_SIZES = 1000


class PostgresBlobs:
    """The Postgres implementation of `BlobStore`. It stores blobs in chunks, and caches reads."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache = SizedCache[tuple[str, str], bytes](CACHE_BYTES, min_entries=0)
        self._sizes: OrderedDict[tuple[str, str], int] = OrderedDict()

    async def put(self, workspace: str, contents: Iterable[Content]) -> None:
        """Store those of `contents` that are blobs."""
        for content in contents:
            if content.blob:
                await self.put_file(workspace, content.blob, BytesIO(content.data))

    async def put_file(self, workspace: str, sha256: str, file: IO[bytes]) -> None:
        """Store a file under a hash that the caller has checked.

        A blob exists once its row in `blobs` does, so that row is written after the chunks.
        """
        touch = "UPDATE blobs SET put_at = now() WHERE (workspace, sha256) = ($1, $2) RETURNING 1"
        if await self._database.fetchval(touch, workspace, sha256):
            return
        chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
        for number, chunk in enumerate(chunks):
            await self._database.execute(
                "INSERT INTO blob_chunks VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
                workspace,
                sha256,
                number,
                chunk,
            )
        await self._database.execute(
            "INSERT INTO blobs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            workspace,
            sha256,
            file.tell(),
        )

    async def touch(self, workspace: str, hashes: Set[str]) -> None:
        """Keep blobs from being pruned for the next day, since an event is about to name them."""
        query = "UPDATE blobs SET put_at = now() WHERE workspace = $1 AND sha256 = ANY($2)"
        rows = await self._database.fetch(f"{query} RETURNING sha256", workspace, hashes)
        if missing := hashes - {sha256 for (sha256,) in rows}:
            raise BlobMissing(f"The blob {min(missing)} has just been pruned.")

    async def size(self, workspace: str, sha256: str) -> int:
        """Return a blob's size, which may be cached, and so does not prove that it still exists."""
        return self._sizes.get((workspace, sha256)) or await self.stored_size(workspace, sha256)

    async def stored_size(self, workspace: str, sha256: str) -> int:
        """Ask Postgres for a blob's size. Raise `BlobMissing` if it is not stored."""
        query = "SELECT size FROM blobs WHERE (workspace, sha256) = ($1, $2)"
        size: int | None = await self._database.fetchval(query, workspace, sha256)
        if size is None:
            raise BlobMissing(f"The blob {sha256} is not stored. PUT /v1/blobs/{sha256} first.")
        self._sizes[workspace, sha256] = size
        if len(self._sizes) > CACHED_SIZES:
            self._sizes.popitem(last=False)
        return size

    async def chunks(self, workspace: str, sha256: str) -> AsyncIterator[bytes]:
        """Yield a blob's bytes piece by piece, so that a download needs little memory."""
        query = "SELECT data FROM blob_chunks WHERE (workspace, sha256, number) = ($1, $2, $3)"
        for number in count():
            chunk = await self._database.fetchval(query, workspace, sha256, number) or b""
            yield chunk
            if len(chunk) < CHUNK_BYTES:
                return

    async def read(self, workspace: str, content: Content) -> bytes:
        """Return the content's bytes. Raise `BlobMissing` if its blob is not stored."""
        if content.blob is None or content.loaded:
            return content.data
        key = (workspace, content.blob)
        if (data := self._cache.get(key)) is None:
            await self.stored_size(*key)
            data = b"".join([chunk async for chunk in self.chunks(*key)])
            if len(data) <= CACHE_BYTES // 2:
                self._cache.put(key, data, len(data))
        return data
