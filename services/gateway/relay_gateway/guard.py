"""What every request must pass before a route sees it, or anything reads its body."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relay_gateway.console.paths import is_console
from relay_gateway.identity import Tokens
from relay_gateway.settings import GatewaySettings
from relay_platform.bus import as_refusal
from relay_platform.outages import OUTAGES
from relay_platform.service import refusal
from relay_proto.errors import Forbidden, LimitExceeded, RelayError
from relay_proto.limits import limits

REDEEM_PATH = "/v1/invitations/redeem"
_HOOK_PATH = re.compile("/v1/hooks/[^/]+")
_BATCH = "application/cloudevents-batch"


class Guard:
    def __init__(self, app: ASGIApp, settings: GatewaySettings, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens
        self._hosts = {host.strip().lower() for host in settings.allowed_hosts.split(",")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            self._check_site(headers)
            if _has_another_credential(scope["method"], scope["path"]):
                scope["auth"] = "stranger"
            else:
                scope["auth"] = await self._tokens.identify(headers.get("authorization", ""))
            is_blob = scope["path"].startswith("/v1/blobs/")
            limit = _blob_limit() if is_blob else _body_limit(scope["path"], headers)
            _check_size(int(headers.get("content-length", 0)), limit)
            if not is_blob and "transfer-encoding" in headers:
                receive = await _buffered(receive, limit)
        except (RelayError, *OUTAGES) as raised:
            error = as_refusal(raised)
            challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
            await refusal(error, challenge)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check_site(self, headers: Headers) -> None:
        """Keeps a web page from reaching a gateway on loopback through the user's browser."""
        host = headers.get("host", "")
        try:
            name, origin = (
                urlsplit(f"//{host}").hostname,
                urlsplit(headers.get("origin", "")).netloc,
            )
        except ValueError:
            raise Forbidden("The Host or Origin header is malformed.") from None
        if name not in self._hosts:
            raise Forbidden(f"The host {name!r} is not in RELAY_ALLOWED_HOSTS.")
        if "origin" in headers and origin != host:
            raise Forbidden("Requests from another origin are refused.")


def _has_another_credential(method: str, path: str) -> bool:
    """An invitation's code, a hook's signature, or the console's session. Its route checks it."""
    is_door = path == REDEEM_PATH or bool(_HOOK_PATH.fullmatch(path))
    return (method == "POST" and is_door) or is_console(path)


def _body_limit(path: str, headers: Headers) -> str:
    is_batch = headers.get("content-type", "").lower().startswith(_BATCH)
    is_event = (path == "/v1/events" and not is_batch) or _HOOK_PATH.fullmatch(path)
    return "event_bytes" if is_event else "request_bytes"


def check_blob_size(size: int) -> None:
    _check_size(size, _blob_limit())


def _blob_limit() -> str:
    """What a blob is for is not known yet. The limit of its kind applies where it is used."""
    return "bundle_bytes" if limits().bundle_bytes > limits().artifact_bytes else "artifact_bytes"


def _check_size(size: int, limit: str) -> None:
    if size > getattr(limits(), limit):
        raise LimitExceeded(f"The request's body is over {limits().cite(limit)}.")


async def _buffered(receive: Receive, limit: str) -> Receive:
    """A chunked body names no size, so it is counted as it comes."""
    messages: list[Message] = []
    size = 0
    while not messages or messages[-1].get("more_body"):
        messages.append(await receive())
        size += len(messages[-1].get("body", b""))
        _check_size(size, limit)
    messages.reverse()

    async def again() -> Message:
        return messages.pop() if messages else await receive()

    return again
