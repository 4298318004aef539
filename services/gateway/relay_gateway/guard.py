"""The middleware that every request passes before a route sees it or its body is read.

`Guard` checks the host, the origin, the token, the rate and the body's size, and leaves the
principal in `scope["auth"]`. It also cuts off a long response whose token is revoked meanwhile.
"""

import asyncio
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relay_gateway.console.paths import SIGN_IN, is_console
from relay_gateway.principals import Authenticator, MemberPrincipal, Principal
from relay_gateway.settings import GatewaySettings
from relay_platform.bus.client import as_relay_error
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.service.platform import problem_response
from relay_proto.errors import (
    Forbidden,
    LimitExceeded,
    RateLimited,
    RelayError,
    TooManyFailures,
    Unauthenticated,
)
from relay_proto.limits import limits

REDEEM_PATH = "/v1/invitations/redeem"
REVOCATION_CHECK_SECONDS = 1
MAX_KEYS = 100_000
"""The most tokens or addresses that are counted separately, which bounds the counters' memory."""

_BLOB_PREFIX = "/v1/blobs/"
_IMPORT_PATH = "/v1/import"
_HOOK_PATH = re.compile("/v1/hooks/[^/]+")
_BATCH_MEDIA_TYPE = "application/cloudevents-batch"
_REFUSAL_HEADERS: dict[type[RelayError], dict[str, str]] = {
    Unauthenticated: {"WWW-Authenticate": "Bearer"},
    TooManyFailures: {"Retry-After": "60"},
    RateLimited: {"Retry-After": "1"},
}


class Guard:
    """Wraps the app, and refuses a request that fails a check."""

    def __init__(
        self, app: ASGIApp, settings: GatewaySettings, authenticator: Authenticator
    ) -> None:
        self._app = app
        self._revocable_app = RevocationMiddleware(app, authenticator)
        self._authenticator = authenticator
        self._rate_limiter = RateLimiter()
        self._public_url = urlsplit(str(settings.public_url or ""))
        self._allowed_hosts = {host.strip().lower() for host in settings.allowed_hosts.split(",")}
        if self._public_url.hostname:
            self._allowed_hosts.add(self._public_url.hostname)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        path = scope["path"]
        try:
            self._check_host_and_origin(headers)
            principal = await self._authenticate(scope, headers.get("authorization", ""))
            scope["auth"] = principal
            receive = await _limit_body(path, headers, receive)
        except (RelayError, *OUTAGE_ERRORS) as error:
            await _refusal_response(as_relay_error(error))(scope, receive, send)
            return
        if principal == "stranger" and (path == SIGN_IN or not is_console(path)):
            send = self._count_failures(scope, receive, send)
        # Only a read is cut off: by the time that a write answers, it has been done.
        is_revocable = scope["method"] == "GET" and principal != "owner"
        app = self._revocable_app if is_revocable else self._app
        await app(scope, receive, send)

    def _check_host_and_origin(self, headers: Headers) -> None:
        """Keep a web page from reaching a gateway on loopback through the user's browser."""
        host = headers.get("host", "")
        try:
            hostname = urlsplit(f"//{host}").hostname
            origin = urlsplit(headers.get("origin", "")).netloc
        except ValueError:
            raise Forbidden("The Host or Origin header is malformed.") from None
        if hostname not in self._allowed_hosts:
            raise Forbidden(f"The host {hostname!r} is not in RELAY_ALLOWED_HOSTS.")
        if "origin" in headers and origin not in (host, self._public_url.netloc or host):
            raise Forbidden("Requests from another origin are refused.")

    async def _authenticate(self, scope: Scope, authorization: str) -> Principal:
        if _checks_own_credential(scope["method"], scope["path"]):
            return "stranger"
        try:
            principal = await self._authenticator.authenticate(authorization)
        except Unauthenticated:
            if authorization and (too_many := self._record_failure(scope)):
                raise too_many from None
            raise
        self._rate_limiter.admit(authorization.split()[-1], time.monotonic())
        return principal

    def _record_failure(self, scope: Scope) -> TooManyFailures | None:
        address, _ = scope.get("client") or ("", 0)
        return self._rate_limiter.record_failure(address, time.monotonic())

    def _count_failures(self, scope: Scope, receive: Receive, send: Send) -> Send:
        """Wrap `send`, so that a 401 from a route that checks its own credential is counted."""
        too_many = None

        async def send_unless_too_many(message: Message) -> None:
            nonlocal too_many
            if message.get("status") == 401:
                too_many = self._record_failure(scope)
                if too_many:
                    await _refusal_response(too_many)(scope, receive, send)
            if not too_many:
                await send(message)

        return send_unless_too_many


