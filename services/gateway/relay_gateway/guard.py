"""What every request must pass before a route sees it, or anything reads its body."""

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

MAX_KEYS = 100_000


@dataclass
class WindowCounter:
    seconds: int
    number: int = 0
    counts: Counter[str] = field(default_factory=Counter)

    def count(self, key: str, now: float) -> int:
        """How often `key` has come in this window. Past so many keys, the rest share one count."""
        if (number := int(now // self.seconds)) != self.number:
            self.number, self.counts = number, Counter()
        key = key if key in self.counts or len(self.counts) < MAX_KEYS else ""
        self.counts[key] += 1
        return self.counts[key]


class RateLimiter:
    def __init__(self) -> None:
        self._requests, self._failures = WindowCounter(1), WindowCounter(60)

    def admit(self, credential: str, now: float) -> None:
        if self._requests.count(credential, now) > limits().requests_per_second:
            limit = limits().describe("requests_per_second")
            raise RateLimited(f"This token's requests in one second are over {limit}. Try again.")

    def after_failure(self, address: str, now: float) -> TooManyFailures | None:
        """Asked only once a credential has proved wrong, so it never holds up a right one."""
        if self._failures.count(address, now) <= limits().failed_sign_ins:
            return None
        return TooManyFailures(
            "That credential is wrong, and this address's wrong ones in a minute are over "
            f"{limits().describe('failed_sign_ins')}. A right one still works."
        )


REVOCATION_CHECK_SECONDS = 1


class UntilRevoked:
    def __init__(self, app: ASGIApp, tokens: Authenticator) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """An answer that has begun is left unfinished, so that no part can pass for the whole."""
        checked_at, has_begun, is_revoked = time.monotonic(), False, False

        async def checking(message: Message) -> None:
            nonlocal checked_at, has_begun, is_revoked
            if not is_revoked and time.monotonic() > checked_at + REVOCATION_CHECK_SECONDS:
                is_revoked, checked_at = await self._is_revoked(scope), time.monotonic()
                if is_revoked:
                    answering.reschedule(0)
            if not is_revoked:
                has_begun = True
                await send(message)

        try:
            async with asyncio.timeout(None) as answering:
                await self._app(scope, receive, checking)
        except TimeoutError:
            if not is_revoked:
                raise
        if is_revoked and not has_begun:
            revoked = Unauthenticated("The token has been revoked. Ask an owner for another.")
            await problem_response(revoked, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    async def _is_revoked(self, scope: Scope) -> bool:
        who = scope["auth"]  # Read late, since the console sets it from its session.
        with suppress(*OUTAGE_ERRORS):
            return isinstance(who, MemberPrincipal) and not await self._tokens.member(who.stream)
        return False


REDEEM_PATH = "/v1/invitations/redeem"
_HOOK_PATH = re.compile("/v1/hooks/[^/]+")
_BATCH = "application/cloudevents-batch"


class Guard:
    def __init__(self, app: ASGIApp, settings: GatewaySettings, tokens: Authenticator) -> None:
        self._app, self._tokens = app, tokens
        self._hosts = {host.strip().lower() for host in settings.allowed_hosts.split(",")}
        self._public = urlsplit(str(settings.public_url or ""))
        self._hosts |= {self._public.hostname} if self._public.hostname else set()
        self._rates, self._until_revoked = RateLimiter(), UntilRevoked(app, tokens)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            self._check_site(headers)
            scope["auth"] = who = await self._identify(scope, headers.get("authorization", ""))
            is_blob = scope["path"].startswith("/v1/blobs/")
            limit = _blob_limit() if is_blob else _body_limit(scope["path"], headers)
            limit = "import_bytes" if (is_import := scope["path"] == "/v1/import") else limit
            _check_size(int(headers.get("content-length", 0)), limit)
            if not (is_blob or is_import) and "transfer-encoding" in headers:
                receive = await _buffered(receive, limit)
        except (RelayError, *OUTAGE_ERRORS) as raised:
            await _refusing(as_relay_error(raised))(scope, receive, send)
            return
        if who == "stranger" and (scope["path"] == SIGN_IN or not is_console(scope["path"])):
            send = self._counting_failures(scope, receive, send)
        is_revocable = scope["method"] == "GET" and who != "owner"  # A write has been done by then.
        await (self._until_revoked if is_revocable else self._app)(scope, receive, send)

    async def _identify(self, scope: Scope, authorization: str) -> Principal:
        if _has_another_credential(scope["method"], scope["path"]):
            return "stranger"
        try:
            who = await self._tokens.identify(authorization)
        except Unauthenticated as wrong:
            raise (self._after_failure(scope) if authorization else None) or wrong from None
        self._rates.admit(authorization.split()[-1], time.monotonic())
        return who

    def _after_failure(self, scope: Scope) -> RelayError | None:
        address, _ = scope.get("client") or ("", 0)
        return self._rates.after_failure(address, time.monotonic())

    def _counting_failures(self, scope: Scope, receive: Receive, send: Send) -> Send:
        """For the routes that check a credential of their own, and answer 401 to a wrong one."""
        too_many = None

        async def counting(message: Message) -> None:
            nonlocal too_many
            if message.get("status") == 401 and (too_many := self._after_failure(scope)):
                await _refusing(too_many)(scope, receive, send)
            if not too_many:
                await send(message)

        return counting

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
        if "origin" in headers and origin not in (host, self._public.netloc or host):
            raise Forbidden("Requests from another origin are refused.")


def _refusing(error: RelayError) -> ASGIApp:
    headers = {
        Unauthenticated: {"WWW-Authenticate": "Bearer"},
        TooManyFailures: {"Retry-After": "60"},
        RateLimited: {"Retry-After": "1"},
    }
    return problem_response(error, headers.get(type(error)))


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
        raise LimitExceeded(f"The request's body is over {limits().describe(limit)}.")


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
