"""`relay status`: what runs, and whether it answers. It takes no lock and starts nothing."""

import asyncio

from relay.home import Home
from relay_cli.stack import health as probes
from relay_cli.stack import processes
from relay_cli.stack.layout import Layout
from relay_cli.stack.plan import GATEWAY, SERVERS, SUPERVISOR
from relay_cli.stack.state import Stack, without_credentials
from relay_proto.model import Model


class ProcessReport(Model):
    pid: int | None
    ready: bool
    url: str | None
    """Where a service answers /healthz and /readyz."""


class Report(Model):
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


def report(home: Home) -> Report:
    with Layout(home).explaining():
        stack = Stack.find(home)
        return asyncio.run(_examine(stack)) if stack else Report()


async def _examine(stack: Stack) -> Report:
    names = [SUPERVISOR, *stack.plan.names]
    async with probes.http_client() as http:
        running = processes.find_all(stack.layout)
        ready, status = await asyncio.gather(
            probes.readiness(http, stack, names), probes.stack_status(http, stack)
        )
    return Report(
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
