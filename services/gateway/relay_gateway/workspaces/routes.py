"""Exporting, importing and pruning a workspace."""

import asyncio
import errno
from contextlib import aclosing
from tempfile import TemporaryFile
from typing import IO

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from relay_gateway.calls import Call, CalledByOwner
from relay_gateway.openapi import answers_with
from relay_gateway.workspaces import backup as pruning
from relay_gateway.workspaces.backup import exported, import_file
from relay_platform.workspaces.backup import refuse_if_importing
from relay_proto.errors import InvalidArchive, LimitExceeded
from relay_proto.limits import limits
from relay_proto.workspaces.commands import PruneRequest
from relay_proto.workspaces.export_format import EXPORT_MEDIA_TYPE, EXPORT_PATH, IMPORT_PATH
from relay_proto.workspaces.views import ImportReport, PruneReport

router = APIRouter(tags=["operations"])


class _Export(StreamingResponse):
    def __init__(self, call: Call) -> None:
        self._pieces = exported(call.platform.database, call.workspace)
        super().__init__(self._pieces, media_type=EXPORT_MEDIA_TYPE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """When the reader hangs up, Starlette would cancel the rollback too. This cancels once."""
        sending = asyncio.create_task(self._send_all(send))
        hang_up = asyncio.create_task(self.listen_for_disconnect(receive))
        try:
            await asyncio.wait([sending, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang_up.cancel()
            sending.cancel()
        if sending.done():
            sending.result()

    async def _send_all(self, send: Send) -> None:
        async with aclosing(self._pieces):
            await self.stream_response(send)


@router.get(EXPORT_PATH, response_class=Response, responses=answers_with(EXPORT_MEDIA_TYPE))
async def export_workspace(call: CalledByOwner) -> Response:
    """The workspace as one file, as of one position. It is whole if it ends with its checksum."""
    await refuse_if_importing(call.platform.database, call.workspace)
    return _Export(call)


@router.post(IMPORT_PATH, openapi_extra={"requestBody": {"content": {EXPORT_MEDIA_TYPE: {}}}})
async def import_workspace(call: CalledByOwner) -> ImportReport:
    """Store an export in an empty workspace. If that is cut off, the same file finishes it."""
    with TemporaryFile() as file:
        await _receive(call, file)
        return await import_file(call, file)


@router.post("/v1/prune")
async def prune_workspace(body: PruneRequest, call: CalledByOwner) -> PruneReport:
    """Remove the runs and agents that ended long ago, and the blobs that nothing names."""
    return await pruning.prune(call, body)


async def _receive(call: Call, file: IO[bytes]) -> None:
    try:
        async for piece in call.request.stream():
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
