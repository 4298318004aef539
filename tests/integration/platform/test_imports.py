"""An export beside writers, and an import that is cut off or crossed."""

import pytest

from relay_platform.workspaces.backup import WorkspaceImport, open_export, refuse_if_importing
from relay_proto.content import Content
from relay_proto.errors import ImportUnfinished, NotEmpty, Unavailable
from relay_proto.streams import Stream
from tests.integration.platform.runs import log_run
from tests.integration.platform.toys import WORKSPACE, Noted, appending, column

COPY = "copy"


@pytest.fixture
async def records(platform, database):
    """Two streams, and then their twelve events."""
    await log_run(platform, "a")
    await log_run(platform, "b")
    async with open_export(database, WORKSPACE) as held:
        return [record async for record in held.records()]


async def store(rows, records):
    for head, body in records:
        rows.add(f"{head.stream}/{COPY}", head, body)
    await rows.flush()


async def events_in(database, workspace):
    query = "SELECT (version, type, time, data) FROM events WHERE workspace = $1 ORDER BY position"
    return await column(database, query, workspace)


async def test_an_export_has_nothing_from_after_its_position(platform, database, records):
    await platform.blobs.put(WORKSPACE, [Content.blob_of(b"named by nothing")])
    async with open_export(database, WORKSPACE) as held:
        await log_run(platform, "late")

        assert held.header.position == 12
        assert [record async for record in held.records()] == records


async def test_an_import_that_was_cut_off_is_finished_by_the_same_file_only(
    platform, database, records
):
    await store(await WorkspaceImport.begin(database, COPY, "sum", "first"), records[:5])

    half = Stream("run", "a", COPY)
    assert await platform.log.append(appending(half, Noted(), at=3)) == "conflict"
    with pytest.raises(ImportUnfinished):
        await WorkspaceImport.begin(database, COPY, "another sum", "second")
    with pytest.raises(ImportUnfinished):
        await refuse_if_importing(database, COPY)

    await store(again := await WorkspaceImport.begin(database, COPY, "sum", "third"), records)
    await again.finish()

    assert (await events_in(database, COPY))[:-1] == await events_in(database, WORKSPACE)
    assert await column(database, "SELECT position FROM events WHERE imported") == [*range(13, 26)]
    await refuse_if_importing(database, COPY)


async def test_two_imports_of_one_file_store_no_row_twice(database, records):
    one, two = [await WorkspaceImport.begin(database, COPY, "sum", request) for request in "12"]
    await store(one, records)

    with pytest.raises(Unavailable, match="Another request"):
        await store(two, records)
    assert len(await events_in(database, COPY)) == 12


async def test_an_import_that_finds_a_stream_taken_leaves_nothing(platform, database, records):
    await store(rows := await WorkspaceImport.begin(database, COPY, "sum", "id"), records[:1])
    await platform.log.append(appending(Stream("run", "b", COPY), Noted()))

    with pytest.raises(NotEmpty):
        await store(rows, records[1:])

    left = await column(database, "SELECT stream FROM streams WHERE stream LIKE '%/copy'")
    assert left == ["run/b/copy"]
    await refuse_if_importing(database, COPY)
