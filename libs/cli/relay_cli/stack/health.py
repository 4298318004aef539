"""Asking each part of a stack whether it works. No probe waits long for a frozen one."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from pathlib import Path

import asyncpg
import httpx2
import nats

from relay.home import Home
from relay_cli.stack import ports, processes
from relay_cli.stack import processes as logs
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.plan import GATEWAY, NATS, POSTGRES, SERVERS, SUPERVISOR, StackPlan, service_of
from relay_cli.stack.processes import ProcessRecord
from relay_cli.stack.state import Stack, without_credentials
from relay_platform.bus.servers import NatsServers, as_settings_error
from relay_platform.postgres import database
from relay_platform.postgres.url import DatabaseUrl
from relay_proto.errors import InvalidSettings, StackError
from relay_proto.model import Model
from relay_proto.stack import StackStatus

PROBE_SECONDS = 2.0
EXISTING_SERVER_SECONDS = 10.0
"""Longer, since it may be far away."""


def http_client() -> httpx2.AsyncClient:
    # A proxy from the environment must see neither the probes nor the token.
    return httpx2.AsyncClient(trust_env=False, timeout=PROBE_SECONDS)


async def probe_readiness(
    http: httpx2.AsyncClient, stack: Stack, names: list[str]
) -> dict[str, bool]:
    answers = await asyncio.gather(*(_is_ready(http, stack, name) for name in names))
    return dict(zip(names, answers, strict=True))


async def fetch_gateway_status(http: httpx2.AsyncClient, stack: Stack) -> StackStatus | None:
    """From the first gateway that is up, if it answers."""
    gateways = (name for name in stack.plan.names if service_of(name) == GATEWAY)
    if name := next((name for name in gateways if _is_listening(stack, name)), None):
        headers = {"Authorization": f"Bearer {stack.identity.owner_token}"}
        with suppress(httpx2.HTTPError, ValueError):
            answer = await http.get(f"{stack.service_url(name)}/v1/status", headers=headers)
            return StackStatus.model_validate_json(answer.raise_for_status().content)
    return None


async def check_existing_servers(plan: StackPlan) -> None:
    """Refuse a wrong URL now. The services would wait for that server for ever."""
    for variable, url, reach in (
        ("RELAY_DATABASE_URL", plan.database_url, _reach_postgres),
        ("RELAY_NATS_URL", plan.nats_url, partial(_reach_nats, ca_file=plan.nats_ca_file)),
    ):
        if url and (fault := await _try_probe(reach(url), EXISTING_SERVER_SECONDS)):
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
    """A stranger on our port must neither pass for ready nor be sent a credential."""
    process = processes.find(stack.layout, name)
    if not process or processes.is_frozen(process):
        return False
    return ports.is_listening(process, stack.ports[name])


async def _try_probe(attempt: Awaitable[None], seconds: float = PROBE_SECONDS) -> Exception | None:
    try:
        await asyncio.wait_for(attempt, seconds)
    except TimeoutError:
        return TimeoutError(f"no answer in {seconds:.0f} s")
    except Exception as error:  # Three clients, each with several families of errors.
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


READY_SECONDS = 120.0
"""Long enough for Postgres to recover and the services to migrate, on a loaded machine."""
FAILURES_TO_GIVE_UP = 2


async def wait_until_ready(stack: Stack, names: list[str]) -> None:
    deadline = time.monotonic() + READY_SECONDS
    earlier = {name: _failure_count(stack, name) for name in names}
    supervised = SUPERVISOR in names
    async with http_client() as http:
        while True:
            cpu_before = time.thread_time()
            answers = await probe_readiness(http, stack, names)
            if not (names := [name for name, ready in answers.items() if not ready]):
                return
            if supervised and not processes.find(stack.layout, SUPERVISOR):
                raise _start_error(stack, SUPERVISOR, "ended")
            for name in names:
                failing = _failure_count(stack, name) - earlier[name] >= FAILURES_TO_GIVE_UP
                if failing or not (supervised or processes.find(stack.layout, name)):
                    raise _start_error(stack, name, "cannot start")
            if time.monotonic() > deadline:
                raise _start_error(stack, names[0], f"was not ready after {READY_SECONDS:.0f} s")
            # On a busy machine, probing must not take the CPU from what it waits for.
            await asyncio.sleep(min(max(0.1, 10 * (time.thread_time() - cpu_before)), 0.5))


def _failure_count(stack: Stack, name: str) -> int:
    record = ProcessRecord.of(stack.layout, name)
    return record.failures if record else 0


def _start_error(stack: Stack, name: str, what: str) -> StackError:
    return StackError(
        f"{name} {what}. {logs.quote_log(stack.layout.log_file(name))}\n"
        "Mend the cause, then run `relay up --restart`."
    )


class ProcessReport(Model):
    pid: int | None
    ready: bool
    url: str | None
    """Where a service answers /healthz and /readyz."""


class StatusReport(Model):
    """Holds no credential."""

    running: bool = False
    """Whether the supervisor is. Without it, the other processes may still be."""
    version: str | None = None
    url: str | None = None
    nats_url: str | None = None
    processes: dict[str, ProcessReport] = {}
    lag: int | None = None
    """None when no gateway answers. Likewise `parked` and the live counts."""
    parked: int | None = None
    live_runs: int | None = None
    live_agents: int | None = None


def status_report(home: Home) -> StatusReport:
    with StackLayout(home).explaining():
        stack = Stack.find(home)
        return asyncio.run(_build_report(stack)) if stack else StatusReport()


async def _build_report(stack: Stack) -> StatusReport:
    names = [SUPERVISOR, *stack.plan.names]
    async with http_client() as http:
        running = processes.find_all(stack.layout)
        ready, status = await asyncio.gather(
            probe_readiness(http, stack, names), fetch_gateway_status(http, stack)
        )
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
        **(
            status.model_dump(include={"lag", "parked", "live_runs", "live_agents"})
            if status
            else {}
        ),
    )
