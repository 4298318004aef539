"""The gateway's routes that export, import and prune a workspace, as methods."""

import asyncio
import logging
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote

from relay.connection import Connection, connect
from relay.home import Home
from relay.stack import TargetStack
from relay.workspaces.selection import choose_workspace
from relay_host.files import sync_file, sync_path
from relay_proto import http
from relay_proto.errors import (
    CHECK_THE_STACK,
    AmbiguousId,
    InvalidArchive,
    InvalidRequest,
    LimitExceeded,
    NotFound,
    Pruned,
    Unavailable,
)
from relay_proto.limits import MIB, limits
from relay_proto.model import Model
from relay_proto.streams import new_id
from relay_proto.workspaces.commands import PruneRequest
from relay_proto.workspaces.export_format import (
    EXPORT_MEDIA_TYPE,
    EXPORT_PATH,
    IMPORT_PATH,
    BlobHead,
    EventHead,
    ExportHeader,
    ExportReader,
)
from relay_proto.workspaces.views import ImportReport, PruneReport

SILENT_SECONDS = 6 * 3600
"""The gateway says nothing while it works, and a large workspace takes long."""


class Exported(Model):
    workspace: str
    position: int
    events: int
    blobs: int
    size: int
    """Of the file, in bytes."""


class BackupClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def export_to(self, path: Path) -> Exported:
        """The file gets its name once it is checked and on disk, so it is whole or not there."""
        with (
            _file_errors("write", path),
            tempfile.TemporaryDirectory(dir=path.parent, prefix=".relay-export-") as scratch,
            open(draft := Path(scratch, "draft"), "w+b", opener=_privately) as file,
        ):
            exported = await self._connection.persist(lambda: self._download(file), following=False)
            file.flush()
            sync_file(file.fileno())
            draft.replace(path)
            sync_path(path.parent)
        return exported

    async def import_from(self, path: Path) -> ImportReport:
        with _file_errors("read", path), path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > limits().import_bytes:
                raise LimitExceeded(f"{path} is over {limits().describe('import_bytes')}.")
            headers = {
                http.IDEMPOTENCY_KEY: new_id(),
                "Content-Type": EXPORT_MEDIA_TYPE,
                "Content-Length": str(size),
            }

            async def upload() -> ImportReport:
                async with self._connection.stream(
                    "POST", IMPORT_PATH, None, _pieces(file), headers, SILENT_SECONDS
                ) as response:
                    return ImportReport.model_validate_json(await response.aread())

            # A wrong address or token shows before the upload, and a later silence is an outage.
            await self._connection.request("GET", "/v1/flows")
            return await self._connection.persist(upload, following=False)

    async def prune(self, request: PruneRequest) -> PruneReport:
        got = await self._connection.request(
            "POST", "/v1/prune", content=request.encode(), held=SILENT_SECONDS
        )
        return PruneReport.model_validate_json(got.content)

    async def delete_pruned_artifacts(self, workspace: str) -> None:
        """Delete this machine's copies of the artifacts of each run that the stack has pruned."""
        for run_id, folder in Home.current().run_folders(workspace):
            try:
                await self._connection.request("GET", f"/v1/runs/{quote(run_id)}", params={"at": 1})
            except Pruned:
                with _file_errors("delete", folder):
                    await asyncio.to_thread(shutil.rmtree, folder)
            except (NotFound, AmbiguousId):
                continue  # It is a run of another stack.

    async def _download(self, file: IO[bytes]) -> Exported:
        file.truncate(file.seek(0))
        async with self._connection.stream("GET", EXPORT_PATH, held=SILENT_SECONDS) as response:
            async for piece in response.aiter_bytes():
                file.write(piece)
        file.flush()
        try:
            return await asyncio.to_thread(_checked, file)
        except InvalidArchive:
            raise Unavailable(f"The export did not arrive whole. {CHECK_THE_STACK}") from None


@asynccontextmanager
async def open_backup_client(
    workspace: str | None, logger: logging.Logger
) -> AsyncIterator[BackupClient]:
    async with connect(TargetStack.of(), choose_workspace(workspace).name, logger) as connection:
        yield BackupClient(connection)


def read_export_header(path: Path) -> ExportHeader:
    with _file_errors("read", path), path.open("rb") as file:
        return ExportReader(file).header


def _checked(file: IO[bytes]) -> Exported:
    size, reader, events, blobs = file.tell(), ExportReader(file), 0, 0
    for head, _ in reader:
        events += isinstance(head, EventHead)
        blobs += isinstance(head, BlobHead) and head.last
    return Exported(**dict(reader.header), events=events, blobs=blobs, size=size)


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while piece := file.read(MIB):
        yield piece


def _privately(path: str, flags: int) -> int:
    """It holds prompts, replies and code."""
    return os.open(path, flags, 0o600)


@contextmanager
def _file_errors(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InvalidRequest(f"Cannot {verb} {path}: {cause}. Give another file.") from None
