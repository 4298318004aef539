"""Runs a service's process: connect, serve the probes, work, drain and stop.

Each service's entry point calls `run_service`.
"""

import asyncio
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import uvicorn
import uvloop

from relay_host.processes.open_files import raise_open_file_limit
from relay_platform.bus.servers import NatsServers, require_payload
from relay_platform.logging import configure_logging, logger
from relay_platform.migrations.schema import ensure_schema
from relay_platform.postgres import database
from relay_platform.service.platform import Platform, with_probes
from relay_platform.service.settings import ServiceSettings
from relay_platform.tasks import wait_for_signal
from relay_proto.errors import InvalidSettings, RelayError
from relay_proto.limits import limits, read_settings

SettingsT = TypeVar("SettingsT", bound=ServiceSettings)


class StopSignals:
    """Turns signals into requests to stop.

    SIGTERM asks for a drain. SIGINT, or a second SIGTERM, leaves no time for one. SIGUSR1 asks for
    a drain with no time limit, for a sender that keeps the time itself.
    """

    def __init__(self) -> None:
        self.stop_requested = asyncio.Event()
        self.urgent = asyncio.Event()
        self.has_time_limit = True
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)

    def _on_signal(self, number: signal.Signals) -> None:
        if number == signal.SIGUSR1:
            self.has_time_limit = False
        elif number == signal.SIGINT or self.stop_requested.is_set():
            self.urgent.set()
        self.stop_requested.set()


def run_service(
    name: str, settings: type[SettingsT], main: Callable[[SettingsT, Platform], Awaitable[None]]
) -> None:
    """Run a service until a signal stops it.

    `main` is called with the settings and the platform, once the schema is migrated and NATS is
    connected. It sets the service up, and then awaits `Platform.run`.
    """
    limits()  # A wrong RELAY_MAX_* stops the service now, and not at its first use.
    raise_open_file_limit()
    loaded_settings = read_settings(settings)
    configure_logging(name)
    uvloop.run(_run_until_stopped(name, loaded_settings, partial(main, loaded_settings)))


async def _run_until_stopped(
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
            with_probes(platform, settings.metrics_token),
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
    stop_requested = asyncio.create_task(signals.stop_requested.wait())
    drained = False
    try:
        # nats-py gives up for good on some errors. Ending the process brings a new client.
        while not await _wait_for_any(serving, stop_requested, timeout=2):
            if http.done() or (platform.started and platform.bus.nats.is_closed):
                raise RelayError(f"The {name} lost its port or its NATS client, and ends.")
        if platform.started and not (serving.done() or signals.urgent.is_set()):
            seconds = settings.drain_seconds if signals.has_time_limit else None
            drained = await _drain(platform, serving, signals, seconds)
    finally:
        stop_requested.cancel()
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
    """Drain the service while its loops go on. Return whether it finished all of its work."""
    logger.info("draining", seconds=seconds)
    draining = asyncio.create_task(platform.drain())
    urgent = asyncio.create_task(signals.urgent.wait())
    await _wait_for_any(draining, urgent, serving, timeout=seconds)
    urgent.cancel()
    if not draining.done():
        draining.cancel()
        logger.warning("stopping with work unfinished")
        return False
    draining.result()
    logger.info("drained")
    return True


async def _wait_for_any(*tasks: asyncio.Task[Any], timeout: float | None) -> bool:
    """Wait until one of the tasks is done, and return whether that was within the timeout."""
    done, _ = await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)


class _Server(uvicorn.Server):
    """A Uvicorn server that leaves signals to the service, and seldom wakes while idle."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._stopped = asyncio.Event()

    def stop(self, at_once: bool) -> None:
        self.should_exit = True
        self.force_exit = at_once
        self._stopped.set()

    async def main_loop(self) -> None:
        """Tick once a second, to renew the Date header. Uvicorn's own loop ticks ten times."""
        while not await self.on_tick(0):
            await wait_for_signal(self._stopped, at_most=1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no handlers: the service stops first, and then its HTTP server."""
        yield


def _listen(settings: ServiceSettings) -> socket.socket:
    try:
        return socket.create_server((settings.host, settings.port), backlog=2048)
    except OSError as error:
        raise InvalidSettings(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Set another RELAY_HOST or RELAY_PORT."
        ) from None
