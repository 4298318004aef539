"""Big things, beside the log."""

import asyncio
import random

import pytest

from relay_platform.log.blobs import CHUNK_BYTES
from relay_proto.content import Content
from relay_proto.errors import BlobMissing
from tests.integration.platform.toys import WORKSPACE, A, Noted, column, record


async def test_a_blob_of_any_size_comes_back_whole(platform, other):
    for size in (0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1):
        content = Content.blob_of(random.randbytes(size))
        await platform.blobs.put(WORKSPACE, [content])

        assert await other.blobs.size(WORKSPACE, content.blob) == size
        assert await other.blobs.read(WORKSPACE, Content(blob=content.blob)) == content.data


async def test_a_blob_put_twice_at_once_is_stored_once_in_chunks(platform, other, database):
    content = Content.blob_of(bytes(CHUNK_BYTES + 5))
    await asyncio.gather(*(p.blobs.put(WORKSPACE, [content]) for p in (platform, other)))

    sizes = await column(database, "SELECT length(data) FROM blob_chunks ORDER BY number")
    assert sizes == [CHUNK_BYTES, 5]


async def test_putting_a_blob_again_makes_it_young(platform, database):
    content = Content.blob_of(b"old")
    await platform.blobs.put(WORKSPACE, [content])
    await database.execute("UPDATE blobs SET put_at = now() - interval '2 days'")

    await platform.blobs.put(WORKSPACE, [content])

    assert await database.fetchval("SELECT put_at > now() - interval '1 hour' FROM blobs")


async def test_another_workspace_cannot_read_a_blob(platform):
    content = Content.blob_of(b"private")
    await platform.blobs.put(WORKSPACE, [content])
    assert await platform.blobs.read(WORKSPACE, Content(blob=content.blob)) == b"private"

    with pytest.raises(BlobMissing):
        await platform.blobs.read("lab", Content(blob=content.blob))


async def test_an_append_that_names_a_missing_blob_works_once_it_is_put(runtime, platform):
    content = Content.blob_of(b"late")
    await platform.blobs.put("lab", [content])
    noted = Noted(content=Content(blob=content.blob))
    with pytest.raises(BlobMissing):
        await record(runtime, A, noted, id="same")

    await platform.blobs.put(WORKSPACE, [content])

    assert (await record(runtime, A, noted, id="same")).position == 1
