"""Probes each process of the local stack, to wait until it is ready or to report its status.

`relay up`, `relay status` and `relay doctor` use this module. No probe waits long for a frozen
process, takes the home's lock, or starts anything.

The environment may name existing servers, to use in place of private ones. They are read and
checked here too.
"""

import asyncio
import os
import re
import time
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote, unquote_plus

import asyncpg
import httpx2
import nats

from relay.home import Home
from relay_cli.stack import ports, processes
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.plan import GATEWAY, NATS, POSTGRES, SERVERS, SUPERVISOR, StackPlan, service_of
from relay_cli.stack.processes import ProcessRecord
from relay_cli.stack.state import Stack, without_credentials
from relay_platform.bus.servers import NatsServers, as_settings_error
from relay_platform.postgres import database
from relay_platform.postgres.url import FILE_PARAMETERS, SYSTEM_AUTHORITIES, DatabaseUrl
from relay_proto.errors import InvalidSettings, StackError
from relay_proto.model import Model
from relay_proto.stack import StackStatus

PROBE_SECONDS = 2.0
EXISTING_SERVER_SECONDS = 10.0
"""An existing server gets longer to answer, since it may be far away."""

READY_SECONDS = 120.0
"""Long enough for Postgres to recover and the services to migrate, on a loaded machine."""
FAILURES_TO_GIVE_UP = 2
"""A process that fails this often during one wait is taken to be unable to start."""

_FILE_IN_URL = re.compile(rf"([?&](?:{'|'.join(FILE_PARAMETERS)})=)([^&]+)")


def http_client() -> httpx2.AsyncClient:
    """Return the client for probes of the services."""
    # A proxy from the environment must see neither the probes nor the token.
    return httpx2.AsyncClient(trust_env=False, timeout=PROBE_SECONDS)


async def probe_readiness(
    http: httpx2.AsyncClient, stack: Stack, names: list[str]
) -> dict[str, bool]:
    """Probe the named processes at once, and return whether each is ready."""
    answers = await asyncio.gather(*(_is_ready(http, stack, name) for name in names))
    return dict(zip(names, answers, strict=True))


async def fetch_gateway_status(http: httpx2.AsyncClient, stack: Stack) -> StackStatus | None:
    """Return the status from the first gateway that is listening, or None if it does not answer."""
    gateways = (name for name in stack.plan.names if service_of(name) == GATEWAY)
    name = next((name for name in gateways if _is_listening(stack, name)), None)
    if name:
        headers = {"Authorization": f"Bearer {stack.identity.owner_token}"}
        with suppress(httpx2.HTTPError, ValueError):
            answer = await http.get(f"{stack.service_url(name)}/v1/status", headers=headers)
            return StackStatus.model_validate_json(answer.raise_for_status().content)
    return None


class ExistingServers(TypedDict):
    """The settings for existing servers, under the names that a stack's plan has for them."""

    database_url: str | None
    nats_url: str | None
    nats_ca_file: str | None
    nats_replicas: str | None


def existing_servers() -> ExistingServers:
    """Return the servers that the environment names, with every file's path made absolute.

    The services run in another folder than the caller, so a relative path would miss its file.
    """
    url = os.environ.get("RELAY_DATABASE_URL")
    ca_file = os.environ.get("RELAY_NATS_CA_FILE")
    return ExistingServers(
        database_url=url and _FILE_IN_URL.sub(_with_absolute_path, url),
        nats_url=os.environ.get("RELAY_NATS_URL"),
        nats_ca_file=ca_file and str(Path(ca_file).absolute()),
        nats_replicas=os.environ.get("RELAY_NATS_REPLICAS"),
    )


def _with_absolute_path(parameter: re.Match[str]) -> str:
    prefix, value = parameter.groups()
    if value == SYSTEM_AUTHORITIES:
        return prefix + value
    return prefix + quote(os.fsencode(Path(unquote_plus(value)).absolute()))


async def check_existing_servers(plan: StackPlan) -> None:
    """Refuse if an existing server does not answer. The services would wait for it for ever."""
    for variable, url, reach in (
        ("RELAY_DATABASE_URL", plan.database_url, _reach_postgres),
        ("RELAY_NATS_URL", plan.nats_url, partial(_reach_nats, ca_file=plan.nats_ca_file)),
    ):
        if not url:
            continue
        if fault := await _try_probe(reach(url), EXISTING_SERVER_SECONDS):
            raise StackError(
                f"Cannot use {without_credentials(url)} ({variable}): {_explain_fault(fault)} "
                "For a private server, unset it and run `relay down`."
            )


def _explain_fault(fault: Exception) -> str:
    if isinstance(fault, InvalidSettings):
        return str(fault)
    return f"{str(fault) or type(fault).__name__}. Start that server or correct the variable."


async def _is_ready(http: httpx2.AsyncClient, stack: Stack, name: str) -> bool:
    if name == SUPERVISOR:
        process = processes.find(stack.layout, name)
        return bool(process and not processes.is_frozen(process) and stack.layout.home.supervised())
    if not _is_listening(stack, name):
        return False
    if name == POSTGRES:
        return not await _try_probe(_reach_postgres(stack.database_url))
    if name == NATS:
        return not await _try_probe(_reach_nats(stack.nats_url))
    return not await _try_probe(_reach_service(http, stack.service_url(name)))


