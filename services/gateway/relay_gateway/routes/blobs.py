"""Storing a blob."""

import hashlib
from tempfile import SpooledTemporaryFile

from fastapi import APIRouter

from relay_gateway.calls import Called
from relay_gateway.guard import check_blob_size
from relay_platform.blobs import CHUNK_BYTES
from relay_proto.errors import InvalidRequest
from relay_proto.model import Sha256

router = APIRouter(prefix="/v1/blobs", tags=["blobs"])


@router.put("/{sha256}", status_code=204)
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
