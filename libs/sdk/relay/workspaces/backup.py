"""The client for the gateway's routes that export, import and prune a workspace.

`relay export`, `relay import` and `relay prune` use it.
"""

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
"""How long to wait for an answer. The gateway is silent while it works on a large workspace."""


class ExportReport(Model):
    """What an export file holds."""

    workspace: str
    position: int
    events: int
    blobs: int
    size: int
    """The size of the file, in bytes."""


class BackupClient:
    """Exports, imports and prunes the workspace of a connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def export_to(self, path: Path) -> ExportReport:
        """Export the workspace to a file.

        The file gets its name only once it is checked and on disk, so it is whole or absent.
        """
        with (
            _file_errors("write", path),
            tempfile.TemporaryDirectory(dir=path.parent, prefix=".relay-export-") as scratch,
            open(Path(scratch, "draft"), "w+b", opener=_open_private) as file,
        ):
            report = await self._connection.retry_on_outage(
                lambda: self._download(file), following=False
            )
            file.flush()
            sync_file(file.fileno())
            Path(file.name).replace(path)
            sync_path(path.parent)
        return report

    async def import_from(self, path: Path) -> ImportReport:
        """Upload an export file, and return once the gateway has imported it."""
        with _file_errors("read", path), path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > limits().import_bytes:
                raise LimitExceeded(f"{path} is over {limits().describe('import_bytes')}.")
            headers = {
                http.IDEMPOTENCY_KEY: new_id(),
                "Content-Type": EXPORT_MEDIA_TYPE,
                "Content-Length": str(size),
            }

            async def upload() -> ImportReport:
                async with self._connection.stream(
                    "POST", IMPORT_PATH, None, _read_chunks(file), headers, SILENT_SECONDS
                ) as response:
                    return ImportReport.model_validate_json(await response.aread())

            # A small request goes first, so that a wrong address or token shows before the upload.
            # Once the gateway has answered, a later silence counts as an outage.
            await self._connection.request("GET", "/v1/flows")
            return await self._connection.retry_on_outage(upload, following=False)

    async def prune(self, request: PruneRequest) -> PruneReport:
        """Have the stack remove what the request selects, and return its report."""
        response = await self._connection.request(
            "POST", "/v1/prune", content=request.encode(), held=SILENT_SECONDS
        )
        return PruneReport.model_validate_json(response.content)

    async def delete_pruned_artifacts(self, workspace: str) -> None:
        """Delete this machine's copies of the artifacts of each run that the stack has pruned."""
        for run_id, folder in Home.current().run_folders(workspace):
            try:
                await self._connection.request("GET", f"/v1/runs/{quote(run_id)}", params={"at": 1})
            except Pruned:
                with _file_errors("delete", folder):
                    await asyncio.to_thread(shutil.rmtree, folder)
            except (NotFound, AmbiguousId):
                continue  # The folder belongs to a run on another stack.

    async def _download(self, file: IO[bytes]) -> ExportReport:
        file.seek(0)
        file.truncate()
        async with self._connection.stream("GET", EXPORT_PATH, held=SILENT_SECONDS) as response:
            async for chunk in response.aiter_bytes():
                file.write(chunk)
        file.flush()
        try:
            return await asyncio.to_thread(_check_export, file)
        except InvalidArchive:
            raise Unavailable(f"The export did not arrive whole. {CHECK_THE_STACK}") from None


@asynccontextmanager
async def open_backup_client(
    workspace: str | None, logger: logging.Logger
) -> AsyncIterator[BackupClient]:
    """Connect to the stack that the environment names, and yield a `BackupClient`."""
    async with connect(TargetStack.of(), choose_workspace(workspace).name, logger) as connection:
        yield BackupClient(connection)


def read_export_header(path: Path) -> ExportHeader:
    """Return the header of an export file, which names its workspace."""
    with _file_errors("read", path), path.open("rb") as file:
        return ExportReader(file).header


def _check_export(file: IO[bytes]) -> ExportReport:
    """Read a downloaded export to its end, which verifies it, and count what it holds."""
    size = file.tell()
    reader = ExportReader(file)
    events = blobs = 0
    for head, _ in reader:
        if isinstance(head, EventHead):
            events += 1
        elif isinstance(head, BlobHead) and head.last:
            blobs += 1
    return ExportReport(**dict(reader.header), events=events, blobs=blobs, size=size)


async def _read_chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := file.read(MIB):
        yield chunk


def _open_private(path: str, flags: int) -> int:
    """Open a file that only its owner may read, since an export holds prompts and code."""
    return os.open(path, flags, 0o600)


@contextmanager
def _file_errors(verb: str, path: Path) -> Iterator[None]:
    """Turn a failure of the file system into a refusal that names the path."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InvalidRequest(f"Cannot {verb} {path}: {cause}. Give another file.") from None
