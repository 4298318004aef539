"""What all vendors share, against small stand-in programs."""

import os
import sys
import time
import tracemalloc
from dataclasses import replace

import psutil
import pytest

from relay_harness.providers import conversing, vendor_cli
from relay_harness.providers.base import InvocationResponse
from relay_harness.providers.conversing import converse, query
from relay_harness.providers.vendor_cli import Command, Reader
from relay_proto.runs.failures import FailureCode, StepFailureError

PRELUDE = """
import json, os, signal, sys, time
def say(**event): print(json.dumps(event), flush=True)
def chatter(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        say(); time.sleep(0.02)
"""


class StandInReader(Reader):
    text = None

    def read(self, event):
        self.session_id = event.get("session", self.session_id)
        if "fatal" in event:
            raise StepFailureError(event["fatal"])
        self.text = event.get("result", self.text)
        self.finished = event.get("finished", self.finished)
        return []

    def conclude(self, stderr):
        return self.text and InvocationResponse(text=self.text)


def stand_in(script, stdin=b""):
    return Command([sys.executable, "-ISc", PRELUDE + script], {}, "get it", stdin)


async def reply(context, script, idle_timeout=60, stdin=b""):
    return (await converse(stand_in(script, stdin), StandInReader(), context, idle_timeout)).text


async def test_the_prompt_arrives_on_stdin_and_the_last_line_needs_no_newline(context):
    script = "sys.stdout.write(json.dumps({'result': input()}))"
    assert await reply(context, script, stdin=b"hello") == "hello"


async def test_a_cli_that_lingers_is_ended_after_five_seconds_and_its_result_stands(context):
    script = """
signal.signal(signal.SIGTERM, lambda *_: (say(result="interrupted"), os._exit(1)))
say(result=str(os.getpid()), finished=True)
chatter(300)
"""
    started = time.monotonic()
    pid = int(await reply(context, script, idle_timeout=3))
    assert 5 <= time.monotonic() - started < 30
    assert not psutil.pid_exists(pid)


async def test_a_cli_that_takes_up_work_again_is_not_lingering(context, monkeypatch):
    monkeypatch.setattr(conversing, "LINGER_SECONDS", 0.2)
    script = """
os.write(1, b'{"result": "first", "finished": true}\\n{"finished": false}\\n')
chatter(0.6)
say(result="second", finished=True)
"""
    assert await reply(context, script) == "second"


async def test_silence_is_a_timeout(context):
    with pytest.raises(StepFailureError, match=r"nothing for 0\.2 s.*idle_timeout") as raised:
        await reply(context, "signal.pause()", idle_timeout=0.2)
    assert raised.value.failure.code == FailureCode.TIMEOUT


async def test_output_puts_off_the_idle_timeout(context):
    assert await reply(context, "chatter(2.5); say(result='done')", idle_timeout=2) == "done"


async def test_noise_goes_to_the_log_and_does_not_hide_the_result(context, log):
    script = r"""
os.write(2, b"a warning\n")
os.write(1, b'banner\n\0\xff\n{"cut\n[1]\n{"result": "a\xffb"}\r\n')
"""
    assert await reply(context, script) == "a\ufffdb"
    assert b"a warning\n" in log
    assert b'banner\n\0\xff\n{"cut\n[1]\n' in log


async def test_a_flood_with_no_newline_takes_bounded_memory(context):
    script = """
for _ in range(200): os.write(1, b"x" * 1_000_000); os.write(2, b"y" * 500_000)
print(); say(result="done")
"""
    tracemalloc.start()
    try:
        assert await reply(replace(context, log=lambda _: None), script) == "done"
        assert tracemalloc.get_traced_memory()[1] < 2 * vendor_cli.MAX_LINE_BYTES
    finally:
        tracemalloc.stop()


async def test_a_reader_can_stop_the_cli_and_the_meter_keeps_what_it_saw(context):
    with pytest.raises(StepFailureError, match="no use going on"):
        await reply(context, "say(session='s1', fatal='no use going on'); signal.pause()")
    assert context.meter.session_id == "s1"


async def test_an_exit_with_no_result_shows_the_code_and_the_end_of_stderr(context):
    with pytest.raises(StepFailureError, match=r"(?s)code 1 and gave no result.*out of cheese"):
        await reply(context, "sys.exit('out of cheese')")


async def test_a_missing_cli_says_how_to_install_it(context):
    command = Command(["no-such-cli"], {"PATH": os.defpath}, "get it")
    with pytest.raises(
        StepFailureError, match=r"`no-such-cli` is not on the PATH.*get it"
    ) as raised:
        await converse(command, StandInReader(), context, 60)
    assert raised.value.failure.code == FailureCode.NO_PROVIDER


async def test_a_query_that_hangs_is_a_timeout(context, monkeypatch):
    monkeypatch.setattr(conversing, "QUERY_SECONDS", 0.1)
    with pytest.raises(StepFailureError, match="gave no answer"):
        await query(stand_in("signal.pause()"), context)
