"""Hooks: URLs that take another system's signed webhooks, and store each delivery as an event.

This module adds, lists and removes hooks, and verifies and converts their deliveries. A hook is of
one of two kinds: GitHub's, or Standard Webhooks.
"""

import hmac
import re
import secrets
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from standardwebhooks import Webhook, WebhookVerificationError

from relay_domain.registers import Register, Unregister
from relay_gateway.calls import Call
from relay_gateway.events.parsing import check_event_size, parse_json, parse_structured
from relay_proto.errors import InvalidEvent, InvalidRequest, Unauthenticated
from relay_proto.events.cloudevents import EventReceived
from relay_proto.events.commands import HookRequest
from relay_proto.events.events import HookAdded, HookRemoved
from relay_proto.events.values import HOOK, HookKind
from relay_proto.events.views import HookList, HookView, NewHook, PublishReceipt
from relay_proto.streams import Origin, Stream, named_stream, new_id

_GITHUB_SIGNATURE = "x-hub-signature-256"
_STANDARD_SECRET = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}={0,2})?")


async def add_hook(call: Call, request: HookRequest) -> NewHook:
    """Add a hook, and return it with its secret: the sender's own, or one that Relay derives."""
    if request.secret:
        _check_secret(request.kind, request.secret)
    await call.use_workspace()
    stream = named_stream(HOOK, request.name, call.workspace)
    command = Register(
        event=HookAdded(
            name=request.name,
            kind=request.kind,
            nonce=secrets.token_hex(16),
            has_senders_secret=bool(request.secret),
        ),
        if_taken=f"There is a hook {request.name!r}. For a new secret, remove it and add it again.",
    )
    senders_secret = request.secret.encode() if request.secret else None
    hook = HookAdded.model_validate_json(await call.execute(command, stream, senders_secret))
    secret = request.secret or call.gateway.vault.signing_secret(stream, hook.nonce)
    return NewHook(**dict(_describe(call, hook)), secret=secret)


async def list_hooks(call: Call) -> HookList:
    """Return the workspace's hooks, with their URLs."""
    events = await call.platform.log.last_events_of_open_streams(HOOK, call.workspace)
    hooks = [HookAdded.model_validate_json(recorded.data) for recorded in events]
    return HookList(hooks=[_describe(call, hook) for hook in hooks])


async def remove_hook(call: Call, name: str) -> None:
    """Remove a hook, or raise `NotFound`."""
    command = Unregister(
        event=HookRemoved(name=name),
        if_missing=f"There is no hook {name!r}. See `relay hook list`.",
    )
    await call.execute(command, named_stream(HOOK, name, call.workspace))


async def receive_delivery(call: Call, name: str) -> PublishReceipt:
    """Store the request as an event in each workspace whose hook of this name can verify it."""
    headers = call.http_request.headers
    body = await call.http_request.body()
    check_event_size(len(body))
    hook_id = named_stream(HOOK, name, workspace="").id
    last_problem = f"There is no hook {name!r}. `relay hook add` makes one."
    receipts = []
    for recorded in await call.platform.log.last_events_of_open_streams(HOOK, id=hook_id):
        hook = HookAdded.model_validate_json(recorded.data)
        stream = Stream.of(recorded.stream)
        secret = await _read_secret(call, stream, hook)
        if not secret:
            continue
        if problem := signature_problem(hook, secret, headers, body):
            last_problem = problem
            continue
        origin = Origin(
            id=new_id(),
            workspace=stream.workspace,
            actor=f"hook:{name}",
            traceparent=headers.get("traceparent"),
        )
        event = event_from_delivery(hook, headers, body)
        receipts.append(await call.gateway.intake.store(origin, [event]))
    if not receipts:
        raise Unauthenticated(last_problem)
    return receipts[0]