def _is_listening(stack: Stack, name: str) -> bool:
    """Return whether the stack's own process holds its port.

    Another program on that port must neither pass for ready nor be sent a credential.
    """
    process = processes.find(stack.layout, name)
    if not process or processes.is_frozen(process):
        return False
    return ports.is_listening(process, stack.ports[name])


async def _try_probe(probe: Awaitable[None], seconds: float = PROBE_SECONDS) -> Exception | None:
    """Await a probe for up to `seconds`, and return its error, or None if it passed."""
    try:
        await asyncio.wait_for(probe, seconds)
    except TimeoutError:
        return TimeoutError(f"no answer in {seconds:.0f} s")
    except Exception as error:  # Each of the three clients has several families of errors.
        return error
    return None


async def _reach_service(http: httpx2.AsyncClient, url: str) -> None:
    (await http.get(f"{url}/readyz")).raise_for_status()


async def _reach_postgres(url: str) -> None:
    try:
        connection = await database.open_connection(DatabaseUrl.parse(url))
    except (OSError, asyncpg.ProtocolViolationError) as error:
        raise database.as_settings_error(error) or error from None
    await connection.close()


async def _reach_nats(url: str, ca_file: str | None = None) -> None:
    servers = NatsServers.of(url, Path(ca_file) if ca_file else None)
    causes: list[Exception] = []

    async def remember(error: Exception) -> None:
        causes.append(error)

    try:
        client = await nats.connect(
            **servers.options,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            error_cb=remember,
        )
    except (nats.errors.Error, OSError) as error:
        cause = causes[-1] if causes else error
        raise as_settings_error(cause) or cause from None
    try:
        await client.jetstream().account_info()
    except nats.js.errors.ServiceUnavailableError as error:
        raise ConnectionError(error.description or "JetStream is not enabled") from None
    finally:
        await client.close()


async def wait_until_ready(stack: Stack, names: list[str]) -> None:
    """Wait until the named processes are ready. If one fails, refuse with the end of its log."""
    deadline = time.monotonic() + READY_SECONDS
    failures_before = {name: _failure_count(stack, name) for name in names}
    supervised = SUPERVISOR in names
    async with http_client() as http:
        while True:
            cpu_before = time.thread_time()
            answers = await probe_readiness(http, stack, names)
            names = [name for name, ready in answers.items() if not ready]
            if not names:
                return
            if supervised and not processes.find(stack.layout, SUPERVISOR):
                raise _start_error(stack, SUPERVISOR, "ended")
            for name in names:
                failing = _failure_count(stack, name) - failures_before[name] >= FAILURES_TO_GIVE_UP
                if failing or not (supervised or processes.find(stack.layout, name)):
                    raise _start_error(stack, name, "cannot start")
            if time.monotonic() > deadline:
                raise _start_error(stack, names[0], f"was not ready after {READY_SECONDS:.0f} s")
            # On a busy machine, probing must not take the CPU from the processes that start.
            await asyncio.sleep(min(max(0.1, 10 * (time.thread_time() - cpu_before)), 0.5))


def _failure_count(stack: Stack, name: str) -> int:
    record = ProcessRecord.load(stack.layout, name)
    return record.failures if record else 0


def _start_error(stack: Stack, name: str, what: str) -> StackError:
    return StackError(
        f"{name} {what}. {processes.quote_log(stack.layout.log_file(name))}\n"
        "Mend the cause, then run `relay up --restart`."
    )


class ProcessReport(Model):
    """One process, as `relay status` shows it."""

    pid: int | None
    """None while the process is down."""
    ready: bool
    url: str | None
    """Where a service answers /healthz and /readyz."""


class StatusReport(Model):
    """What `relay status` shows. It holds no credential."""

    running: bool = False
    """Whether the supervisor is running. The other processes may be running without it."""
    version: str | None = None
    url: str | None = None
    nats_url: str | None = None
    processes: dict[str, ProcessReport] = {}
    lag: int | None = None
    """How many events the read models are behind. Like the counts below, None with no gateway."""
    parked: int | None = None
    live_runs: int | None = None
    live_agents: int | None = None


def status_report(home: Home) -> StatusReport:
    """Probe the stack in `home`, and return its status."""
    with StackLayout(home).explaining_os_errors():
        stack = Stack.find(home)
        return asyncio.run(_build_report(stack)) if stack else StatusReport()


async def _build_report(stack: Stack) -> StatusReport:
    names = [SUPERVISOR, *stack.plan.names]
    async with http_client() as http:
        running = processes.find_all(stack.layout)
        ready, status = await asyncio.gather(
            probe_readiness(http, stack, names), fetch_gateway_status(http, stack)
        )
    figures = {"lag", "parked", "live_runs", "live_agents"}
    counts = status.model_dump(include=figures) if status else {}
    return StatusReport(
        running=SUPERVISOR in running,
        version=stack.plan.version,
        url=stack.service_url(GATEWAY) if GATEWAY in names else None,
        nats_url=without_credentials(stack.nats_url),
        processes={
            name: ProcessReport(
                pid=running[name].pid if name in running else None,
                ready=name in running and ready[name],
                url=None if name in (SUPERVISOR, *SERVERS) else stack.service_url(name),
            )
            for name in names
        },
        **counts,
    )
