"""The HTTP routes for a workspace's tokens, blobs and ids, and for export, import and prune."""

import asyncio
from contextlib import aclosing

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from relay_gateway.calls import Call
from relay_gateway.openapi import responds_with
from relay_gateway.parameters import OwnerCall, UserCall
from relay_gateway.responses import BYTES
from relay_gateway.workspaces import actions, backup
from relay_platform.workspaces.backup import refuse_if_importing
from relay_proto.model import Sha256, Slug
from relay_proto.stack import IdKind, IdMatches
from relay_proto.streams import Done
from relay_proto.workspaces.commands import PruneRequest, TokenRequest
from relay_proto.workspaces.export_format import EXPORT_MEDIA_TYPE, EXPORT_PATH, IMPORT_PATH
from relay_proto.workspaces.views import ImportReport, NewToken, PruneReport, TokenList

token_router = APIRouter(prefix="/v1/tokens", tags=["access"])
blob_router = APIRouter(prefix="/v1/blobs", tags=["blobs"])
id_router = APIRouter(prefix="/v1/ids", tags=["lists"])
backup_router = APIRouter(tags=["operations"])


@token_router.post("", status_code=201, response_model=NewToken)
async def create_token(body: TokenRequest, call: OwnerCall) -> Response:
    """Create a token that opens this workspace alone. Only this answer has the token."""
    return call.reply(await actions.create_token(call, body), 201)


@token_router.get("")
async def list_tokens(call: OwnerCall) -> TokenList:
    """List the workspace's tokens that have not been revoked."""
    return await actions.list_tokens(call)


@token_router.delete("/{token_id}", response_model=Done)
async def revoke_token(token_id: Slug, call: OwnerCall) -> Response:
    """Revoke a token. Its console sessions and event streams end too. What it started goes on."""
    await actions.revoke_token(call, token_id)
    return call.reply(Done())


@blob_router.put(
    "/{sha256}", status_code=204, openapi_extra={"requestBody": {"content": {BYTES: {}}}}
)
async def put_blob(sha256: Sha256, call: UserCall) -> None:
    """Upload a blob. The body is streamed, and is stored only if it has this hash."""
    await actions.upload_blob(call, sha256)


@blob_router.get("/{sha256}", response_class=Response, responses=responds_with(BYTES))
async def get_blob(sha256: Sha256, call: UserCall) -> Response:
    """Download a blob."""
    return await actions.download_blob(call, sha256)


@id_router.get("")
async def list_ids(call: UserCall, kind: IdKind, prefix: Slug) -> IdMatches:
    """List the ids that start with `prefix`. They come from the log, so no lag shows."""
    return await actions.find_ids(call, kind, prefix)


@backup_router.get(EXPORT_PATH, response_class=Response, responses=responds_with(EXPORT_MEDIA_TYPE))
async def export_workspace(call: OwnerCall) -> Response:
    """Export the workspace as of one position. The file is whole if it ends with its checksum."""
    await refuse_if_importing(call.platform.database, call.workspace)
    return _ExportResponse(call)


@backup_router.post(
    IMPORT_PATH, openapi_extra={"requestBody": {"content": {EXPORT_MEDIA_TYPE: {}}}}
)
async def import_workspace(call: OwnerCall) -> ImportReport:
    """Store an export in an empty workspace. If that is cut off, the same file finishes it."""
    return await backup.import_workspace(call)


@backup_router.post("/v1/prune")
async def prune_workspace(body: PruneRequest, call: OwnerCall) -> PruneReport:
    """Remove the runs and agents that ended long ago, and the blobs that nothing names."""
    return await backup.prune_workspace(call, body)


class _ExportResponse(StreamingResponse):
    """Streams an export, and lets its transaction roll back if the reader hangs up.

    On a hang-up, Starlette's own response keeps cancelling, which would cancel the rollback too.
    This response cancels only once.
    """

    def __init__(self, call: Call) -> None:
        self._pieces = backup.export_workspace(call.platform.database, call.workspace)
        super().__init__(self._pieces, media_type=EXPORT_MEDIA_TYPE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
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
