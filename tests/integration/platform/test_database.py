"""The pool of connections."""

import asyncio
import struct

import pytest

from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres.database import connect

ON_A_FULL_DISK = b"SFATAL\0VFATAL\0CXX000\0Mcould not write init file\0\0"
"""What Postgres 15 answers to a new connection, when it has yet to cache its catalogue."""


async def test_a_session_that_postgres_cannot_start_is_an_outage():
    async def refuse(reader, writer):
        (length,) = struct.unpack("!I", await reader.readexactly(4))
        await reader.readexactly(length - 4)
        writer.write(b"E" + struct.pack("!I", 4 + len(ON_A_FULL_DISK)) + ON_A_FULL_DISK)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        url = f"postgresql://relay@127.0.0.1:{port}/relay?sslmode=disable"
        async with await connect(url, "test") as database:
            with pytest.raises(OUTAGE_ERRORS, match="could not write init file"):
                await database.fetchval("SELECT 1")
