"""The pipes of a headless agent, on both event loops."""

import asyncio
import io
import os
from subprocess import PIPE, Popen

import pytest
import uvloop

from relay_harness.sessions.headless.pipes import open_pipes


class Watched(io.FileIO):
    was_closed_twice = False

    def close(self):
        try:
            super().close()
        except OSError:
            self.was_closed_twice = True


@pytest.mark.parametrize("new_loop", [asyncio.SelectorEventLoop, uvloop.new_event_loop])
def test_the_input_is_closed_once_since_its_number_may_then_be_another_threads(new_loop):
    async def talk(popen):
        async with open_pipes(popen, print) as pipes:
            pipes.stdin.write(b"hello\n")
            assert await pipes.stdout.readline() == b"hello\n"
            pipes.stdin.close()
            assert await asyncio.to_thread(popen.wait, 30) == 0

    with (
        Popen(["cat"], stdin=PIPE, stdout=PIPE, stderr=PIPE) as popen,
        asyncio.Runner(loop_factory=new_loop) as runner,
    ):
        with popen.stdin as plain:
            popen.stdin = Watched(os.dup(plain.fileno()), "w")
        runner.run(talk(popen))
    assert not popen.stdin.was_closed_twice
