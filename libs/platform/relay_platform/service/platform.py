"""TODO: what this module holds."""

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


class OpenRequests:
    """Those that a service's app is answering. `turn_away` answers any that it will not finish."""

    def __init__(self, turn_away: ASGIApp) -> None:
        self._turn_away = turn_away
        self._count, self._closed = 0, False
        self._none_left = asyncio.Event()

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def noting(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        if self._closed:
            return await self._turn_away(scope, receive, send)
        self._count += 1
        try:
            await app(scope, receive, noting)
        except asyncio.CancelledError:
            if not answered:  # Uvicorn would answer 500, which no client repeats.
                await self._turn_away(scope, receive, send)
            raise
        finally:
            self._count -= 1
            if self._closed and not self._count:
                self._none_left.set()

    async def drain(self) -> None:
        self._closed = True
        if self._count:
            await self._none_left.wait()


class Platform:
    """What a service is given."""

    def __init__(self, pool: database.Database) -> None:
        self.database = pool
        self.blobs = PostgresBlobs(pool)
        self.bus = Bus(self.blobs)
        self.announce = CommitAnnouncer(self.bus).announce
        self.log = EventLog(pool, self.announce)
        self.stores = Stores(self.log, self.blobs, partial(PostgresSnapshots, pool))
        self.app: ASGIApp | None = None
        """Answers every path but the probes."""
        self.gauges: Callable[[], Awaitable[bytes]] | None = None
        """Metrics that are looked up at each scrape."""
        # On a new connection, a load balancer can choose another replica.
        self.requests = OpenRequests(problem_response(stopping_error(), {"Connection": "close"}))
        self.on_drain: list[Callable[[], Awaitable[None]]] = []
        """Each stops taking one kind of work, and returns when what it had is finished."""
        self.started = self.draining = False

    async def run(self, *duties: Coroutine[Any, Any, object]) -> None:
        """Declare the service ready, and see to its duties until it is stopped."""
        await self.bus.nats.flush()
        # What start-up made lives for good, and need not be searched for cycles again.
        gc.freeze()
        # Collect seldom, but reach the old generations: what a cache drops dies there.
        gc.set_threshold(10_000, 0, 0)
        self.started = True
        logger.info("ready")
        await asyncio.gather(*duties, asyncio.Future())

    async def drain(self) -> None:
        """The bus is left last, since work under way may still be asked about, or cancelled."""
        self.draining = True
        await asyncio.gather(self.requests.drain(), *(finish() for finish in self.on_drain))
        await self.bus.drain()

    async def is_ready(self) -> bool:
        if self.draining:
            return False
        with suppress(*OUTAGE_ERRORS):
            async with asyncio.timeout(1):
                connected = self.started and self.bus.nats.is_connected
                return connected and bool(await self.database.fetchval("SELECT true"))
        return False

    async def metrics(self) -> Response:
        return metrics.metrics_response(await self.gauges() if self.gauges else b"")


def problem_response(error: RelayError, headers: dict[str, str] | None = None) -> JSONResponse:
    problem = error.problem().model_dump()
    return JSONResponse(problem, error.status, headers, media_type="application/problem+json")


def _bears(scope: Scope, token: SecretStr) -> bool:
    scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
    wanted = token.get_secret_value().encode()
    return scheme.lower() == "bearer" and compare_digest(given.strip().encode(), wanted)


def with_probes(platform: Platform, metrics_token: SecretStr | None) -> ASGIApp:
    async def healthz(request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def readyz(request: Request) -> JSONResponse:
        ready = await platform.is_ready()
        return JSONResponse({"ready": ready}, status_code=200 if ready else 503)

    async def rest(scope: Scope, receive: Receive, send: Send) -> None:
        scrapes = scope["path"] == "/metrics" and platform.started
        # A service with an app has a public port, so there the app asks for a token of its own.
        if scrapes and (_bears(scope, metrics_token) if metrics_token else not platform.app):
            answer = await platform.metrics()
        elif platform.app:
            return await platform.requests.serve(platform.app, scope, receive, send)
        elif scrapes:
            error = Unauthenticated("Send RELAY_METRICS_TOKEN as `Authorization: Bearer ...`.")
            answer = problem_response(error, {"WWW-Authenticate": "Bearer"})
        elif platform.started:
            answer = problem_response(NotFound("Only /healthz, /readyz and /metrics are here."))
        else:
            answer = problem_response(Unavailable("The service is starting."))
        return await answer(scope, receive, send)

    probes = [Route("/healthz", healthz), Route("/readyz", readyz)]
    return Router(probes, redirect_slashes=False, default=rest)


def deferred_work_on_spawners(bus: Bus) -> DeferredWork:
    """For a service whose rules defer validators, which only a spawner may run."""

    async def send(origin: Origin, command: Command[Any]) -> Any:
        assert isinstance(command, RunValidators)
        answer, _ = await bus.request(origin, command, command.validators.pool)
        return answer

    return DeferredWork(send)
