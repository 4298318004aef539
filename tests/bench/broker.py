"""Times Agent Relay's broker, with its typing delay off: `python -m tests.bench.broker ROUNDS`.

It needs the packages of `peers.lock`, and prints one line of JSON.
"""

import asyncio
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from websockets.asyncio.client import connect

from tests.bench.stopwatch import PATIENCE_SECONDS, stopwatch

BROKER = Path(find_spec("agent_relay").origin).with_name("bin") / "agent-relay-broker"
KEY = secrets.token_hex(16)
HEADERS = {"x-api-key": KEY, "content-type": "application/json"}
SETTINGS = {
    "PATH": os.defpath,
    "DO_NOT_TRACK": "1",
    "AGENT_RELAY_TELEMETRY_DISABLED": "1",
    "RELAY_BROKER_API_KEY": KEY,
    "RELAY_INJECT_RATE_MS": "0",
}


def request(port, method, path, body=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    connection.request(method, path, body and json.dumps(body), HEADERS)
    with connection.getresponse() as answer:
        if (text := answer.read()) and answer.status >= 400:
            raise ConnectionError(f"The broker answered {path} with {answer.status}: {text}")
    connection.close()


@contextmanager
def broker():
    """Gives its port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with TemporaryDirectory() as home:
        flags = ["--instance-name=bench", f"--state-dir={home}/state", f"--api-port={port}"]
        process = subprocess.Popen(
            [BROKER, "init", "--local-only", *flags],
            cwd=home,
            env={**SETTINGS, "HOME": home},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        try:
            _wait_until_it_answers(port)
            yield port
        finally:
            with suppress(OSError, subprocess.TimeoutExpired):
                request(port, "POST", "/api/shutdown")
                process.wait(10)
            process.kill()
            process.wait()


def _wait_until_it_answers(port):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            return request(port, "GET", "/api/spawned")
        time.sleep(0.05)
    raise TimeoutError("The broker did not start.")


async def measure(port, rounds):
    async def post(path, **body):
        await asyncio.to_thread(request, port, "POST", path, body)

    async def spawn():
        name, (cli, *args) = f"Agent-{secrets.token_hex(4)}", watch.command
        await post("/api/spawn", name=name, cli=cli, args=args, channels=["general"])
        async for frame in events:
            event = json.loads(frame)
            if (event.get("kind"), event.get("name")) == ("worker_ready", name):
                return lambda text: post("/api/send", to=name, text=text, **{"from": "user"})
        raise ConnectionError("The broker hung up.")

    url = f"ws://127.0.0.1:{port}/ws"
    async with connect(url, additional_headers=HEADERS, proxy=None, max_queue=None) as events:
        with stopwatch() as watch:
            return await watch.agents(spawn, rounds)


if __name__ == "__main__":
    with broker() as port:
        print(json.dumps(asyncio.run(measure(port, int(sys.argv[1])))))
