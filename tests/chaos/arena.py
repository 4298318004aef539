"""Two replicas of each service, which reach real servers through proxies."""

import asyncio
import os
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from relay.home import Home
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.state import Stack
from tests.chaos import programs
from tests.chaos.proxy import Proxy
from tests.support.packages import install
from tests.support.scratch_servers import ScratchServers, scratch_servers
from tests.support.stacks import Cli

LEASE_SECONDS = 3
DISK_MB = 1024


@dataclass
class Arena:
    cli: Cli
    servers: ScratchServers
    proxies: dict
    ledger: Path
    disks: dict
    """Those that can be filled. Only root can mount one."""

    @property
    def stack(self):
        return Stack.of(self.cli.home)


@contextmanager
def small_disk(folder):
    folder.mkdir(parents=True, exist_ok=True)
    options = f"size={DISK_MB}m,mode=711"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@asynccontextmanager
async def in_a_thread(manager):
    value = await asyncio.to_thread(manager.__enter__)
    try:
        yield value
    finally:
        await asyncio.to_thread(manager.__exit__, None, None, None)


@asynccontextmanager
async def open_arena(folder, fillable=False):
    ledger, home, servers_home = folder / "ledger", Home(folder / "home"), Home(folder / "servers")
    (folder / "ledger.locks").mkdir()
    install(folder / "site", "paid", {"paid": "paid:Paid"}, programs.PROVIDER)
    async with AsyncExitStack() as exits:
        disks = {}
        if fillable and os.geteuid() == 0:
            disks["services"] = exits.enter_context(small_disk(home.path))
        servers = await exits.enter_async_context(in_a_thread(scratch_servers(servers_home)))
        if disks:
            await asyncio.to_thread(servers.stop, "postgres")
            disks["postgres"] = _move_to_a_small_disk(exits, StackLayout(servers_home).clusters)
            await asyncio.to_thread(servers.start, "postgres")
            exits.push_async_callback(asyncio.to_thread, servers.stop, "postgres")
        proxies, urls = {}, {}
        for name, url in ("postgres", servers.stack.database_url), ("nats", servers.stack.nats_url):
            proxies[name] = await Proxy(port := servers.stack.ports[name]).open()
            exits.callback(proxies[name].close)
            urls[name] = url.replace(f":{port}", f":{proxies[name].port}")
        variables = {
            "RELAY_DATABASE_URL": urls["postgres"],
            "RELAY_NATS_URL": urls["nats"],
            "RELAY_LEASE_SECONDS": str(LEASE_SECONDS),
            "CHAOS_LEDGER": str(ledger),
            "PYTHONPATH": str(folder / "site"),
        }
        cli = Cli(home, variables)
        exits.push_async_callback(asyncio.to_thread, _stop_and_keep_logs, cli, folder / "logs")
        await asyncio.to_thread(cli.json, "up", "--replicas", 2)
        yield Arena(cli, servers, proxies, ledger, disks)


def _move_to_a_small_disk(exits, folder):
    subprocess.run(["mv", folder, aside := folder.with_suffix(".aside")], check=True)
    exits.enter_context(small_disk(folder))
    subprocess.run(["cp", "-a", f"{aside}/.", folder], check=True)
    subprocess.run(["rm", "-r", aside], check=True)
    return folder


def _stop_and_keep_logs(cli, folder):
    cli.json("down", "--now")
    subprocess.run(["cp", "-r", cli.home.logs, folder], check=True)
