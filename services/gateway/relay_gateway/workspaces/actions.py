"""Tokens for people and systems."""

import secrets

from fastapi import APIRouter, Response

from relay_domain.registers import Register, Unregister
from relay_gateway.calls import CalledByOwner
from relay_proto.model import Slug
from relay_proto.streams import Done, RecordedEvent, Stream
from relay_proto.workspaces.commands import TokenRequest
from relay_proto.workspaces.events import TOKEN, TokenCreated, TokenRevoked
from relay_proto.workspaces.views import NewToken, TokenList, TokenView

router = APIRouter(prefix="/v1/tokens", tags=["access"])


@router.post("", status_code=201, response_model=NewToken)
async def create_token(body: TokenRequest, call: CalledByOwner) -> Response:
    """It opens this workspace alone. Only this answer has it."""
    await call.use_workspace(None)
    stream = Stream(TOKEN, call.derived_id("token id"), call.workspace)
    command = Register(
        event=TokenCreated(**dict(body), nonce=secrets.token_hex(16)),
        if_taken="That Idempotency-Key has made a token already.",
    )
    created = TokenCreated.model_validate_json(await call.execute(command, stream))
    [recorded] = await call.platform.log.read_stream(stream.key, 0, 1)
    token = call.gateway.vault.credential(TOKEN, stream, created.nonce)
    return call.reply(NewToken(**dict(_view(recorded)), token=token), 201)


@router.get("")
async def list_tokens(call: CalledByOwner) -> TokenList:
    created = await call.platform.log.last_events_of_open_streams(TOKEN, call.workspace)
    return TokenList(tokens=[_view(recorded) for recorded in created])


@router.delete("/{token_id}", response_model=Done)
async def revoke_token(token_id: Slug, call: CalledByOwner) -> Response:
    """Its console sessions and its streams of events end too. What it has started goes on."""
    stream = (await call.find(TOKEN, token_id, "`relay token list`")).stream
    command = Unregister(event=TokenRevoked(), if_missing="That token is revoked already.")
    await call.execute(command, stream)
    return call.reply(Done())


def _view(recorded: RecordedEvent) -> TokenView:
    _, id, workspace = Stream.of(recorded.stream)
    created = TokenCreated.model_validate_json(recorded.data)
    return TokenView(**dict(created), id=id, workspace=workspace, created_at=recorded.time)
