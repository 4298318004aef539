"""Blobs: bytes in Postgres, addressed by their SHA-256 within a workspace."""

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
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache = SizedCache[tuple[str, str], bytes](CACHE_BYTES, min_entries=0)
        self._sizes: OrderedDict[tuple[str, str], int] = OrderedDict()

    async def put(self, workspace: str, contents: Iterable[Content]) -> None:
        for content in contents:
            if content.blob:
                await self.put_file(workspace, content.blob, BytesIO(content.data))

    async def put_file(self, workspace: str, sha256: str, file: IO[bytes]) -> None:
        """The caller has checked the hash. A blob exists once its row does, which comes last."""
        touch = "UPDATE blobs SET put_at = now() WHERE (workspace, sha256) = ($1, $2) RETURNING 1"
        if await self._database.fetchval(touch, workspace, sha256):
            return
        for number, chunk in enumerate(iter(lambda: file.read(CHUNK_BYTES), b"")):
            await self._database.execute(
                "INSERT INTO blob_chunks VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
                *(workspace, sha256, number, chunk),
            )
        await self._database.execute(
            "INSERT INTO blobs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            *(workspace, sha256, file.tell()),
        )

    async def touch(self, workspace: str, hashes: Set[str]) -> None:
        """Keep blobs from the next day's sweeps, for something that is about to name them."""
        query = "UPDATE blobs SET put_at = now() WHERE workspace = $1 AND sha256 = ANY($2)"
        rows = await self._database.fetch(f"{query} RETURNING sha256", workspace, hashes)
        if missing := hashes - {sha256 for (sha256,) in rows}:
            raise BlobMissing(f"The blob {min(missing)} has just been pruned.")

    async def size(self, workspace: str, sha256: str) -> int:
        """It never changes, so it is remembered. That does not prove the blob still there."""
        return self._sizes.get((workspace, sha256)) or await self.stored_size(workspace, sha256)

    async def stored_size(self, workspace: str, sha256: str) -> int:
        query = "SELECT size FROM blobs WHERE (workspace, sha256) = ($1, $2)"
        size: int | None = await self._database.fetchval(query, workspace, sha256)
        if size is None:
            raise BlobMissing(f"The blob {sha256} is not stored. PUT /v1/blobs/{sha256} first.")
        self._sizes[workspace, sha256] = size
        if len(self._sizes) > CACHED_SIZES:
            self._sizes.popitem(last=False)
        return size

    async def chunks(self, workspace: str, sha256: str) -> AsyncIterator[bytes]:
        query = "SELECT data FROM blob_chunks WHERE (workspace, sha256, number) = ($1, $2, $3)"
        for number in count():
            chunk = await self._database.fetchval(query, workspace, sha256, number) or b""
            yield chunk
            if len(chunk) < CHUNK_BYTES:
                return

    async def read(self, workspace: str, content: Content) -> bytes:
        if content.blob is None or content.loaded:
            return content.data
        key = (workspace, content.blob)
        if (data := self._cache.get(key)) is None:
            await self.stored_size(*key)
            data = b"".join([chunk async for chunk in self.chunks(*key)])
            if len(data) <= CACHE_BYTES // 2:
                self._cache.put(key, data, len(data))
        return data
