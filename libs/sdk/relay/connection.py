"""Sends HTTP requests to the gateway, and repeats them across an outage.

Every client in the SDK and the CLI goes through a `Connection`. A request keeps its
`Idempotency-Key` when it is repeated, so the gateway carries it out only once.
"""

import asyncio
import logging
import math
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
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
from relay_proto.limits import limits, read_settings
from relay_proto.streams import new_id
from relay_proto.traces import TraceContext

ResultT = TypeVar("ResultT")

LOGGER = logging.getLogger("relay")
"""Where the SDK logs, unless the caller gives a logger."""

ANSWER_SECONDS = 30
CONNECT_SECONDS = 5
FIRST_CONTACT_SECONDS = 5
"""The wait for a remote gateway that has never answered. It is more likely misnamed than down."""
KEEPALIVE_SECONDS = 60
"""Less than the gateway's 75 s, so that the gateway never closes a connection about to be used."""
SUPERVISOR_CHECK_SECONDS = 1

OUTAGES = (Unavailable, httpx2.TransportError)
"""The errors after which a request is repeated."""
READ_LATEST = {http.POSITION: http.LATEST}
"""The header with which a read waits until the read models have all that was stored before it."""


class CallerSettings(BaseSettings):
    """The environment variables that the SDK and the CLI read."""

    model_config = SettingsConfigDict(env_prefix="RELAY_")

    patience_seconds: PositiveFloat = 60
    """How long a request is repeated in an outage. Following a run outlasts any crash."""


class Connection:
    """One caller's connection to a workspace. Requests may overlap, and come from any event loop.

    A `timeout` bounds both the wait for an answer and the repeats in an outage. A request that is
    `following` something, such as a run, waits out any crash, however long.
    """

    def __init__(
        self,
        target: TargetStack,
        workspace: str,
        logger: logging.Logger,
        timeout: float | None = None,
    ) -> None:
        self._target = target
        self._workspace = workspace
        self._logger = logger
        self._timeout = timeout
        self.url = ""
        self._token = ""
        self._was_reached = False
        self._is_known_to_be_relay = not target.is_remote
        self._answered_at = -math.inf
        self._outage_began: float | None = None
        self._has_warned_of_stop = False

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
        """Send a request until it is answered, and return the whole response.

        `held` is how many seconds the gateway may stay silent on purpose, as in a long poll.
        """
        all_headers = {
            http.IDEMPOTENCY_KEY: new_id(),
            "Content-Type": "application/json",
            **(headers or {}),
        }

        async def send() -> httpx2.Response:
            async with self.stream(method, path, params, content, all_headers, held) as response:
                await response.aread()
                return response

        return await self.retry_on_outage(send, following)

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
        """Send a request once, and yield the response unread. Raise a refusal as a `RelayError`."""
        if not self._is_still_stopping():
            self.url, self._token = await self._target.find(self._logger, again=bool(self.url))
        query = {name: value for name, value in (params or {}).items() if value is not None}
        seconds = self._timeout or ANSWER_SECONDS
        async with shared_client(self._target.is_remote) as client:
            try:
                request = client.build_request(
                    method,
                    self.url + path,
                    params=query or None,
                    content=content,
                    headers={**self._standard_headers(), **(headers or {})},
                    timeout=httpx2.Timeout(seconds + held, connect=min(seconds, CONNECT_SECONDS)),
                )
            except httpx2.InvalidURL as error:
                raise InvalidSettings(f"Cannot use RELAY_URL: {error}.") from None
            response = await client.send(request, stream=True)
            try:
                self._was_reached = True
                if not response.is_success:
                    raise _refusal(response, await response.aread(), self._is_known_to_be_relay)
                self._is_known_to_be_relay = True
                self._outage_began = None
                self._answered_at = time.monotonic()
                yield response
            finally:
                await response.aclose()

    async def retry_on_outage(
        self, call: Callable[[], Awaitable[ResultT]], following: bool
    ) -> ResultT:
        """Repeat `call` until it returns, or until the outage has lasted too long."""
        failed_at = None
        while True:
            try:
                return await call()
            except OUTAGES as error:
                failed_at = failed_at or time.monotonic()
                await self.pause_or_give_up(error, following, None if following else failed_at)

    async def pause_or_give_up(
        self, error: Exception, following: bool, since: float | None = None
    ) -> None:
        """Sleep before the next try, or raise `Unavailable` if the outage has lasted too long.

        A single request passes the time of its own first failure as `since`. The connection's
        clock would not do: other requests may have failed for long, or have got through.
        """
        if self._outage_began is None:
            self._outage_began = time.monotonic()
            self._logger.debug("Waiting for Relay to answer: %r", error)
        lasted = time.monotonic() - (since or self._outage_began)
        if self._target.was_stopped() and not self._has_warned_of_stop:
            self._has_warned_of_stop = True
            self._logger.warning("The local stack was stopped. Waiting for `relay up`.")
        if lasted >= self._patience_seconds(error, following):
            if isinstance(error, Unavailable):
                raise error
            advice = "Check RELAY_URL." if self._target.is_remote else "See `relay status`."
            address = httpx2.URL(self.url).netloc.decode()
            cause = str(error) or type(error).__name__
            raise Unavailable(f"Relay at {address} does not answer ({cause}). {advice}") from None
        await asyncio.sleep(min(0.05 + lasted / 4, 0.5))

    async def watch_supervisor(self) -> None:
        """Restart the local stack whenever its supervisor dies.

        Each request checks that too. But an open stream makes no request, and so would miss a
        crash that spares the gateway.
        """
        while True:
            await asyncio.sleep(SUPERVISOR_CHECK_SECONDS)
            try:
                if self.url:
                    await self._target.find(self._logger, again=True)
            except Unavailable:
                continue
            except RelayError as error:
                self._logger.warning("%s", error)
                return

    def _standard_headers(self) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self._token}", http.WORKSPACE: self._workspace}
        if trace := TraceContext.parse(os.environ.get("TRACEPARENT")):
            headers["traceparent"] = trace.traceparent
        return headers

    def _is_still_stopping(self) -> bool:
        """Return whether `relay down` has begun while the gateway still answers.

        The gateway outlives the endpoint file, and still ends the client leases that fall silent.
        So requests must go on reaching it at its last address.
        """
        answered_lately = time.monotonic() - self._answered_at < ANSWER_SECONDS
        return answered_lately and self._outage_began is None and self._target.was_stopped()

    def _patience_seconds(self, error: Exception, following: bool) -> float:
        if following and not self._target.was_stopped():
            return math.inf
        if self._timeout and isinstance(error, httpx2.ReadTimeout):
            return 0
        patience = self._timeout or read_settings(CallerSettings).patience_seconds
        if self._target.is_remote and not self._was_reached:
            return min(patience, self._target.starter.timeout or math.inf, FIRST_CONTACT_SECONDS)
        return patience