def signature_problem(
    hook: HookAdded, secret: str, headers: Mapping[str, str], body: bytes
) -> str | None:
    """Return what is wrong with a delivery's signature, or None if it is right."""
    if hook.kind == "standard":
        try:
            Webhook(secret).verify(body, _standard_headers(headers), json_parse=False)
        except WebhookVerificationError as error:
            return f"{error}. Sign it with the hook's secret, as Standard Webhooks describes."
        return None
    if _GITHUB_SIGNATURE not in headers:
        return "It has no X-Hub-Signature-256. Set the hook's secret in the webhook's settings."
    expected = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
    if not hmac.compare_digest(expected.encode(), headers[_GITHUB_SIGNATURE].encode()):
        return "Its X-Hub-Signature-256 is wrong. Set the hook's secret in the webhook's settings."
    return None


def event_from_delivery(hook: HookAdded, headers: Mapping[str, str], body: bytes) -> EventReceived:
    """Convert a verified delivery to an event whose source is `/hooks/<name>`."""
    if hook.kind == "github":
        fields = _github_fields(headers, body)
    else:
        fields = _standard_fields(hook, headers, body)
    # Parsing refuses a source under /hooks/, so that no publisher can pass for a hook. So the event
    # is parsed with a placeholder, and gets its real source afterwards.
    common = {"specversion": "1.0", "source": "/hook", "datacontenttype": "application/json"}
    event = parse_structured(fields | common)
    attributes = event.attributes | {"source": f"/hooks/{hook.name}"}
    return event.model_copy(update={"attributes": attributes})


def _check_secret(kind: HookKind, secret: str) -> None:
    """Refuse a sender's secret that could verify no delivery. The error never quotes the secret."""
    if kind == "standard" and not _STANDARD_SECRET.fullmatch(secret):
        raise InvalidRequest(
            "A secret of Standard Webhooks is base64, usually after `whsec_`. Copy all of it from "
            "the sender. If the sender shows plain text, encode that as base64."
        )


async def _read_secret(call: Call, stream: Stream, hook: HookAdded) -> str | None:
    """Return the secret that verifies deliveries, or None if the hook has just been removed."""
    if not hook.has_senders_secret:
        return call.gateway.vault.signing_secret(stream, hook.nonce)
    secret = await call.gateway.vault.open(stream.key)
    return secret.decode() if secret else None


def _describe(call: Call, hook: HookAdded) -> HookView:
    return HookView(name=hook.name, kind=hook.kind, url=f"{call.base_url}/v1/hooks/{hook.name}")


def _github_fields(headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
    if not (headers.get("x-github-event") and headers.get("x-github-delivery")):
        raise InvalidEvent(
            "GitHub's webhooks have X-GitHub-Event and X-GitHub-Delivery. Send both."
        )
    if body.startswith(b"payload="):  # By default, GitHub sends the JSON inside a form.
        body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
    data = parse_json(body)
    event_type = f"com.github.{headers['x-github-event']}"
    action = _get(data, "action")
    if isinstance(action, str):
        event_type += f".{action}"
    return {
        "id": headers["x-github-delivery"],
        "type": event_type,
        "subject": _get(_get(data, "repository"), "full_name"),
        "data": data,
    }


def _standard_fields(hook: HookAdded, headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
    """Use the payload's `type` and `data` if it has them. The standard only recommends them."""
    payload = parse_json(body)
    event_type = _get(payload, "type")
    data = _get(payload, "data")
    is_typed = isinstance(event_type, str) and event_type != ""
    return {
        "id": _standard_headers(headers)["webhook-id"],
        "type": event_type if is_typed else f"hook.{hook.name}",
        "data": data if is_typed and data is not None else payload,
    }


def _standard_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the three headers of Standard Webhooks, which Svix sends as `svix-*`."""
    prefix = "webhook" if "webhook-signature" in headers else "svix"
    names = ("id", "timestamp", "signature")
    return {f"webhook-{name}": headers.get(f"{prefix}-{name}", "") for name in names}


def _get(value: Any, key: str) -> Any:
    """Return a member of a JSON value, or None if the value is no object."""
    return value.get(key) if isinstance(value, dict) else None
