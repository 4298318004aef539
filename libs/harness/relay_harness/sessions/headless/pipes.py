"""Wraps the pipes of a headless agent's process as asyncio streams."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from subprocess import Popen
from typing import IO, NamedTuple, cast

from relay_harness.providers.vendor_cli import MAX_LINE_BYTES, MAX_STDERR_LINE_BYTES, LineSplitter
from relay_host.processes.launcher import OutputPipe


class Pipes(NamedTuple):
    """The streams on which a protocol is spoken."""

    stdout: asyncio.StreamReader
    stdin: asyncio.StreamWriter
    drain: Callable[[], None]
    """Takes in what has been written and ends `stdout`, which a child may hold open for ever."""


class _ClosedOnce:
    """Takes over a pipe for a transport, and never closes a descriptor that has been reused.

    uvloop closes a pipe's descriptor and then its file. In between, another thread may have been
    given the same number, and a plain file would close that thread's descriptor.
    """

    def __init__(self, pipe: IO[bytes]) -> None:
        with pipe:
            self._descriptor = os.dup(pipe.fileno())
        self._identity = os.fstat(self._descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        with suppress(OSError):
            if os.path.samestat(os.fstat(self._descriptor), self._identity):
                os.close(self._descriptor)


@asynccontextmanager
async def open_pipes(popen: Popen[bytes], on_stderr: Callable[[str], None]) -> AsyncIterator[Pipes]:
    """Provide a process's stdout and stdin as streams, and pass stderr's lines to `on_stderr`."""
    stdin, stdout, stderr = cast(list[IO[bytes]], [popen.stdin, popen.stdout, popen.stderr])
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(MAX_LINE_BYTES)
    lines = LineSplitter(MAX_STDERR_LINE_BYTES)

    def read_stderr(chunk: bytes) -> None:
        for line in filter(None, lines.feed(chunk)):
            on_stderr(line.decode(errors="replace"))

    def drain() -> None:
        for output in outputs:
            output.finish()
        read_stderr(b"\n")
        reader.feed_eof()

    with stdin, stdout, stderr:
        transport, protocol = await loop.connect_write_pipe(
            asyncio.streams.FlowControlMixin, _ClosedOnce(stdin)
        )
        outputs = [
            OutputPipe(stdout, reader.feed_data, reader.set_exception),
            OutputPipe(stderr, read_stderr, reader.set_exception),
        ]
        try:
            yield Pipes(reader, asyncio.StreamWriter(transport, protocol, None, loop), drain)
        finally:
            drain()
            if not transport.is_closing() or transport.get_write_buffer_size():
                transport.abort()
