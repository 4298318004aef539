"""The life of a service's process: connect, serve the probes, run until SIGTERM."""

import asyncio
import gc
import signal
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hmac import compare_digest
from typing import Any, TypeVar

import uvicorn
import uvloop
from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relay_platform import database, metrics
from relay_platform.blobs import Blobs
from relay_platform.bus import Bus
from relay_platform.eventlog import EventLog
from relay_platform.logs import configure_logging, log
from relay_platform.outages import OUTAGES
from relay_platform.schema import ensure_schema
from relay_platform.settings import ServiceSettings
from relay_platform.snapshots import Snapshots
from relay_platform.stores import Stores
from relay_proto import subjects
from relay_proto.errors import InvalidSettings, NotFound, RelayError, Unauthenticated, Unavailable
from relay_proto.limits import from_environment, limits

SettingsT = TypeVar("SettingsT", bound=ServiceSettings)


class Platform:
    """What a service is given."""

    def __init__(self, pool: database.Database) -> None:
        self.database = pool
        self.blobs = Blobs(pool)
        self.bus = Bus(self.blobs)
        self.log = EventLog(pool, partial(self.bus.publish, subjects.COMMITTED))
        self.stores = Stores(self.log, self.blobs, partial(Snapshots, pool))
        self.app: ASGIApp | None = None
        """Answers every path but the probes."""
        self.gauges: Callable[[], Awaitable[bytes]] | None = None
        """Metrics that are looked up at each scrape."""
        self.started = False

    async def run(self, *duties: Coroutine[Any, Any, object]) -> None:
        """Declare the service ready, and see to its duties until it is stopped."""
        await self.bus.nats.flush()
        # What start-up made lives for good, and need not be searched for cycles again.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        self.started = True
        log.info("ready")
        await asyncio.gather(*duties, asyncio.Future())

    async def is_ready(self) -> bool:
        with suppress(*OUTAGES):
            async with asyncio.timeout(1):
                connected = self.started and self.bus.nats.is_connected
                return connected and bool(await self.database.fetchval("SELECT true"))
        return False

    async def metrics(self) -> Response:
        return metrics.exposition(await self.gauges() if self.gauges else b"")


def run_service(
    name: str, settings: type[SettingsT], main: Callable[[SettingsT, Platform], Awaitable[None]]
) -> None:
    limits()
    configured = from_environment(settings)
    configure_logging(name)
    uvloop.run(_live(name, configured, partial(main, configured)))


async def _live(
    name: str, settings: ServiceSettings, main: Callable[[Platform], Awaitable[None]]
) -> None:
    database_url = settings.database_url.get_secret_value()
    platform = Platform(await database.connect(database_url, name))

    async def serve() -> None:
        await ensure_schema(platform.database, database_url)
        await platform.bus.connect(settings.nats_url.get_secret_value(), name)
        await main(platform)

    server = _Server(
        uvicorn.Config(
            _with_probes(platform, settings.metrics_token),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
        )
    )
    http = asyncio.create_task(server.serve([_listen(settings)]))
    serving = asyncio.create_task(serve())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        # nats-py gives up for good on some errors. Ending the process brings a new client.
        while not (await asyncio.wait([serving], timeout=2))[0]:
            if http.done() or (platform.started and platform.bus.nats.is_closed):
                raise RelayError(f"The {name} lost its port or its NATS client, and ends.")
        if not serving.cancelled():
            serving.result()
    finally:
        serving.cancel()
        await asyncio.wait([serving])
        server.should_exit = server.force_exit = True
        await http
        platform.database.terminate()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The service stops first, and then its HTTP server."""
        yield


def _listen(settings: ServiceSettings) -> socket.socket:
    try:
        return socket.create_server((settings.host, settings.port), backlog=2048)
    except OSError as error:
        raise InvalidSettings(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Set another RELAY_HOST or RELAY_PORT."
        ) from None


def refusal(error: RelayError, headers: dict[str, str] | None = None) -> JSONResponse:
    problem = error.problem().model_dump()
    return JSONResponse(problem, error.status, headers, media_type="application/problem+json")


async def _refuse_if_cut_off(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Stopping cancels the open requests. Uvicorn would answer 500, which no client repeats."""
    answered = False

    async def noting(message: Message) -> None:
        nonlocal answered
        answered = True
        await send(message)

    try:
        await app(scope, receive, noting)
    except asyncio.CancelledError:
        if not answered:
            await refusal(Unavailable("The service is stopping. Try again."))(scope, receive, send)
        raise


def _bears(scope: Scope, token: SecretStr) -> bool:
    scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
    wanted = token.get_secret_value().encode()
    return scheme.lower() == "bearer" and compare_digest(given.strip().encode(), wanted)


def _with_probes(platform: Platform, metrics_token: SecretStr | None) -> ASGIApp:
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
            return await _refuse_if_cut_off(platform.app, scope, receive, send)
        elif scrapes:
            error = Unauthenticated("Send RELAY_METRICS_TOKEN as `Authorization: Bearer ...`.")
            answer = refusal(error, {"WWW-Authenticate": "Bearer"})
        elif platform.started:
            answer = refusal(NotFound("Only /healthz, /readyz and /metrics are here."))
        else:
            answer = refusal(Unavailable("The service is starting."))
        return await answer(scope, receive, send)

    probes = [Route("/healthz", healthz), Route("/readyz", readyz)]
    return Router(probes, redirect_slashes=False, default=rest)
