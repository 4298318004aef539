"""HTTP to the gateway. A request keeps its `Idempotency-Key`, and is repeated across an outage."""

import asyncio
import logging
import math
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import httpx2
from pydantic import PositiveFloat, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from relay.stack import TargetStack
from relay_proto import http, jsontext
from relay_proto.errors import (
    CHECK_THE_STACK,
    InvalidRequest,
    InvalidSettings,
    LimitExceeded,
    Problem,
    RelayError,
    Unavailable,
)
from relay_proto.http import UNPROXIED
from relay_proto.limits import limits, read_settings
from relay_proto.streams import new_id
from relay_proto.traces import TraceContext

ResultT = TypeVar("ResultT")

ANSWER_SECONDS, CONNECT_SECONDS = 30, 5
FIRST_CONTACT_SECONDS = 5
"""A remote gateway that has never answered is more likely misnamed than restarting."""
WATCH_SECONDS = 1
OUTAGES = (Unavailable, httpx2.TransportError)


class CallerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RELAY_")

    patience_seconds: PositiveFloat = 60
    """How long a request is repeated in an outage. Following a run outlasts any crash."""


class Connection:
    """Its requests may overlap, and come from any event loop."""

    def __init__(
        self,
        target: TargetStack,
        workspace: str,
        logger: logging.Logger,
        timeout: float | None = None,
    ) -> None:
        """A `timeout` bounds both the wait for an answer, and the repeats in an outage."""
        self._target, self._workspace, self._logger = target, workspace, logger
        self._timeout = timeout
        self.url = ""
        self._reached = self._told_of_stop = False
        self._is_relay = not target.is_remote
        self._outage_began: float | None = None
        self._token, self._answered_at = "", -math.inf

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        following: bool = False,
        held: float = 0,
    ) -> httpx2.Response:
        fixed = {http.IDEMPOTENCY_KEY: new_id(), "Content-Type": "application/json"}

        async def send() -> httpx2.Response:
            async with self.stream(
                method, path, params, content, {**fixed, **(headers or {})}, held
            ) as r:
                await r.aread()
                return r

        return await self.persist(send, following)

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        content: bytes | AsyncIterator[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        held: float = 0,
    ) -> AsyncIterator[httpx2.Response]:
        """One try. `held` is how long the gateway may stay silent on purpose."""
        if not self._is_still_stopping():
            self.url, self._token = await self._target.find(self._logger, again=bool(self.url))
        query = {name: value for name, value in (params or {}).items() if value is not None}
        ours = {"Authorization": f"Bearer {self._token}", http.WORKSPACE: self._workspace}
        if caller := TraceContext.parse(os.environ.get("TRACEPARENT")):
            ours["traceparent"] = caller.traceparent
        seconds = self._timeout or ANSWER_SECONDS
        async with borrow_client(self._target.is_remote) as client:
            try:
                request = client.build_request(
                    method,
                    self.url + path,
                    params=query or None,
                    content=content,
                    headers={**ours, **(headers or {})},
                    timeout=httpx2.Timeout(seconds + held, connect=min(seconds, CONNECT_SECONDS)),
                )
            except httpx2.InvalidURL as error:
                raise InvalidSettings(f"Cannot use RELAY_URL: {error}.") from None
            response = await client.send(request, stream=True)
            try:
                self._reached = True
                if not response.is_success:
                    raise _refusal(response, await response.aread(), self._is_relay)
                self._is_relay, self._outage_began = True, None
                self._answered_at = time.monotonic()
                yield response
            finally:
                await response.aclose()

    def _is_still_stopping(self) -> bool:
        """The gateway outlives the sign that `relay down` leaves, and still ends silent leases."""
        lately = time.monotonic() - self._answered_at < ANSWER_SECONDS
        return lately and self._outage_began is None and self._target.was_stopped()

    async def watch_supervisor(self) -> None:
        """An open stream makes no request, so it would miss a crash that spares the gateway."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            try:
                if self.url:
                    await self._target.find(self._logger, again=True)
            except Unavailable:
                continue
            except RelayError as error:
                self._logger.warning("%s", error)
                return

    async def persist(self, call: Callable[[], Awaitable[ResultT]], following: bool) -> ResultT:
        failed_at = None
        while True:
            try:
                return await call()
            except OUTAGES as error:
                failed_at = failed_at or time.monotonic()
                await self.wait_out(error, following, None if following else failed_at)

    async def wait_out(self, error: Exception, following: bool, since: float | None = None) -> None:
        """Pause before the next try, or give up. Whoever follows a run outlasts any crash.

        A request counts `since` its own first failure: others may have failed for long, or got by.
        """
        if self._outage_began is None:
            self._outage_began = time.monotonic()
            self._logger.debug("Waiting for Relay to answer: %r", error)
        lasted = time.monotonic() - (since or self._outage_began)
        if self._target.was_stopped() and not self._told_of_stop:
            self._told_of_stop = True
            self._logger.warning("The local stack was stopped. Waiting for `relay up`.")
        if lasted >= self._patience(error, following):
            if isinstance(error, Unavailable):
                raise error
            advice = "Check RELAY_URL." if self._target.is_remote else "See `relay status`."
            place = httpx2.URL(self.url).netloc.decode()
            cause = str(error) or type(error).__name__
            raise Unavailable(f"Relay at {place} does not answer ({cause}). {advice}") from None
        await asyncio.sleep(min(0.05 + lasted / 4, 0.5))

    def _patience(self, error: Exception, following: bool) -> float:
        if following and not self._target.was_stopped():
            return math.inf
        if self._timeout and isinstance(error, httpx2.ReadTimeout):
            return 0
        patience = self._timeout or read_settings(CallerSettings).patience_seconds
        if self._target.is_remote and not self._reached:
            return min(patience, self._target.starter.timeout or math.inf, FIRST_CONTACT_SECONDS)
        return patience


@asynccontextmanager
async def connect(
    target: TargetStack, workspace: str, logger: logging.Logger, timeout: float | None = None
) -> AsyncIterator[Connection]:
    async with keep_clients(target.is_remote):
        connection = Connection(target, workspace, logger, timeout)
        watch = asyncio.create_task(connection.watch_supervisor())
        try:
            yield connection
        finally:
            watch.cancel()


def json_body(body: Mapping[str, Any]) -> bytes:
    """The gateway would hang up on one that is too large, which looks like an outage."""
    try:
        content = jsontext.dump(body).encode()
    except TypeError as error:
        raise InvalidRequest(f"{error}. Pass a name, a text or plain data in its place.") from None
    if len(content) > limits().request_bytes:
        raise LimitExceeded(
            f"The request is over {limits().describe('request_bytes')}. "
            "Put large data in a file, and pass its path."
        )
    return content


def _refusal(response: httpx2.Response, body: bytes, is_relay: bool) -> RelayError:
    try:
        return RelayError.of(Problem.model_validate_json(body))
    except ValidationError:
        # An HTTP server that is stopping answers the requests that it cuts off with a bare 500.
        if is_relay and response.status_code == 500:
            return Unavailable(f"The gateway dropped the request. {CHECK_THE_STACK}")
        kind = Unavailable if response.status_code in (502, 503, 504) else InvalidSettings
        return kind(
            f"{response.url.netloc.decode()} answered {response.status_code}, and not as Relay "
            "does. Check RELAY_URL."
        )


_KEPT_OPEN = httpx2.Limits(keepalive_expiry=60)
"""Less than the gateway's 75 s, so that it never closes a connection as a request sets out."""


