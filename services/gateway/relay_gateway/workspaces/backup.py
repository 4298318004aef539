"""An export into an empty workspace: all of it is checked, and then it is stored."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO

from relay_gateway.calls import Call
from relay_gateway.workspaces.export_validator import Inspection
from relay_gateway.workspaces.interrupted_work import LooseEnds
from relay_platform.log.blobs import CHUNK_BYTES
from relay_platform.workspaces.imports import BATCH_ROWS, Import
from relay_proto.agents.values import ROSTER
from relay_proto.errors import Lagging
from relay_proto.messages.values import DIRECTORY
from relay_proto.planrelay.plans import PLAN, SHELF
from relay_proto.streams import Stream
from relay_proto.subjects import Committed
from relay_proto.workspaces.export_format import Reader
from relay_proto.workspaces.records import BlobHead, EventHead, OutputHead, Record, StreamHead
from relay_proto.workspaces.views import NAMED_RUNS, ImportReport

RECORDS_A_TURN = 100
"""After these, other requests get the event loop."""
MOST_AHEAD = 3 * BATCH_ROWS
"""Of the read models, which every workspace shares: its lists would lag behind a faster import."""
_NAMED_AFTER_THE_WORKSPACE = (ROSTER, DIRECTORY, PLAN, SHELF)
_OUTPUT = "INSERT INTO outputs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"


async def import_file(call: Call, file: IO[bytes]) -> ImportReport:
    reader = Reader(file)
    inspection, loose_ends = Inspection(reader.header), LooseEnds(reader.header)
    async for record in _taking_turns(reader):
        loose_ends.note(record, inspection.check(record))
    inspection.finish()

    rows = await Import.begin(call.platform.database, call.workspace, reader.checksum, call.id)
    await _store(call, rows, loose_ends.tied_up(Reader(file)))
    await rows.finish()
    await _announce(call)
    return ImportReport(
        workspace=call.workspace,
        events=inspection.events,
        blobs=inspection.blobs,
        runs_under_way=len(loose_ends.under_way),
        run_ids=tuple(key.partition("/")[2] for key in sorted(loose_ends.under_way)[:NAMED_RUNS]),
        agents_released=loose_ends.live_agents,
        schedules_off=tuple(sorted(loose_ends.schedules.values())),
    )


async def _store(call: Call, rows: Import, records: Iterable[Record]) -> None:
    platform, workspace = call.platform, call.workspace
    with SpooledTemporaryFile(CHUNK_BYTES) as blob:
        async for head, body in _taking_turns(records):
            match head:
                case StreamHead() | EventHead():
                    rows.add(_key(head.stream, workspace), head, body)
                    if rows.is_full:
                        await _flush(call, rows)
                case OutputHead():
                    key = _key(head.stream, workspace)
                    await platform.database.execute(_OUTPUT, key, head.start, body)
                case BlobHead():
                    blob.write(body)
                    if head.last:
                        blob.seek(0)
                        await platform.blobs.put_file(workspace, head.sha256, blob)
                        blob.truncate(blob.seek(0))
    await _flush(call, rows)


async def _flush(call: Call, rows: Import) -> None:
    head = await rows.flush()
    await _announce(call)
    with suppress(Lagging):
        await call.until_projected(head - MOST_AHEAD)


async def _announce(call: Call) -> None:
    await call.platform.announce(Committed(versions={}, resting=[]))


def _key(local_key: str, workspace: str) -> str:
    category, _, id = local_key.partition("/")
    is_renamed = category in _NAMED_AFTER_THE_WORKSPACE
    return Stream(category, workspace if is_renamed else id, workspace).key


async def _taking_turns(records: Iterable[Record]) -> AsyncIterator[Record]:
    for number, record in enumerate(records):
        if number % RECORDS_A_TURN == 0 or isinstance(record.head, BlobHead):
            await asyncio.sleep(0)
        yield record