@asynccontextmanager
async def connect(
    target: TargetStack, workspace: str, logger: logging.Logger, timeout: float | None = None
) -> AsyncIterator[Connection]:
    """Open a connection. Until the block ends, sockets stay open and a crashed stack restarts."""
    async with shared_client(target.is_remote):
        connection = Connection(target, workspace, logger, timeout)
        watch = asyncio.create_task(connection.watch_supervisor())
        try:
            yield connection
        finally:
            watch.cancel()


def json_body(body: Mapping[str, Any]) -> bytes:
    """Encode a request's body, and refuse one that is too large.

    The gateway would hang up on such a body, which looks like an outage.
    """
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
    """Return the error that an unsuccessful response stands for, whoever sent the response."""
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


@dataclass
class _SharedClient:
    client: httpx2.AsyncClient
    users: int = 0


_shared_clients: dict[tuple[asyncio.AbstractEventLoop, bool], _SharedClient] = {}


@asynccontextmanager
async def shared_client(remote: bool) -> AsyncIterator[httpx2.AsyncClient]:
    """Yield the running event loop's one HTTP client. The last user to leave closes the client.

    Sockets belong to the loop that opened them, so each loop needs a client of its own. Closing
    the client here means that users have nothing to close, even across `asyncio.run` calls.
    """
    key = (asyncio.get_running_loop(), remote)
    if key not in _shared_clients:
        _shared_clients[key] = _SharedClient(_new_client(remote))
    shared = _shared_clients[key]
    shared.users += 1
    try:
        yield shared.client
    finally:
        shared.users -= 1
        if not shared.users:
            del _shared_clients[key]
            await shared.client.aclose()


def _new_client(remote: bool) -> httpx2.AsyncClient:
    # The local stack speaks plain HTTP on loopback, so no proxy applies, and no certificate.
    # Connections are not capped, since long polls would otherwise hold up every other request.
    return httpx2.AsyncClient(
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEPALIVE_SECONDS),
        trust_env=remote,
        mounts=http.UNPROXIED,
        verify=True if remote else _empty_ssl_context(),
    )


@cache
def _empty_ssl_context() -> ssl.SSLContext:
    """Return a context that trusts nobody, which spares loading the system's certificates."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
