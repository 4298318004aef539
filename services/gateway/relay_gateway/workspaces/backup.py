"""Actions that export a workspace to a file, import such a file, and prune what ended long ago.

Import and prune are the only places where the gateway writes to other services' streams.
"""

import asyncio
import errno
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import IO

from starlette.requests import ClientDisconnect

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
from relay_proto.errors import InvalidArchive, Lagging, LimitExceeded
from relay_proto.limits import KIB, limits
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

EXPORT_PIECE_BYTES = 512 * KIB
_EXPORT_SLOTS = asyncio.Semaphore(2)
"""Each export holds one of the pool's few connections for as long as its reader takes."""

RECORDS_PER_YIELD = 100
"""After this many records, an import lets other requests have the event loop."""
MAX_IMPORT_LEAD = 3 * BATCH_ROWS
"""How far an import may get ahead of the read models. All workspaces share those, so a faster
import would make everyone's lists lag."""
_CATEGORIES_NAMED_BY_WORKSPACE = (ROSTER, DIRECTORY, PLAN, TEMPLATE_STORE)
_INSERT_OUTPUT = "INSERT INTO outputs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"

_SUBSCRIBERS_BEFORE_PRUNE = (READ_MODELS, "listeners", NOTICES_SUBSCRIBER, "publisher")
"""These must have seen an event before it is pruned. The tracer and webhooks are left out, because
someone else's dead server must not keep the disk full."""


async def export_workspace(database: Database, workspace: str) -> AsyncGenerator[bytes, None]:
    """Yield the workspace's export in pieces.

    An outage ends the export with no checksum, by which its reader knows to ask again.
    """
    with suppress(*OUTAGE_ERRORS):
        async with _EXPORT_SLOTS, open_export(database, workspace) as contents:
            writer = ExportWriter(contents.header)
            async for record in contents.records():
                writer.add(record)
                if writer.gathered_bytes >= EXPORT_PIECE_BYTES:
                    yield await asyncio.to_thread(writer.drain)
        yield writer.finish()


async def import_workspace(call: Call) -> ImportReport:
    """Import the export in the request's body into an empty workspace.

    The file is read twice: all of it is checked before any of it is stored.
    """
    with TemporaryFile() as file:
        await _save_body(call, file)
        reader = ExportReader(file)
        validator = ExportValidator(reader.header)
        interrupted = InterruptedWork(reader.header)
        async for record in _cooperatively(reader):
            event = validator.check(record)
            interrupted.note(record, event)
        validator.finish()

        database = call.platform.database
        importer = await WorkspaceImport.begin(database, call.workspace, reader.checksum, call.id)
        await _store_records(call, importer, interrupted.rewrite(ExportReader(file)))
    await importer.finish()
    await _announce_import(call)
    named_runs = sorted(interrupted.running_runs)[:MAX_REPORTED_RUNS]
    return ImportReport(
        workspace=call.workspace,
        events=validator.event_count,
        blobs=validator.blob_count,
        runs_under_way=len(interrupted.running_runs),
        run_ids=tuple(key.partition("/")[2] for key in named_runs),
        agents_released=interrupted.live_agent_count,
        schedules_off=tuple(sorted(interrupted.schedules.values())),
    )


