"""Calls that overlap pass their HTTP connections on, and the last to end closes them all.

Each request has a client to itself: one client's pool searches all its connections for each.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache

import httpx2

from relay_proto.http import UNPROXIED

_KEPT_OPEN = httpx2.Limits(keepalive_expiry=60)
"""Less than the gateway's 75 s, so that it never closes a connection as a request sets out."""


@dataclass
class _Shelf:
    idle: list[httpx2.AsyncClient] = field(default_factory=list)
    users: int = 0


_shelves: dict[tuple[asyncio.AbstractEventLoop, bool], _Shelf] = {}


@asynccontextmanager
async def keep_clients(remote: bool) -> AsyncIterator[list[httpx2.AsyncClient]]:
    """Meanwhile, a client that is handed back stays open."""
    key = (asyncio.get_running_loop(), remote)
    shelf = _shelves.setdefault(key, _Shelf())
    shelf.users += 1
    try:
        yield shelf.idle
    finally:
        shelf.users -= 1
        if not shelf.users:
            for idle in _shelves.pop(key).idle:
                await idle.aclose()


@asynccontextmanager
async def borrow_client(remote: bool) -> AsyncIterator[httpx2.AsyncClient]:
    async with keep_clients(remote) as idle:
        client = idle.pop() if idle else _new_client(remote)
        try:
            yield client
        finally:
            idle.append(client)


def _new_client(remote: bool) -> httpx2.AsyncClient:
    """The local stack speaks plain HTTP on loopback: no proxy applies, and no certificate."""
    return httpx2.AsyncClient(
        limits=_KEPT_OPEN, trust_env=remote, mounts=UNPROXIED, verify=remote or _trust_nobody()
    )


@cache
def _trust_nobody() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
