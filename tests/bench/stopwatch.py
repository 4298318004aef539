"""How spawns and messages are timed, for Relay and its peer alike. It needs no package."""

import asyncio
import os
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

TEXT_BYTES, LATER_MESSAGES, PATIENCE_SECONDS = 40, 3, 60
PAUSE_SECONDS = 1
"""Before each timed message, so that neither product is still busy with what came before."""


class Stopwatch:
    def __init__(self, fifo):
        program = Path(__file__).with_name("timed_agent.py")
        self.command = [sys.executable, "-I", "-S", str(program), str(fifo)]
        self.arrivals = Counter()
        """How many agents have read each text, by its number."""
        self._numbers, self._awaited, self._unread = count(), {}, b""

    def text(self, number=None):
        return f" <{next(self._numbers) if number is None else number}>".rjust(TEXT_BYTES, "x")

    async def message(self, send):
        """Milliseconds from the call of `send` until the agent has read the whole text."""
        number = next(self._numbers)
        self._awaited[number] = arrived = asyncio.get_running_loop().create_future()
        began = time.monotonic()
        await send(self.text(number))
        return 1000 * (await asyncio.wait_for(arrived, PATIENCE_SECONDS) - began)

    async def one_agent(self, spawn):
        """`spawn` returns once the agent is ready, with the function that sends to it."""
        began = time.monotonic()
        send = await asyncio.wait_for(spawn(), PATIENCE_SECONDS)
        ready, messages = 1000 * (time.monotonic() - began), []
        for _ in range(1 + LATER_MESSAGES):
            await asyncio.sleep(PAUSE_SECONDS)
            messages.append(await self.message(send))
        await asyncio.sleep(PAUSE_SECONDS)
        return {"ready": [ready], "first": messages[:1], "later": messages[1:]}

    async def agents(self, spawn, rounds):
        """The times of `rounds` agents, after one that warms up."""
        _, *timed = [await self.one_agent(spawn) for _ in range(1 + rounds)]
        return {what: [ms for times in timed for ms in times[what]] for what in timed[0]}

    def read(self, descriptor):
        *lines, self._unread = (self._unread + os.read(descriptor, 65536)).split(b"\n")
        for number, at in map(bytes.split, lines):
            self.arrivals[int(number)] += 1
            if arrived := self._awaited.pop(int(number), None):
                arrived.set_result(float(at))


@contextmanager
def stopwatch():
    with TemporaryDirectory() as folder:
        os.mkfifo(fifo := Path(folder, "arrivals"))
        watch, loop = Stopwatch(fifo), asyncio.get_running_loop()
        descriptor = os.open(fifo, os.O_RDWR)
        loop.add_reader(descriptor, watch.read, descriptor)
        try:
            yield watch
        finally:
            loop.remove_reader(descriptor)
            os.close(descriptor)
