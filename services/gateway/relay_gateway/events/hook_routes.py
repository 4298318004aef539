"""Hooks take other systems' webhooks, and store them as events."""

import secrets

from fastapi import APIRouter, Request, Response

from relay_domain.registers import Register, Unregister
from relay_gateway.calls import Call, Called
from relay_gateway.events.hooks import check_secret, event_from_delivery, signature_problem
from relay_gateway.events.parsing import check_size
from relay_proto.errors import Unauthenticated
from relay_proto.events.commands import HookRequest
from relay_proto.events.events import HookAdded, HookRemoved
from relay_proto.events.values import HOOK
from relay_proto.events.views import HookList, HookView, NewHook, PublishReceipt
from relay_proto.streams import Done, Origin, Stream, named_stream, new_id

router = APIRouter(prefix="/v1/hooks", tags=["events"])

_ANY_JSON: dict[str, object] = {"content": {"application/json": {"schema": {}}}}


@router.post("", status_code=201, response_model=NewHook)
async def add_hook(body: HookRequest, call: Called) -> Response:
    """Only this answer has the secret."""
    if body.secret:
        check_secret(body.kind, body.secret)
    await call.use_workspace(None)
    stream = named_stream(HOOK, body.name, call.workspace)
    command = Register(
        event=HookAdded(
            name=body.name,
            kind=body.kind,
            nonce=secrets.token_hex(16),
            has_senders_secret=bool(body.secret),
        ),
        if_taken=f"There is a hook {body.name!r}. For a new secret, remove it and add it again.",
    )
    to_seal = body.secret.encode() if body.secret else None
    hook = HookAdded.model_validate_json(await call.execute(command, stream, to_seal))
    secret = body.secret or call.gateway.vault.signing_secret(stream, hook.nonce)
    return call.reply(NewHook(**dict(_view(call, hook)), secret=secret), 201)


@router.get("")
async def list_hooks(call: Called) -> HookList:
    added = await call.platform.log.last_events_of_open_streams(HOOK, call.workspace)
    return HookList(hooks=[_view(call, HookAdded.model_validate_json(e.data)) for e in added])


@router.delete("/{name}", response_model=Done)
async def remove_hook(name: str, call: Called) -> Response:
    missing = f"There is no hook {name!r}. See `relay hook list`."
    command = Unregister(event=HookRemoved(name=name), if_missing=missing)
    await call.execute(command, named_stream(HOOK, name, call.workspace))
    return call.reply(Done())


@router.post(
    "/{name}",
    status_code=202,
    response_model=PublishReceipt,
    openapi_extra={"security": [], "requestBody": _ANY_JSON},
)
async def receive_webhook(name: str, request: Request) -> Response:
    """The signature is the only credential, and so also tells the workspace.

    Each workspace whose hook of this name has the secret gets the event.
    """
    call, headers, body = Call(request), request.headers, await request.body()
    check_size(len(body))
    problem = f"There is no hook {name!r}. `relay hook add` makes one."
    receipts = []
    for added in await call.platform.log.last_events_of_open_streams(
        HOOK, id=named_stream(HOOK, name, "").id
    ):
        hook, stream = HookAdded.model_validate_json(added.data), Stream.of(added.stream)
        if not (secret := await _secret_of(call, stream, hook)):
            continue
        if found := signature_problem(hook, secret, headers, body):
            problem = found
            continue
        origin = Origin(
            id=new_id(),
            workspace=stream.workspace,
            actor=f"hook:{name}",
            traceparent=headers.get("traceparent"),
        )
        receipts.append(
            await call.gateway.intake.store(origin, [event_from_delivery(hook, headers, body)])
        )
    if not receipts:
        raise Unauthenticated(problem)
    return call.reply(receipts[0], 202)


async def _secret_of(call: Call, stream: Stream, hook: HookAdded) -> str | None:
    """The secret that verifies deliveries, or None if the hook has just been removed."""
    if not hook.has_senders_secret:
        return call.gateway.vault.signing_secret(stream, hook.nonce)
    opened = await call.gateway.vault.open(stream.key)
    return opened.decode() if opened else None


def _view(call: Call, hook: HookAdded) -> HookView:
    return HookView(name=hook.name, kind=hook.kind, url=f"{call.base_url}/v1/hooks/{hook.name}")