async def prune_workspace(call: Call, request: PruneRequest) -> PruneReport:
    """Remove ended streams a few at a time, and then unused blobs. A dry run only counts them."""
    database = call.platform.database
    now = datetime.now(UTC)
    await refuse_if_importing(database, call.workspace)
    earliest = now - timedelta(seconds=MAX_AGE_SECONDS)
    as_of = max(min(request.as_of or now, now), earliest)
    pruner = Pruner(database, call.workspace, as_of, timedelta(seconds=request.older_than_seconds))
    streams_by_category = Counter[str]()
    event_count = 0
    event_bytes = 0
    after = ""
    while streams := await pruner.ended(after):
        if not request.dry_run and not await _remove_streams(call, pruner, streams):
            continue
        after = streams[-1].stream
        for ended in streams:
            streams_by_category[Stream.of(ended.stream).category] += 1
            event_count += ended.version
            event_bytes += ended.size
    if request.dry_run:
        swept = await pruner.would_sweep()
    else:
        swept = await pruner.sweep()
        await call.platform.bus.publish(PRUNED, CommitHint(versions={}, resting=[]))
        with suppress(Lagging):
            await call.wait_until_projected()
    return PruneReport(
        workspace=call.workspace,
        dry_run=request.dry_run,
        as_of=as_of,
        runs=streams_by_category[RUN],
        agents=streams_by_category[AGENT],
        events=event_count,
        blobs=swept.blobs,
        size=event_bytes + swept.size,
    )


async def _save_body(call: Call, file: IO[bytes]) -> None:
    try:
        async for piece in call.http_request.stream():
            if file.tell() + len(piece) > limits().import_bytes:
                raise LimitExceeded(f"The export is over {limits().describe('import_bytes')}.")
            file.write(piece)
        file.flush()
    except ClientDisconnect:
        raise InvalidArchive("The export is cut off. Send it again.") from None
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise LimitExceeded(
            "The gateway has no room for the export. Give it a larger TMPDIR."
        ) from None


async def _store_records(
    call: Call, importer: WorkspaceImport, records: Iterable[ExportRecord]
) -> None:
    workspace = call.workspace
    with SpooledTemporaryFile(CHUNK_BYTES) as blob:
        async for head, body in _cooperatively(records):
            match head:
                case StreamHead() | EventHead():
                    importer.add(_stream_key(head.stream, workspace), head, body)
                    if importer.is_full:
                        await _flush(call, importer)
                case OutputHead():
                    key = _stream_key(head.stream, workspace)
                    await call.platform.database.execute(_INSERT_OUTPUT, key, head.start, body)
                case BlobHead():
                    blob.write(body)
                    if head.last:
                        blob.seek(0)
                        await call.platform.blobs.put_file(workspace, head.sha256, blob)
                        blob.seek(0)
                        blob.truncate(0)
    await _flush(call, importer)


async def _flush(call: Call, importer: WorkspaceImport) -> None:
    position = await importer.flush()
    await _announce_import(call)
    with suppress(Lagging):
        await call.wait_until_projected(position - MAX_IMPORT_LEAD)


async def _announce_import(call: Call) -> None:
    """Wake the log's subscribers, with a hint that names no stream."""
    await call.platform.announce(CommitHint(versions={}, resting=[]))


def _stream_key(exported_key: str, workspace: str) -> str:
    """Turn a key of the export, which is `<category>/<id>`, into a key in the new workspace."""
    category, _, id = exported_key.partition("/")
    if category in _CATEGORIES_NAMED_BY_WORKSPACE:
        id = workspace
    return Stream(category, id, workspace).key


async def _cooperatively(records: Iterable[ExportRecord]) -> AsyncIterator[ExportRecord]:
    """Yield the records, and now and then let other requests have the event loop."""
    for number, record in enumerate(records):
        if number % RECORDS_PER_YIELD == 0 or isinstance(record.head, BlobHead):
            await asyncio.sleep(0)
        yield record


async def _remove_streams(call: Call, pruner: Pruner, streams: list[EndedStream]) -> bool:
    """Remove the streams. Return False if one was resumed meanwhile: choose them again."""
    last_position = max(ended.position for ended in streams)
    for subscriber in _SUBSCRIBERS_BEFORE_PRUNE:
        await call.wait_until_projected(last_position, subscriber)
    origin = Origin(
        id=call.id, workspace=call.workspace, actor=call.actor, traceparent=call.traceparent
    )
    if not await pruner.remove(streams, origin):
        return False
    tombstone_versions = {ended.stream: ended.version + 1 for ended in streams}
    await call.platform.announce(CommitHint(versions=tombstone_versions, resting=[]))
    return True