class RevocationMiddleware:
    """Ends a long response, such as a poll, a download or a stream, when its token is revoked.

    A response that has begun is left unfinished, so that no part can pass for the whole.
    """

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        checked_at = time.monotonic()
        has_begun = False
        is_revoked = False

        async def send_unless_revoked(message: Message) -> None:
            nonlocal checked_at, has_begun, is_revoked
            if not is_revoked and time.monotonic() > checked_at + REVOCATION_CHECK_SECONDS:
                is_revoked = await self._is_revoked(scope)
                checked_at = time.monotonic()
                if is_revoked:
                    timeout.reschedule(0)  # This cancels the route.
            if not is_revoked:
                has_begun = True
                await send(message)

        try:
            async with asyncio.timeout(None) as timeout:
                await self._app(scope, receive, send_unless_revoked)
        except TimeoutError:
            if not is_revoked:
                raise
        if is_revoked and not has_begun:
            error = Unauthenticated("The token has been revoked. Ask an owner for another.")
            await _refusal_response(error)(scope, receive, send)

    async def _is_revoked(self, scope: Scope) -> bool:
        principal = scope["auth"]  # Read late, since the console sets it from its session.
        if isinstance(principal, MemberPrincipal):
            with suppress(*OUTAGE_ERRORS):
                return not await self._authenticator.active_member(principal.stream)
        return False


@dataclass
class WindowCounter:
    """Counts keys in fixed windows of time, and starts afresh with each window."""

    seconds: int
    window_number: int = 0
    counts: Counter[str] = field(default_factory=Counter)

    def count(self, key: str, now: float) -> int:
        """Count `key`, and return its count in this window. Keys past `MAX_KEYS` share a count."""
        window_number = int(now // self.seconds)
        if window_number != self.window_number:
            self.window_number = window_number
            self.counts = Counter()
        if key not in self.counts and len(self.counts) >= MAX_KEYS:
            key = ""
        self.counts[key] += 1
        return self.counts[key]


class RateLimiter:
    """Limits requests by token, and wrong credentials by address. Each replica counts alone."""

    def __init__(self) -> None:
        self._requests = WindowCounter(seconds=1)
        self._failures = WindowCounter(seconds=60)

    def admit(self, credential: str, now: float) -> None:
        """Count a request, and raise `RateLimited` if the token has made too many this second."""
        if self._requests.count(credential, now) > limits().requests_per_second:
            limit = limits().describe("requests_per_second")
            raise RateLimited(f"This token's requests in one second are over {limit}. Try again.")

    def record_failure(self, address: str, now: float) -> TooManyFailures | None:
        """Count a wrong credential, and return an error if the address has sent too many.

        This is called only once a credential has proved wrong, so it never holds up a right one.
        """
        if self._failures.count(address, now) <= limits().failed_sign_ins:
            return None
        return TooManyFailures(
            "That credential is wrong, and this address's wrong ones in a minute are over "
            f"{limits().describe('failed_sign_ins')}. A right one still works."
        )


def check_blob_size(size: int) -> None:
    """Refuse a blob's upload once it has grown past the limit."""
    _check_size(size, _blob_limit_name())


def _refusal_response(error: RelayError) -> ASGIApp:
    return problem_response(error, _REFUSAL_HEADERS.get(type(error)))


def _checks_own_credential(method: str, path: str) -> bool:
    """Tell whether the route takes an invitation's code, a hook's signature or a session cookie."""
    if is_console(path):
        return True
    return method == "POST" and (path == REDEEM_PATH or bool(_HOOK_PATH.fullmatch(path)))


async def _limit_body(path: str, headers: Headers, receive: Receive) -> Receive:
    """Refuse a body that is too large, and return the `receive` from which to read it."""
    limit_name = _body_limit_name(path, headers)
    _check_size(int(headers.get("content-length", 0)), limit_name)
    route_counts_bytes = path.startswith(_BLOB_PREFIX) or path == _IMPORT_PATH
    if "transfer-encoding" in headers and not route_counts_bytes:
        return await _buffer_body(receive, limit_name)
    return receive


def _body_limit_name(path: str, headers: Headers) -> str:
    if path.startswith(_BLOB_PREFIX):
        return _blob_limit_name()
    if path == _IMPORT_PATH:
        return "import_bytes"
    is_batch = headers.get("content-type", "").lower().startswith(_BATCH_MEDIA_TYPE)
    is_event = (path == "/v1/events" and not is_batch) or _HOOK_PATH.fullmatch(path)
    return "event_bytes" if is_event else "request_bytes"


def _blob_limit_name() -> str:
    """Pick the larger limit. A blob's purpose is not known yet, and is checked where it is used."""
    return "bundle_bytes" if limits().bundle_bytes > limits().artifact_bytes else "artifact_bytes"


def _check_size(size: int, limit_name: str) -> None:
    if size > getattr(limits(), limit_name):
        raise LimitExceeded(f"The request's body is over {limits().describe(limit_name)}.")


async def _buffer_body(receive: Receive, limit_name: str) -> Receive:
    """Read a chunked body, which declares no size, counting its bytes as they come."""
    messages: list[Message] = []
    size = 0
    while not messages or messages[-1].get("more_body"):
        messages.append(await receive())
        size += len(messages[-1].get("body", b""))
        _check_size(size, limit_name)
    messages.reverse()

    async def receive_buffered() -> Message:
        return messages.pop() if messages else await receive()

    return receive_buffered
