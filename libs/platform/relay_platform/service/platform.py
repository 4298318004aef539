"""The connections and stores that a service is given, and the HTTP probes that report on them.

`run_service` builds one `Platform` for each process, and passes it to the service's `main`.
"""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from hmac import compare_digest
from typing import Any

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relay_platform import metrics
from relay_platform.bus.client import Bus
from relay_platform.bus.commits import CommitAnnouncer
from relay_platform.log.blobs import PostgresBlobs
from relay_platform.log.deferred_work import DeferredWork
from relay_platform.log.event_log import EventLog
from relay_platform.log.snapshots import PostgresSnapshots
from relay_platform.log.stores import Stores
from relay_platform.logging import logger
from relay_platform.outages import OUTAGE_ERRORS, stopping_error
from relay_platform.postgres import database
from relay_proto.errors import NotFound, RelayError, Unauthenticated, Unavailable
from relay_proto.runs.commands import RunValidators
from relay_proto.streams import Command, Origin


class Platform:
    """A service's database, bus and event log, and its state from start to drain."""

    def __init__(self, pool: database.Database) -> None:
        self.database = pool
        self.blobs = PostgresBlobs(pool)
        self.bus = Bus(self.blobs)
        self.announce = CommitAnnouncer(self.bus).announce
        self.log = EventLog(pool, self.announce)
        self.stores = Stores(self.log, self.blobs, partial(PostgresSnapshots, pool))
        self.app: ASGIApp | None = None
        """The service's own HTTP app, if it has one. It answers every path but the probes."""
        self.gauges: Callable[[], Awaitable[bytes]] | None = None
        """Returns more metrics, in Prometheus's text format. It is called at each scrape."""
        # On a new connection, a load balancer can choose another replica.
        self.requests = OpenRequests(problem_response(stopping_error(), {"Connection": "close"}))
        self.on_drain: list[Callable[[], Awaitable[None]]] = []
        """Callbacks that each stop taking one kind of work, and finish the work in hand."""
        self.started = False
        self.draining = False

    async def run(self, *loops: Coroutine[Any, Any, object]) -> None:
        """Declare the service ready, and run its background loops until it is stopped."""
        await self.bus.nats.flush()
        # What start-up made lives for good, and need not be searched for cycles again.
        gc.freeze()
        # Collect seldom, but reach the old generations: what a cache drops dies there.
        gc.set_threshold(10_000, 0, 0)
        self.started = True
        logger.info("ready")
        await asyncio.gather(*loops, asyncio.Future())

    async def drain(self) -> None:
        """Stop taking work, and finish the work in hand.

        The bus is left last, since work under way may still be asked about, or cancelled.
        """
        self.draining = True
        await asyncio.gather(self.requests.drain(), *(finish() for finish in self.on_drain))
        await self.bus.drain()

    async def is_ready(self) -> bool:
        """Return whether the service has started, is not draining, and reaches both servers."""
        if self.draining:
            return False
        with suppress(*OUTAGE_ERRORS):
            async with asyncio.timeout(1):
                connected = self.started and self.bus.nats.is_connected
                return connected and bool(await self.database.fetchval("SELECT true"))
        return False

    async def metrics(self) -> Response:
        """Build the response to a Prometheus scrape."""
        return metrics.metrics_response(await self.gauges() if self.gauges else b"")


class OpenRequests:
    """Counts the HTTP requests that a service's app is answering, so that a drain can wait.

    `refuse` answers any request that the app will not finish.
    """

    def __init__(self, refuse: ASGIApp) -> None:
        self._refuse = refuse
        self._count = 0
        self._closed = False
        self._none_left = asyncio.Event()

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request to `app`, unless the drain has begun."""
        answered = False

        async def send_and_note(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        if self._closed:
            return await self._refuse(scope, receive, send)
        self._count += 1
        try:
            await app(scope, receive, send_and_note)
        except asyncio.CancelledError:
            if not answered:  # Uvicorn would answer 500, which no client repeats.
                await self._refuse(scope, receive, send)
            raise
        finally:
            self._count -= 1
            if self._closed and not self._count:
                self._none_left.set()

    async def drain(self) -> None:
        """Refuse new requests, and wait until the open ones are answered."""
        self._closed = True
        if self._count:
            await self._none_left.wait()


def with_probes(platform: Platform, metrics_token: SecretStr | None) -> ASGIApp:
    """Build the app that serves `/healthz`, `/readyz`, `/metrics` and the service's own app."""

    async def healthz(request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def readyz(request: Request) -> JSONResponse:
        ready = await platform.is_ready()
        return JSONResponse({"ready": ready}, status_code=200 if ready else 503)

    def may_scrape(scope: Scope) -> bool:
        if metrics_token:
            return _has_bearer_token(scope, metrics_token)
        # A service with an app has a public port, so there the app asks for a token of its own.
        return not platform.app

    async def other_paths(scope: Scope, receive: Receive, send: Send) -> None:
        is_scrape = scope["path"] == "/metrics" and platform.started
        if is_scrape and may_scrape(scope):
            response = await platform.metrics()
        elif platform.app:
            return await platform.requests.serve(platform.app, scope, receive, send)
        elif is_scrape:
            error = Unauthenticated("Send RELAY_METRICS_TOKEN as `Authorization: Bearer ...`.")
            response = problem_response(error, {"WWW-Authenticate": "Bearer"})
        elif platform.started:
            response = problem_response(NotFound("Only /healthz, /readyz and /metrics are here."))
        else:
            response = problem_response(Unavailable("The service is starting."))
        return await response(scope, receive, send)

    probes = [Route("/healthz", healthz), Route("/readyz", readyz)]
    return Router(probes, redirect_slashes=False, default=other_paths)


def problem_response(error: RelayError, headers: dict[str, str] | None = None) -> JSONResponse:
    """Return an error as an HTTP response with an RFC 9457 problem document."""
    problem = error.problem().model_dump()
    return JSONResponse(problem, error.status, headers, media_type="application/problem+json")


def deferred_work_on_spawners(bus: Bus) -> DeferredWork:
    """Build the `DeferredWork` of a service whose rules defer a flow's validators.

    Validators are users' code, which only a spawner may run.
    """

    async def send(origin: Origin, command: Command[Any]) -> Any:
        assert isinstance(command, RunValidators)
        answer, _ = await bus.request(origin, command, command.validators.pool)
        return answer

    return DeferredWork(send)


def _has_bearer_token(scope: Scope, token: SecretStr) -> bool:
    scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
    expected = token.get_secret_value().encode()
    return scheme.lower() == "bearer" and compare_digest(given.strip().encode(), expected)
