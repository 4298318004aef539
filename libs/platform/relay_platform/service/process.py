"""The life of a service's process: connect, serve the probes, work, drain and stop."""

import asyncio
import gc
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
from starlette.types import ASGIApp, Receive, Scope, Send

from relay_host.processes.open_files import raise_open_file_limit
from relay_platform import metrics
from relay_platform.bus.client import Bus
from relay_platform.bus.commits import Announcer
from relay_platform.bus.servers import NatsServers, require_payload
from relay_platform.log.blobs import Blobs
from relay_platform.log.event_log import EventLog
from relay_platform.log.snapshots import Snapshots
from relay_platform.log.stores import Stores
from relay_platform.logging import configure_logging, log
from relay_platform.migrations.schema import ensure_schema
from relay_platform.outages import OUTAGES
from relay_platform.postgres import database
from relay_platform.service.draining import OpenRequests, StopSignals, stopping
from relay_platform.service.settings import ServiceSettings
from relay_platform.tasks import until_set
from relay_proto.errors import InvalidSettings, NotFound, RelayError, Unauthenticated, Unavailable
from relay_proto.limits import from_environment, limits

SettingsT = TypeVar("SettingsT", bound=ServiceSettings)


class Platform:
    """What a service is given."""

    def __init__(self, pool: database.Database) -> None:
        self.database = pool
        self.blobs = Blobs(pool)
        self.bus = Bus(self.blobs)
        self.announce = Announcer(self.bus).announce
        self.log = EventLog(pool, self.announce)
        self.stores = Stores(self.log, self.blobs, partial(Snapshots, pool))
        self.app: ASGIApp | None = None
        """Answers every path but the probes."""
        self.gauges: Callable[[], Awaitable[bytes]] | None = None
        """Metrics that are looked up at each scrape."""
        # On a new connection, a load balancer can choose another replica.
        self.requests = OpenRequests(refusal(stopping(), {"Connection": "close"}))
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
        log.info("ready")
        await asyncio.gather(*duties, asyncio.Future())

    async def drain(self) -> None:
        """The bus is left last, since work under way may still be asked about, or cancelled."""
        self.draining = True
        await asyncio.gather(self.requests.drain(), *(finish() for finish in self.on_drain))
        await self.bus.drain()

    async def is_ready(self) -> bool:
        if self.draining:
            return False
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
    raise_open_file_limit()
    configured = from_environment(settings)
    configure_logging(name)
    uvloop.run(_live(name, configured, partial(main, configured)))


async def _live(
    name: str, settings: ServiceSettings, main: Callable[[Platform], Awaitable[None]]
) -> None:
    database_url = settings.database_url.get_secret_value()
    servers = NatsServers.of(settings.nats_url.get_secret_value(), settings.nats_ca_file)
    platform = Platform(await database.connect(database_url, name))

    async def serve() -> None:
        await ensure_schema(platform.database, database_url)
        await platform.bus.connect(servers, name, settings.nats_replicas)
        require_payload(platform.bus.nats.max_payload)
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
            timeout_graceful_shutdown=2,
        )
    )
    signals = StopSignals()
    http = asyncio.create_task(server.serve([_listen(settings)]))
    serving = asyncio.create_task(serve())
    asked = asyncio.create_task(signals.asked.wait())
    drained = False
    try:
        # nats-py gives up for good on some errors. Ending the process brings a new client.
        while not await _first_of(serving, asked, timeout=2):
            if http.done() or (platform.started and platform.bus.nats.is_closed):
                raise RelayError(f"The {name} lost its port or its NATS client, and ends.")
        if platform.started and not (serving.done() or signals.urgent.is_set()):
            seconds = settings.drain_seconds if signals.has_time_limit else None
            drained = await _drain(platform, serving, signals, seconds)
    finally:
        asked.cancel()
        serving.cancel()
        await asyncio.wait([serving])
        server.stop(at_once=not drained)
        await http
        platform.database.terminate()
    if not serving.cancelled():
        serving.result()


async def _drain(
    platform: Platform, serving: asyncio.Task[None], signals: StopSignals, seconds: float | None
) -> bool:
    """Its duties go on meanwhile. True if it finished all that it had."""
    log.info("draining", seconds=seconds)
    draining = asyncio.create_task(platform.drain())
    urgent = asyncio.create_task(signals.urgent.wait())
    await _first_of(draining, urgent, serving, timeout=seconds)
    urgent.cancel()
    if draining.cancel():
        log.warning("stopping with work unfinished")
        return False
    draining.result()
    log.info("drained")
    return True


async def _first_of(*tasks: asyncio.Task[Any], timeout: float | None) -> bool:
    done, _ = await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._stopped = asyncio.Event()

    def stop(self, at_once: bool) -> None:
        self.should_exit, self.force_exit = True, at_once
        self._stopped.set()

    async def main_loop(self) -> None:
        """Uvicorn's own wakes ten times a second. A tick renews the Date header."""
        while not await self.on_tick(0):
            await until_set(self._stopped, at_most=1)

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
            return await platform.requests.serve(platform.app, scope, receive, send)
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
