"""The faults. Each takes the arena and a source of chance, and undoes what would not heal alone."""

import asyncio
import os
import shutil
from contextlib import suppress

import psutil

from relay_cli.stack import processes
from tests.chaos.arena import LEASE_SECONDS
from tests.support.stacks import frozen, kill

APPEND = b"relay.attempt.ended"
"""In the statement that stores a step's result."""


def _services(arena, chance, supervisor=False):
    """One process, or all the replicas of one service."""
    names = arena.stack.plan.names
    service = chance.choice([*names, "spawner", "orchestrator", *["supervisor"] * supervisor])
    chosen = [service] if chance.random() < 0.7 else [n for n in names if n.startswith(service)]
    return chosen or [service]


def _find(layout, names):
    return [process for name in names if (process := processes.find(layout, name))]


def _with_children(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children()]
    return []


async def _for_a_while(chance):
    """Sometimes past a lease."""
    await asyncio.sleep(chance.choice([0.2, 1, 2, LEASE_SECONDS + 1.5]))


async def kill_a_service(arena, chance):
    names = _services(arena, chance)
    await asyncio.to_thread(kill, _find(arena.stack.layout, names))
    return names


async def freeze_a_service(arena, chance):
    with frozen(_find(arena.stack.layout, names := _services(arena, chance))):
        await _for_a_while(chance)
    return names


async def freeze_a_server(arena, chance):
    [server] = _find(arena.servers.stack.layout, [name := chance.choice(["postgres", "nats"])])
    with frozen([server]), frozen(_with_children(server)[1:]):
        await _for_a_while(chance)
    return [name]


async def _restart(arena, chance, name, meanwhile=lambda: None):
    if chance.random() < 0.7:
        for server in _find(arena.servers.stack.layout, [name]):
            await asyncio.to_thread(kill, _with_children(server))
    else:
        await asyncio.to_thread(arena.servers.stop, name)
    meanwhile()
    await _for_a_while(chance)
    await asyncio.to_thread(arena.servers.start, name)
    return [name]


async def restart_postgres(arena, chance):
    return await _restart(arena, chance, "postgres")


async def restart_nats(arena, chance):
    return await _restart(arena, chance, "nats")


async def wipe_nats(arena, chance):
    store = arena.servers.stack.layout.nats_store
    return await _restart(arena, chance, "nats", lambda: shutil.rmtree(store))


async def drop_connections(arena, chance):
    arena.proxies[name := chance.choice(list(arena.proxies))].drop_all()
    return [name]


async def lose_a_commits_reply(arena, chance):
    mark = chance.choice(
        [APPEND, b"relay.attempt.started", b"relay.message.sent", b"relay.trigger"]
    )
    await asyncio.wait_for(arena.proxies["postgres"].lose_a_reply(mark), 120)
    return [mark.decode()]


async def fill_a_disk(arena, chance):
    ballast = arena.disks[name := chance.choice(list(arena.disks))] / "ballast"
    with ballast.open("wb") as file:
        for _ in range(10):  # Others free a little meanwhile.
            with suppress(OSError):
                size = os.fstat(file.fileno()).st_size
                os.posix_fallocate(file.fileno(), size, shutil.disk_usage(ballast).free)
            await asyncio.sleep(0.4)
    ballast.unlink()
    if name == "postgres":  # With no room for its WAL it stops, and an operator starts it.
        with suppress(Exception):
            await asyncio.to_thread(arena.servers.start, name)
        await asyncio.to_thread(arena.servers.start, name)
    return [name]


WEIGHTS = {
    kill_a_service: 6,
    freeze_a_service: 4,
    freeze_a_server: 1,
    restart_postgres: 1,
    restart_nats: 1,
    wipe_nats: 1,
    drop_connections: 2,
    lose_a_commits_reply: 3,
    fill_a_disk: 1,
}


def schedule(arena, chance, count):
    """Each kind once, and then by their weights."""
    kinds = [kind for kind in WEIGHTS if arena.disks or kind is not fill_a_disk]
    more = chance.choices(kinds, [WEIGHTS[kind] for kind in kinds], k=count)
    return [*chance.sample(kinds, len(kinds)), *more][:count]
