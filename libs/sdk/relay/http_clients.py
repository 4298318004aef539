"""Calls that overlap pass their HTTP connections on, and the last to end closes them all.

Each call has a client to itself: one client's pool searches all its connections for each request.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache

import httpx2

_TIMEOUT = httpx2.Timeout(30, connect=5)


@dataclass
class _Shelf:
    idle: list[httpx2.AsyncClient] = field(default_factory=list)
    lent: int = 0


_shelves: dict[tuple[asyncio.AbstractEventLoop, bool], _Shelf] = {}


@asynccontextmanager
async def borrow_client(remote: bool) -> AsyncIterator[httpx2.AsyncClient]:
    key = (asyncio.get_running_loop(), remote)
    shelf = _shelves.setdefault(key, _Shelf())
    client = shelf.idle.pop() if shelf.idle else _new_client(remote)
    shelf.lent += 1
    try:
        yield client
    finally:
        shelf.idle.append(client)
        shelf.lent -= 1
        if not shelf.lent:
            for idle in _shelves.pop(key).idle:
                await idle.aclose()


def _new_client(remote: bool) -> httpx2.AsyncClient:
    """The local stack speaks plain HTTP on loopback: no proxy applies, and no certificate."""
    return httpx2.AsyncClient(timeout=_TIMEOUT, trust_env=remote, verify=remote or _trust_nobody())


@cache
def _trust_nobody() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
