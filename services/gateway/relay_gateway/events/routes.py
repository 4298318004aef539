"""The HTTP routes for events, hooks, triggers and webhooks."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from sse_starlette import EventSourceResponse

from relay_gateway.calls import Call
from relay_gateway.events import actions, hooks
from relay_gateway.openapi import responds_with, schema_reference
from relay_gateway.parameters import OwnerCall, PublisherCall, UserCall
from relay_gateway.responses import SSE, SSE_PING_SECONDS
from relay_platform.log.event_log import EventFilter
from relay_proto import http
from relay_proto.events.cloudevents import (
    BATCH_MEDIA_TYPE,
    MAX_BATCH,
    STRUCTURED_MEDIA_TYPE,
    StructuredEvent,
)
from relay_proto.events.commands import HookRequest, RemoveTrigger, TriggerRequest, WebhookRequest
from relay_proto.events.patterns import TypePattern
from relay_proto.events.views import (
    HookList,
    NewHook,
    NewWebhook,
    PublishReceipt,
    TriggerList,
    TriggerView,
    WebhookList,
)
from relay_proto.fields import Text
from relay_proto.model import Slug
from relay_proto.streams import Done

event_router = APIRouter(prefix="/v1/events", tags=["events"])
hook_router = APIRouter(prefix="/v1/hooks", tags=["events"])
trigger_router = APIRouter(prefix="/v1/triggers", tags=["flows"])
webhook_router = APIRouter(prefix="/v1/webhooks", tags=["events"])

SEND_TIMEOUT_SECONDS = 60
"""A reader that takes nothing for this long is cut off."""

_EVENT_SCHEMA = schema_reference(StructuredEvent)
_EVENT_BODIES: dict[str, Any] = {
    STRUCTURED_MEDIA_TYPE: {"schema": _EVENT_SCHEMA},
    BATCH_MEDIA_TYPE: {"schema": {"type": "array", "items": _EVENT_SCHEMA, "maxItems": MAX_BATCH}},
    "*/*": {},  # In binary mode, the body is the data alone.
}
_ANY_JSON_BODY: dict[str, object] = {"content": {"application/json": {"schema": {}}}}
_Types = Annotated[
    list[TypePattern] | None,
    Query(alias="type", max_length=50, description="A type, or the start of one and then `*`."),
]


@event_router.post(
    "",
    status_code=202,
    response_model=PublishReceipt,
    openapi_extra={"requestBody": {"content": _EVENT_BODIES}},
)
async def publish_events(call: PublisherCall) -> Response:
    """Publish CloudEvents 1.0: structured, as a batch, or binary with `ce-` headers.

    The answer comes once the events are stored.
    """
    return call.reply(await actions.publish_events(call), 202)


@event_router.get("", response_class=Response, responses=responds_with(SSE, header=http.POSITION))
async def follow_events(
    call: UserCall,
    category: Annotated[list[Slug] | None, Query(description="Such as `run` or `inbound`.")] = None,
    types: _Types = None,
    subject: Annotated[Text | None, Query(description="Such as a run's id.")] = None,
    follow: Annotated[bool, Query(description="If not, all so far, then an `end` event.")] = True,
    last_event_id: Annotated[
        int | None, Header(ge=0, lt=2**62, description="Start after this position.")
    ] = None,
) -> Response:
    """Stream the workspace's CloudEvents as server-sent events, from now or `Last-Event-ID`."""
    after = last_event_id
    if after is None:
        after = await call.platform.log.head() if follow else 0
    event_filter = EventFilter(call.workspace, category or (), types or (), subject)
    return EventSourceResponse(
        actions.follow_events(call, event_filter, after, follow),
        headers={http.POSITION: str(after)},
        ping=SSE_PING_SECONDS,
        send_timeout=SEND_TIMEOUT_SECONDS,
    )


@hook_router.post("", status_code=201, response_model=NewHook)
async def add_hook(body: HookRequest, call: UserCall) -> Response:
    """Add a hook, which takes another system's webhooks. Only this answer has the secret."""
    return call.reply(await hooks.add_hook(call, body), 201)


@hook_router.get("")
async def list_hooks(call: UserCall) -> HookList:
    """List the hooks, with their URLs."""
    return await hooks.list_hooks(call)


@hook_router.delete("/{name}", response_model=Done)
async def remove_hook(name: str, call: UserCall) -> Response:
    """Remove a hook."""
    await hooks.remove_hook(call, name)
    return call.reply(Done())


@hook_router.post(
    "/{name}",
    status_code=202,
    response_model=PublishReceipt,
    openapi_extra={"security": [], "requestBody": _ANY_JSON_BODY},
)
async def receive_webhook(name: str, request: Request) -> Response:
    """Store another system's webhook as an event.

    The signature is the only credential, and so also tells the workspace: each workspace whose hook
    of this name has the secret gets the event.
    """
    call = Call(request)
    return call.reply(await hooks.receive_delivery(call, name), 202)


@trigger_router.post("", status_code=201, response_model=TriggerView)
async def add_trigger(body: TriggerRequest, call: UserCall) -> Response:
    """Add a trigger. It fires on the events from now on."""
    return call.reply(await actions.add_trigger(call, body), 201)


@trigger_router.get("")
async def list_triggers(call: UserCall) -> TriggerList:
    """List the triggers, each with its latest firings."""
    return await actions.list_triggers(call)


@trigger_router.delete("/{name}", response_model=Done)
async def remove_trigger(name: str, call: UserCall) -> Response:
    """Remove a trigger. Its runs go on, and its queued firings are dropped."""
    return call.reply(await call.send(RemoveTrigger(name=name), call.workspace))


@webhook_router.post("", status_code=201, response_model=NewWebhook)
async def add_webhook(body: WebhookRequest, call: OwnerCall) -> Response:
    """Add a webhook, which gets the events from now on. Only this answer has the secret."""
    return call.reply(await actions.add_webhook(call, body), 201)


@webhook_router.get("")
async def list_webhooks(call: OwnerCall) -> WebhookList:
    """List the webhooks, with how their deliveries are going."""
    return await actions.list_webhooks(call)


@webhook_router.delete("/{webhook_id}", response_model=Done)
async def remove_webhook(webhook_id: Slug, call: OwnerCall) -> Response:
    """Remove a webhook."""
    await actions.remove_webhook(call, webhook_id)
    return call.reply(Done())
