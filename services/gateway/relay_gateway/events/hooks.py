"""Other systems' webhooks: whether one is signed with a secret, and the event that it becomes."""

import hmac
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from standardwebhooks import Webhook, WebhookVerificationError

from relay_gateway.events.parsing import json_of, structured
from relay_proto.errors import InvalidEvent, InvalidRequest
from relay_proto.events.cloudevents import EventReceived
from relay_proto.events.events import HookAdded
from relay_proto.events.values import HookKind

_GITHUB_SIGNATURE = "x-hub-signature-256"
_STANDARD_SECRET = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}={0,2})?")


def check_secret(kind: HookKind, secret: str) -> None:
    """Refuse a sender's secret with which no delivery could be verified. It is never quoted."""
    if kind == "standard" and not _STANDARD_SECRET.fullmatch(secret):
        raise InvalidRequest(
            "A secret of Standard Webhooks is base64, usually after `whsec_`. Copy all of it from "
            "the sender. If the sender shows plain text, encode that as base64."
        )


def signature_problem(
    hook: HookAdded, secret: str, headers: Mapping[str, str], body: bytes
) -> str | None:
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
    fields = _github(headers, body) if hook.kind == "github" else _standard(hook, headers, body)
    common = {"specversion": "1.0", "source": "/hook", "datacontenttype": "application/json"}
    event = structured(fields | common)
    # After the checks, which keep this source from any other sender.
    attributes = event.attributes | {"source": f"/hooks/{hook.name}"}
    return event.model_copy(update={"attributes": attributes})


def _github(headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
    if not (headers.get("x-github-event") and headers.get("x-github-delivery")):
        raise InvalidEvent(
            "GitHub's webhooks have X-GitHub-Event and X-GitHub-Delivery. Send both."
        )
    if body.startswith(b"payload="):  # GitHub's default is a form.
        body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
    data = json_of(body)
    action, repository = _member(data, "action"), _member(data, "repository")
    kind = headers["x-github-event"] + (f".{action}" if isinstance(action, str) else "")
    return {
        "id": headers["x-github-delivery"],
        "type": f"com.github.{kind}",
        "subject": _member(repository, "full_name"),
        "data": data,
    }


def _standard(hook: HookAdded, headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
    """The standard only recommends a payload of `type` and `data`."""
    payload = json_of(body)
    kind, data = _member(payload, "type"), _member(payload, "data")
    is_typed = isinstance(kind, str) and kind
    return {
        "id": _standard_headers(headers)["webhook-id"],
        "type": kind if is_typed else f"hook.{hook.name}",
        "data": data if is_typed and data is not None else payload,
    }


def _standard_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The three headers of Standard Webhooks. Svix sends them as `svix-*`."""
    prefix = "webhook" if "webhook-signature" in headers else "svix"
    names = ("id", "timestamp", "signature")
    return {f"webhook-{name}": headers.get(f"{prefix}-{name}", "") for name in names}


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
