"""An export into an empty workspace: all of it is checked, and then it is stored."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from tempfile import SpooledTemporaryFile
from typing import IO

from relay_gateway.calls import READ_MODELS, Call
from relay_gateway.workspaces.export_validator import ExportValidator
from relay_gateway.workspaces.interrupted_work import InterruptedWork
from relay_platform.log.blobs import CHUNK_BYTES
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres.database import Database
from relay_platform.workspaces.backup import (
    BATCH_ROWS,
    WorkspaceImport,
    open_export,
    refuse_if_importing,
)
from relay_platform.workspaces.prune import EndedStream, Pruner
from relay_proto.agents.values import AGENT, ROSTER
from relay_proto.errors import Lagging
from relay_proto.limits import KIB
from relay_proto.messages.values import DIRECTORY, NOTICES_SUBSCRIBER
from relay_proto.planrelay.values import PLAN, TEMPLATE_STORE
from relay_proto.runs.values import RUN
from relay_proto.streams import Origin, Stream
from relay_proto.subjects import PRUNED, CommitHint
from relay_proto.workspaces.commands import MAX_AGE_SECONDS, PruneRequest
from relay_proto.workspaces.export_format import (
    BlobHead,
    EventHead,
    ExportReader,
    ExportRecord,
    ExportWriter,
    OutputHead,
    StreamHead,
)
from relay_proto.workspaces.views import MAX_REPORTED_RUNS, ImportReport, PruneReport

PIECE_BYTES = 512 * KIB
_ROOM = asyncio.Semaphore(2)
"""Each export holds one of the pool's few connections for as long as its reader takes."""


async def exported(database: Database, workspace: str) -> AsyncGenerator[bytes, None]:
    """An outage ends it with no checksum, by which its reader knows to ask again."""
    with suppress(*OUTAGE_ERRORS):
        async with _ROOM, open_export(database, workspace) as held:
            writer = ExportWriter(held.header)
            async for record in held.records():
                writer.add(record)
                if writer.gathered_bytes >= PIECE_BYTES:
                    yield await asyncio.to_thread(writer.drain)
        yield writer.finish()


RECORDS_A_TURN = 100
"""After these, other requests get the event loop."""
MOST_AHEAD = 3 * BATCH_ROWS
"""Of the read models, which every workspace shares: its lists would lag behind a faster import."""
_NAMED_AFTER_THE_WORKSPACE = (ROSTER, DIRECTORY, PLAN, TEMPLATE_STORE)
_OUTPUT = "INSERT INTO outputs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"


async def import_file(call: Call, file: IO[bytes]) -> ImportReport:
    reader = ExportReader(file)
    inspection, loose_ends = ExportValidator(reader.header), InterruptedWork(reader.header)
    async for record in _taking_turns(reader):
        loose_ends.note(record, inspection.check(record))
    inspection.finish()

    rows = await WorkspaceImport.begin(
        call.platform.database, call.workspace, reader.checksum, call.id
    )
    await _store(call, rows, loose_ends.tied_up(ExportReader(file)))
    await rows.finish()
    await _announce(call)
    return ImportReport(
        workspace=call.workspace,
        events=inspection.events,
        blobs=inspection.blobs,
        runs_under_way=len(loose_ends.under_way),
        run_ids=tuple(
            key.partition("/")[2] for key in sorted(loose_ends.under_way)[:MAX_REPORTED_RUNS]
        ),
        agents_released=loose_ends.live_agents,
        schedules_off=tuple(sorted(loose_ends.schedules.values())),
    )


async def _store(call: Call, rows: WorkspaceImport, records: Iterable[ExportRecord]) -> None:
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


async def _flush(call: Call, rows: WorkspaceImport) -> None:
    head = await rows.flush()
    await _announce(call)
    with suppress(Lagging):
        await call.until_projected(head - MOST_AHEAD)


async def _announce(call: Call) -> None:
    await call.platform.announce(CommitHint(versions={}, resting=[]))


def _key(local_key: str, workspace: str) -> str:
    category, _, id = local_key.partition("/")
    is_renamed = category in _NAMED_AFTER_THE_WORKSPACE
    return Stream(category, workspace if is_renamed else id, workspace).key


async def _taking_turns(records: Iterable[ExportRecord]) -> AsyncIterator[ExportRecord]:
    for number, record in enumerate(records):
        if number % RECORDS_A_TURN == 0 or isinstance(record.head, BlobHead):
            await asyncio.sleep(0)
        yield record


_MUST_HAVE_SEEN = (READ_MODELS, "listeners", NOTICES_SUBSCRIBER, "publisher")
"""Not the tracer or a webhook: someone else's dead server must not keep the disk full."""


async def prune(call: Call, request: PruneRequest) -> PruneReport:
    database, now = call.platform.database, datetime.now(UTC)
    await refuse_if_importing(database, call.workspace)
    as_of = max(min(request.as_of or now, now), now - timedelta(seconds=MAX_AGE_SECONDS))
    pruner = Pruner(database, call.workspace, as_of, timedelta(seconds=request.older_than_seconds))
    after, total = "", Counter[str]()
    while streams := await pruner.ended(after):
        if request.dry_run or await _remove(call, pruner, streams):
            after = streams[-1].stream
            for one in streams:
                total.update({Stream.of(one.stream).category: 1})
                total.update(events=one.version, size=one.size)
    swept = await (pruner.would_sweep() if request.dry_run else pruner.sweep())
    if not request.dry_run:
        await call.platform.bus.publish(PRUNED, CommitHint(versions={}, resting=[]))
        with suppress(Lagging):
            await call.until_projected()
    return PruneReport(
        workspace=call.workspace,
        dry_run=request.dry_run,
        as_of=as_of,
        runs=total[RUN],
        agents=total[AGENT],
        events=total["events"],
        blobs=swept.blobs,
        size=total["size"] + swept.size,
    )


async def _remove(call: Call, pruner: Pruner, streams: list[EndedStream]) -> bool:
    """False if one has been resumed since they were chosen, and they must be chosen again."""
    for subscriber in _MUST_HAVE_SEEN:
        await call.until_projected(max(one.position for one in streams), subscriber)
    origin = Origin(
        id=call.id, workspace=call.workspace, actor=call.actor, traceparent=call.traceparent
    )
    if not await pruner.remove(streams, origin):
        return False
    versions = {one.stream: one.version + 1 for one in streams}
    await call.platform.announce(CommitHint(versions=versions, resting=[]))
    return True
