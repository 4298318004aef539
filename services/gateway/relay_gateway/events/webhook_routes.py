"""Webhooks send a workspace's events to another system."""

import secrets

from fastapi import APIRouter, Response

from relay_domain.registers import Register, Unregister
from relay_gateway.calls import Call, CalledByOwner
from relay_proto.events.commands import WebhookRequest
from relay_proto.events.events import WebhookAdded, WebhookRemoved
from relay_proto.events.values import WEBHOOK
from relay_proto.events.views import NewWebhook, WebhookList, WebhookView
from relay_proto.model import Slug
from relay_proto.streams import Done, RecordedEvent, Stream

router = APIRouter(prefix="/v1/webhooks", tags=["events"])


@router.post("", status_code=201, response_model=NewWebhook)
async def add_webhook(body: WebhookRequest, call: CalledByOwner) -> Response:
    """It gets the events from now on. Only this answer has the secret."""
    await call.use_workspace(None)
    stream = Stream(WEBHOOK, call.derived_id("webhook id"), call.workspace)
    added = WebhookAdded(url=body.shown_url, types=body.types, nonce=secrets.token_hex(16))
    command = Register(event=added, if_taken="That Idempotency-Key has added a webhook already.")
    answer = await call.execute(command, stream, str(body.url).encode())
    secret = call.gateway.vault.signing_secret(
        stream, WebhookAdded.model_validate_json(answer).nonce
    )
    [recorded] = await call.platform.log.read_stream(stream.key, 0, 1)
    return call.reply(NewWebhook(**dict(await _view(call, recorded)), secret=secret), 201)


@router.get("")
async def list_webhooks(call: CalledByOwner) -> WebhookList:
    added = await call.platform.log.last_events_of_open_streams(WEBHOOK, call.workspace)
    return WebhookList(webhooks=[await _view(call, recorded) for recorded in added])


@router.delete("/{webhook_id}", response_model=Done)
async def remove_webhook(webhook_id: Slug, call: CalledByOwner) -> Response:
    missing = f"There is no webhook {webhook_id!r}. See `relay webhook list`."
    command = Unregister(event=WebhookRemoved(), if_missing=missing)
    await call.execute(command, Stream(WEBHOOK, webhook_id, call.workspace))
    return call.reply(Done())


async def _view(call: Call, recorded: RecordedEvent) -> WebhookView:
    progress = await call.platform.database.fetchrow(
        "SELECT delivered, dropped, last_error, CASE WHEN disabled THEN 'disabled'"
        " WHEN failures > 0 THEN 'retrying' ELSE 'active' END AS status"
        " FROM webhook_cursors WHERE stream = $1",
        recorded.stream,
    )
    return WebhookView(
        id=Stream.of(recorded.stream).id,
        **WebhookAdded.model_validate_json(recorded.data).model_dump(include={"url", "types"}),
        added_at=recorded.time,
        **dict(progress or ()),
    )
