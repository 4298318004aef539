"""A home's Postgres and nats-server alone, with no supervisor and no service."""

import asyncio
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from relay.home import Home
from relay_cli.stack import control, ports, processes, programs
from relay_cli.stack.health import wait_until_ready
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.plan import SERVERS, StackPlan
from relay_cli.stack.state import SavedPorts, Stack, StackIdentity
from relay_proto import __version__


@dataclass
class ScratchServers:
    """Its methods block. From a coroutine, call them through `asyncio.to_thread`."""

    stack: Stack
    children: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def start(self, *names: str) -> None:
        """Start those that are not running, on the ports that they had, and wait for them."""
        for name in names:
            if not processes.find(self.stack.layout, name):
                program = programs.prepare(self.stack, name)
                self.children.append(processes.launch(self.stack.layout, name, program))
        asyncio.run(wait_until_ready(self.stack, list(names)))

    def stop(self, *names: str) -> None:
        running = processes.find_all(self.stack.layout)
        processes.stop({name: running[name] for name in names if name in running})


@contextmanager
def scratch_servers(home: Home) -> Iterator[ScratchServers]:
    """Both servers, ready. Afterwards they are stopped, and the data in `home` is deleted."""
    layout, plan = StackLayout(home), StackPlan(version=__version__)
    layout.create()
    chosen = ports.assign(layout, plan.names, SavedPorts.load(layout))
    servers = ScratchServers(Stack(layout, plan, StackIdentity.load_or_create(layout), chosen))
    try:
        programs.initialise(servers.stack)
        servers.stack.save()
        servers.start(*SERVERS)
        yield servers
    finally:
        control.down(home, purge=True)
        for child in servers.children:
            child.wait()
