"""Storing a blob, and reading one."""

import hashlib
from tempfile import SpooledTemporaryFile

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from relay_gateway.calls import Call, Called
from relay_gateway.guard import check_blob_size
from relay_gateway.openapi import answers_with
from relay_gateway.parameters import BYTES, NEVER_RENDERED
from relay_platform.log.blobs import CHUNK_BYTES
from relay_proto.errors import BlobMissing, InvalidRequest, NotFound
from relay_proto.model import Sha256

router = APIRouter(prefix="/v1/blobs", tags=["blobs"])


@router.put("/{sha256}", status_code=204, openapi_extra={"requestBody": {"content": {BYTES: {}}}})
async def put_blob(sha256: Sha256, call: Called) -> None:
    """The body streams, and is stored only if it has this hash."""
    digest = hashlib.sha256()
    with SpooledTemporaryFile(CHUNK_BYTES) as file:
        async for chunk in call.request.stream():
            check_blob_size(file.tell() + len(chunk))
            digest.update(chunk)
            file.write(chunk)
        if digest.hexdigest() != sha256:
            raise InvalidRequest(f"The body's SHA-256 is {digest.hexdigest()}. Put it there.")
        file.seek(0)
        await call.platform.blobs.put_file(call.workspace, sha256, file)


@router.get("/{sha256}", response_class=Response, responses=answers_with(BYTES))
async def get_blob(sha256: Sha256, call: Called) -> Response:
    try:
        return await streamed(call, call.workspace, sha256)
    except BlobMissing:
        raise NotFound(f"This workspace has no blob {sha256}.") from None


async def streamed(call: Call, workspace: str, sha256: str) -> Response:
    blobs = call.platform.blobs
    headers = {"Content-Length": str(await blobs.stored_size(workspace, sha256)), **NEVER_RENDERED}
    return StreamingResponse(blobs.chunks(workspace, sha256), 200, headers, BYTES)
