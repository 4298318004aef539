"""A TCP proxy on loopback that can drop its connections, or swallow a reply."""

import asyncio
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._target, self._writers = port, set()
        self._doomed = None

    async def open(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def close(self):
        self._server.close()
        self.drop_all()

    def drop_all(self):
        for writer in list(self._writers):
            writer.transport.abort()

    async def lose_a_reply(self, request_mark):
        """The next request that holds the mark gets through. Its answer cuts the connection."""
        lost = asyncio.Event()
        self._doomed = (request_mark, lost)
        try:
            await lost.wait()
        finally:
            self._doomed = None

    async def _serve(self, from_client, to_client):
        doom = None

        def hear_request(data):
            nonlocal doom
            if self._doomed and self._doomed[0] in data:
                doom = self._doomed[1]

        def hear_reply(data):
            if doom:
                doom.set()
                raise ConnectionResetError

        writers = [to_client]
        with suppress(OSError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
            writers.append(to_server)
            self._writers.update(writers)
            pumps = [
                asyncio.create_task(_pump(from_client, to_server, hear_request)),
                asyncio.create_task(_pump(from_server, to_client, hear_reply)),
            ]
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            for pump in pumps:
                pump.cancel()
        for writer in writers:
            self._writers.discard(writer)
            writer.close()


async def _pump(reader, writer, hear):
    with suppress(OSError):
        while data := await reader.read(2**16):
            hear(data)
            writer.write(data)
            await writer.drain()
