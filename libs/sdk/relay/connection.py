"""HTTP to the gateway. A request keeps its `Idempotency-Key`, and is repeated across an outage."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx2
from pydantic import PositiveFloat, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from relay.endpoints import find_endpoint, is_remote, was_stopped
from relay.http_clients import borrow_client
from relay_proto import http
from relay_proto.errors import InvalidSettings, Problem, RelayError, Unavailable
from relay_proto.limits import from_environment
from relay_proto.messages import new_id

ResultT = TypeVar("ResultT")

FIRST_CONTACT_SECONDS = 5
"""A remote gateway that has never answered is more likely misnamed than restarting."""
WATCH_SECONDS = 1
_OUTAGES = (Unavailable, httpx2.TransportError)


class _Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RELAY_")

    patience_seconds: PositiveFloat = 60


class Connection:
    def __init__(self, client: httpx2.AsyncClient, workspace: str, logger: logging.Logger) -> None:
        self._client, self._workspace, self._logger = client, workspace, logger
        self._url = ""
        self._reached = self._told_of_stop = False
        self._is_relay = not is_remote()
        self._outage_began: float | None = None

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        following: bool = False,
    ) -> httpx2.Response:
        fixed = {http.IDEMPOTENCY_KEY: new_id(), "Content-Type": "application/json"}

        async def send() -> httpx2.Response:
            async with self.stream(
                method, path, params, content, {**fixed, **(headers or {})}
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
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """One try."""
        self._url, token = await find_endpoint(self._logger, again=bool(self._url))
        query = {name: value for name, value in (params or {}).items() if value is not None}
        ours = {"Authorization": f"Bearer {token}", http.WORKSPACE: self._workspace}
        try:
            request = self._client.build_request(
                method,
                self._url + path,
                params=query or None,
                content=content,
                headers={**ours, **(headers or {})},
            )
        except httpx2.InvalidURL as error:
            raise InvalidSettings(f"Cannot use RELAY_URL: {error}.") from None
        response = await self._client.send(request, stream=True)
        try:
            self._reached = True
            if not response.is_success:
                raise _refusal(response, await response.aread(), self._is_relay)
            self._is_relay, self._outage_began = True, None
            yield response
        finally:
            await response.aclose()

    async def watch_supervisor(self) -> None:
        """An open stream makes no request, so it would miss a crash that spares the gateway."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            try:
                if self._url:
                    await find_endpoint(self._logger, again=True)
            except Unavailable:
                continue
            except RelayError as error:
                self._logger.warning("%s", error)
                return

    async def persist(self, call: Callable[[], Awaitable[ResultT]], following: bool) -> ResultT:
        while True:
            try:
                return await call()
            except _OUTAGES as error:
                await self.wait_out(error, following)

    async def wait_out(self, error: Exception, following: bool) -> None:
        """Pause before the next try, or give up. Whoever follows a run outlasts any crash."""
        if self._outage_began is None:
            self._outage_began = time.monotonic()
            self._logger.debug("Waiting for Relay to answer: %r", error)
        if was_stopped() and not self._told_of_stop:
            self._told_of_stop = True
            self._logger.warning("The local stack was stopped. Waiting for `relay up`.")
        lasted = time.monotonic() - self._outage_began
        patience = from_environment(_Settings).patience_seconds
        if following and not was_stopped():
            patience = math.inf
        elif is_remote() and not self._reached:
            patience = min(patience, FIRST_CONTACT_SECONDS)
        if lasted >= patience:
            if isinstance(error, Unavailable):
                raise error
            advice = "Check RELAY_URL." if is_remote() else "See `relay status`."
            place = httpx2.URL(self._url).netloc.decode()
            cause = str(error) or type(error).__name__
            raise Unavailable(f"Relay at {place} does not answer ({cause}). {advice}") from None
        await asyncio.sleep(min(0.05 + lasted / 4, 0.5))


@asynccontextmanager
async def connect(workspace: str, logger: logging.Logger) -> AsyncIterator[Connection]:
    async with borrow_client(is_remote()) as client:
        connection = Connection(client, workspace, logger)
        watch = asyncio.create_task(connection.watch_supervisor())
        try:
            yield connection
        finally:
            watch.cancel()


def _refusal(response: httpx2.Response, body: bytes, is_relay: bool) -> RelayError:
    try:
        return RelayError.of(Problem.model_validate_json(body))
    except ValidationError:
        # An HTTP server that is stopping answers the requests that it cuts off with a bare 500.
        if is_relay and response.status_code == 500:
            return Unavailable("The gateway dropped the request. See `relay status`.")
        kind = Unavailable if response.status_code in (502, 503, 504) else InvalidSettings
        return kind(
            f"{response.url.netloc.decode()} answered {response.status_code}, and not as Relay "
            "does. Check RELAY_URL."
        )
