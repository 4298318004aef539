"""Actions on events: publish them, read a workspace's log, and manage triggers and webhooks.

The orchestrator holds the triggers. The gateway holds the webhooks, and the projector sends them.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress

from relay_domain.registers import Register, Unregister
from relay_gateway.calls import Call
from relay_gateway.events.parsing import parse_events
from relay_gateway.responses import END_FRAME, event_frame
from relay_platform.log.event_log import EventFilter, EventPage
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.tasks import wait_for_signal
from relay_proto import jsontext
from relay_proto.events.commands import AddTrigger, ListTriggers, TriggerRequest, WebhookRequest
from relay_proto.events.events import WebhookAdded, WebhookRemoved
from relay_proto.events.values import WEBHOOK, TriggerSpec
from relay_proto.events.views import (
    NewWebhook,
    PublishReceipt,
    TriggerList,
    TriggerView,
    WebhookList,
    WebhookView,
)
from relay_proto.streams import Origin, RecordedEvent, Stream

BATCH_DELAY_SECONDS = 0.02
"""How long `follow_events` pauses between reads, so that a busy log is read in batches."""
POLL_SECONDS = 2
"""How often `follow_events` reads the log, in case a commit hint was lost."""


async def publish_events(call: Call) -> PublishReceipt:
    """Store the CloudEvents in the request's headers and body."""
    request = call.http_request
    # Some senders put raw UTF-8 in a header, which Starlette would read as Latin-1.
    headers = {
        name.decode("latin-1"): value.decode(errors="surrogateescape")
        for name, value in request.headers.raw
    }
    events = parse_events(headers, await request.body())
    await call.use_workspace()
    origin = Origin(
        id=call.id,
        workspace=call.workspace,
        actor=call.actor,
        traceparent=request.headers.get("traceparent"),
    )
    return await call.gateway.intake.store(origin, events)


async def read_newest(
    call: Call, event_filter: EventFilter, before: int | None, limit: int
) -> EventPage:
    """Return a page of the log, newest first.

    For the next page, pass this page's `end` as `before`. An `end` of 1 means the last page.
    """
    log = call.platform.log
    return await log.read_backwards(event_filter, before or await log.head() + 1, limit)


async def follow_events(
    call: Call, event_filter: EventFilter, after: int, follow: bool
) -> AsyncIterator[bytes]:
    """Yield the workspace's events after a position, as server-sent events.

    A page is read only after the previous page has been sent, so a slow client holds at most one
    page in memory. An outage ends the response with no `end` frame, and the client then reconnects
    with the id of its last event.
    """
    log = call.platform.log
    with suppress(*OUTAGE_ERRORS), call.gateway.watch.signal(call.workspace) as log_has_grown:
        while True:
            head = await log.head()
            while after < head:
                events, after = await log.read_workspace(event_filter, after, head)
                if events:
                    yield b"".join(event_frame(event.position, event) for event in events)
            if not follow:
                yield END_FRAME
                return
            await asyncio.sleep(BATCH_DELAY_SECONDS)
            await wait_for_signal(log_has_grown, POLL_SECONDS)


async def add_trigger(call: Call, request: TriggerRequest) -> TriggerView:
    """Add a trigger. Its environment is sent encrypted, and never enters the log."""
    await call.use_workspace()
    spec = TriggerSpec(**{name: getattr(request, name) for name in TriggerSpec.model_fields})
    env = jsontext.dump(request.env).encode()
    return await call.send(AddTrigger(spec=spec), call.workspace, env)


async def list_triggers(call: Call) -> TriggerList:
    """Ask the orchestrator for the workspace's triggers, with their latest firings."""
    return await call.ask(ListTriggers(), call.workspace)


async def add_webhook(call: Call, request: WebhookRequest) -> NewWebhook:
    """Add a webhook, and return it with its signing secret.

    The URL may hold a credential, so it is sealed. The log has only a form that is safe to show.
    """
    await call.use_workspace()
    stream = Stream(WEBHOOK, call.derive_id("webhook id"), call.workspace)
    command = Register(
        event=WebhookAdded(url=request.shown_url, types=request.types, nonce=secrets.token_hex(16)),
        if_taken="That Idempotency-Key has added a webhook already.",
    )
    # A repeat gets the first request's event back, and so the first nonce.
    answer = await call.execute(command, stream, str(request.url).encode())
    added = WebhookAdded.model_validate_json(answer)
    secret = call.gateway.vault.signing_secret(stream, added.nonce)
    [recorded] = await call.platform.log.read_stream(stream.key, 0, 1)
    return NewWebhook(**dict(await _describe_webhook(call, recorded)), secret=secret)


async def list_webhooks(call: Call) -> WebhookList:
    """Return the workspace's webhooks, with how their deliveries are going."""
    events = await call.platform.log.last_events_of_open_streams(WEBHOOK, call.workspace)
    return WebhookList(webhooks=[await _describe_webhook(call, recorded) for recorded in events])


async def remove_webhook(call: Call, webhook_id: str) -> None:
    """Remove a webhook, or raise `NotFound`."""
    command = Unregister(
        event=WebhookRemoved(),
        if_missing=f"There is no webhook {webhook_id!r}. See `relay webhook list`.",
    )
    await call.execute(command, Stream(WEBHOOK, webhook_id, call.workspace))


async def _describe_webhook(call: Call, recorded: RecordedEvent) -> WebhookView:
    added = WebhookAdded.model_validate_json(recorded.data)
    progress = await call.platform.database.fetchrow(
        "SELECT delivered, dropped, last_error, CASE WHEN disabled THEN 'disabled'"
        " WHEN failures > 0 THEN 'retrying' ELSE 'active' END AS status"
        " FROM webhook_cursors WHERE stream = $1",
        recorded.stream,
    )
    return WebhookView(
        id=Stream.of(recorded.stream).id,
        added_at=recorded.time,
        **added.model_dump(include={"url", "types"}),
        **dict(progress or ()),
    )
