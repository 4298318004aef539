"""Actions on what a workspace holds apart from any one feature: tokens, blobs and ids."""

import hashlib
import secrets
from tempfile import SpooledTemporaryFile

from fastapi import Response
from fastapi.responses import StreamingResponse

from relay_domain.registers import Register, Unregister
from relay_gateway.calls import Call
from relay_gateway.guard import check_blob_size
from relay_gateway.responses import BYTES, NO_SNIFF
from relay_platform.log.blobs import CHUNK_BYTES
from relay_platform.postgres.database import Database
from relay_proto.errors import BlobMissing, InvalidRequest, NotFound
from relay_proto.stack import IdKind, IdMatch, IdMatches
from relay_proto.streams import RecordedEvent, Stream
from relay_proto.workspaces.commands import TokenRequest
from relay_proto.workspaces.events import TOKEN, TokenCreated, TokenRevoked
from relay_proto.workspaces.views import NewToken, TokenList, TokenView

MAX_WORKSPACE_NAMES = 200


async def create_token(call: Call, request: TokenRequest) -> NewToken:
    """Create a token with a role in this workspace. The log keeps only the token's nonce."""
    await call.use_workspace()
    stream = Stream(TOKEN, call.derive_id("token id"), call.workspace)
    command = Register(
        event=TokenCreated(**dict(request), nonce=secrets.token_hex(16)),
        if_taken="That Idempotency-Key has made a token already.",
    )
    # A repeat gets the first request's event back, and so the first nonce.
    created = TokenCreated.model_validate_json(await call.execute(command, stream))
    [recorded] = await call.platform.log.read_stream(stream.key, 0, 1)
    token = call.gateway.vault.credential(TOKEN, stream, created.nonce)
    return NewToken(**dict(_describe_token(recorded)), token=token)


async def list_tokens(call: Call) -> TokenList:
    """Describe the workspace's tokens that have not been revoked."""
    events = await call.platform.log.last_events_of_open_streams(TOKEN, call.workspace)
    return TokenList(tokens=[_describe_token(recorded) for recorded in events])


async def revoke_token(call: Call, token_id: str) -> None:
    """Revoke a token, which holds at once in every gateway."""
    found = await call.find_stream(TOKEN, token_id, "`relay token list`")
    command = Unregister(event=TokenRevoked(), if_missing="That token is revoked already.")
    await call.execute(command, found.stream)


async def upload_blob(call: Call, sha256: str) -> None:
    """Store the request's body as a blob, if it has this hash."""
    digest = hashlib.sha256()
    with SpooledTemporaryFile(CHUNK_BYTES) as file:
        async for chunk in call.http_request.stream():
            check_blob_size(file.tell() + len(chunk))
            digest.update(chunk)
            file.write(chunk)
        if digest.hexdigest() != sha256:
            raise InvalidRequest(f"The body's SHA-256 is {digest.hexdigest()}. Put it there.")
        file.seek(0)
        await call.platform.blobs.put_file(call.workspace, sha256, file)


async def download_blob(call: Call, sha256: str) -> Response:
    """Stream a blob that the caller names by its hash, or raise `NotFound`."""
    try:
        return await stream_blob(call, call.workspace, sha256)
    except BlobMissing:
        raise NotFound(f"This workspace has no blob {sha256}.") from None


async def stream_blob(call: Call, workspace: str, sha256: str) -> Response:
    """Build a response that reads a blob one chunk at a time."""
    blobs = call.platform.blobs
    headers = {"Content-Length": str(await blobs.stored_size(workspace, sha256)), **NO_SNIFF}
    return StreamingResponse(blobs.chunks(workspace, sha256), 200, headers, BYTES)


async def find_ids(call: Call, kind: IdKind, prefix: str) -> IdMatches:
    """Return up to five ids that start with `prefix`: exact ones first, then this workspace's.

    Only the stack's owner gets ids from other workspaces.
    """
    rows = await call.platform.database.fetch(
        "SELECT stream FROM streams WHERE stream >= $1 AND stream < $1 || '~'"
        " AND ($3 OR split_part(stream, '/', 3) = $2)"
        " ORDER BY starts_with(stream, $1 || '/') DESC, split_part(stream, '/', 3) = $2 DESC,"
        " stream LIMIT 5",
        f"{kind}/{prefix}",
        call.workspace,
        call.is_stack_owner,
    )
    streams = [Stream.of(row["stream"]) for row in rows]
    matches = [IdMatch(id=stream.id, workspace=stream.workspace) for stream in streams]
    return IdMatches(workspace=call.workspace, matches=matches)


async def workspace_names(database: Database) -> list[str]:
    """Return the names of the stack's workspaces, for the console's menu."""
    rows = await database.fetch(
        "SELECT stream FROM streams WHERE stream > 'workspace/' AND stream < 'workspace/~'"
        f" ORDER BY stream LIMIT {MAX_WORKSPACE_NAMES}"
    )
    return [Stream.of(key).id for (key,) in rows]


def _describe_token(recorded: RecordedEvent) -> TokenView:
    stream = Stream.of(recorded.stream)
    created = TokenCreated.model_validate_json(recorded.data)
    return TokenView(
        **dict(created), id=stream.id, workspace=stream.workspace, created_at=recorded.time
    )