@dataclass
class _Shelf:
    idle: list[httpx2.AsyncClient] = field(default_factory=list)
    users: int = 0


_shelves: dict[tuple[asyncio.AbstractEventLoop, bool], _Shelf] = {}


@asynccontextmanager
async def keep_clients(remote: bool) -> AsyncIterator[list[httpx2.AsyncClient]]:
    """Meanwhile, a client that is handed back stays open."""
    key = (asyncio.get_running_loop(), remote)
    shelf = _shelves.setdefault(key, _Shelf())
    shelf.users += 1
    try:
        yield shelf.idle
    finally:
        shelf.users -= 1
        if not shelf.users:
            for idle in _shelves.pop(key).idle:
                await idle.aclose()


@asynccontextmanager
async def borrow_client(remote: bool) -> AsyncIterator[httpx2.AsyncClient]:
    async with keep_clients(remote) as idle:
        client = idle.pop() if idle else _new_client(remote)
        try:
            yield client
        finally:
            idle.append(client)


def _new_client(remote: bool) -> httpx2.AsyncClient:
    """The local stack speaks plain HTTP on loopback: no proxy applies, and no certificate."""
    return httpx2.AsyncClient(
        limits=_KEPT_OPEN, trust_env=remote, mounts=UNPROXIED, verify=remote or _trust_nobody()
    )


@cache
def _trust_nobody() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
