"""A real local stack in a scratch home, driven through the `relay` command."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from textwrap import dedent

import asyncpg
import httpx2
import psutil

from relay import create_orchestrator, define_flow, step
from relay.home import Home
from relay_cli.stack.processes import is_alive
from relay_cli.stack.state import Stack
from tests.support.forks import forked_python

RELAY = [sys.executable, "-P", "-m", "relay_cli"]
EXCHANGES = 4
"""The brake's limit in the shared stack."""
AWKWARD_NAME = "a long path, with spaces and é " * 4
WRITABLE_BY_CLAUDE = AWKWARD_NAME.strip()
"""It asks before it writes below a folder whose name ends in a space."""


def forked_relay(env):
    return [*forked_python(env), "-m", "relay_cli"]


@dataclass
class Cli:
    home: Home
    variables: dict = field(default_factory=dict)

    def environment(self, **variables):
        theirs = ("RELAY_", "OTEL_")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(theirs)}
        return {**inherited, "RELAY_HOME": str(self.home.path), **self.variables, **variables}

    def run(self, *args, cwd=None, **variables):
        """In a fork of a process that has imported Relay."""
        env = self.environment(**variables)
        result = subprocess.run(
            [*forked_relay(env), *map(str, args)],
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr, result.stderr
        return result

    @contextmanager
    def started(self, *args, **variables):
        """The command under way, started afresh, with its output in pipes."""
        with subprocess.Popen(
            [*RELAY, *map(str, args)],
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A test runner in the background ignores SIGINT, and its children would too.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def json(self, *args, exits=0, **more):
        result = self.run(*args, "--json", **more)
        assert result.returncode == exits, result.stderr + result.stdout
        return json.loads(result.stdout)

    def refusal(self, *args, exits=69, **more):
        return self.json(*args, exits=exits, **more)["error"]["message"]

    def recovered(self, before, *names):
        """The status once all is ready, and each of `names` has a new process."""

        def check():
            now = self.json("status")
            replaced = all(pids(now)[name] != pids(before)[name] for name in names)
            return replaced and all(p["ready"] for p in now["processes"].values()) and now

        return eventually(check)

    def http(self):
        endpoint = self.home.endpoint()
        headers = {"Authorization": f"Bearer {endpoint.token}"}
        return httpx2.Client(base_url=endpoint.url, headers=headers, trust_env=False, timeout=60)

    def sql(self, query):
        return asyncio.run(fetch(Stack.of(self.home).database_url, query))


@dataclass
class CleanCli(Cli):
    """Steps get the caller's environment, so the command inherits nothing."""

    def environment(self, **variables):
        return {"RELAY_HOME": str(self.home.path), **self.variables, **variables}


@contextmanager
def scratch_cli(folder, parent=AWKWARD_NAME, **variables):
    cli = Cli(Home(folder.resolve() / parent / "home"), variables)
    try:
        yield cli
    finally:
        cli.json("down", "--purge", "--yes")


def write_flow(folder, steps, *, fields="", files=None, preamble=""):
    """A flow's folder. `steps` is the Python text of its steps' entries."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "flow.py").write_text(
        f"from pydantic import BaseModel\nfrom relay import define_flow, step\n{dedent(preamble)}\n"
        f"flow = define_flow(name='sample', version='1', steps={{{steps}}}, {fields})\n"
    )
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def sh(script, **fields):
    return step.script(run=["sh", "-c", script], **fields)


def flow_of(**steps):
    return define_flow(name="sample", version="1", steps=steps)


def until(name):
    """Shell text that waits for the test to make a file."""
    return f"while [ ! -e {name} ]; do sleep 0.05; done"


def run_to_end(flow, run_input=None, **options):
    return asyncio.run(create_orchestrator().run(flow, run_input, **options))


def start_run(flow, run_input=None, **options):
    return asyncio.run(create_orchestrator().start(flow, run_input, **options)).run_id


def result_of(run_id):
    return asyncio.run(create_orchestrator().result(run_id))


async def fetch(url, query):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


def eventually(check, seconds=60):
    """It asks less often as time passes, to leave the CPU to what it waits for."""
    began = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < seconds, f"Still false after {seconds} s"
        time.sleep(min(max(0.05, waited / 10), 0.25))
    return result


def pids(status):
    return {name: process["pid"] for name, process in status["processes"].items()}


def handles(status, *names):
    return [psutil.Process(pids(status)[name]) for name in names or status["processes"]]


def descendants_with(word, parent=None):
    """Those that have `word` among their arguments. Any other may end while they are searched."""
    found = []
    for process in (parent or psutil.Process()).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (word in " ".join(process.cmdline()).split())
    return found


def wait_for_end(processes):
    eventually(lambda: not any(map(is_alive, processes)))


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for_end(processes)


@contextmanager
def frozen(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # Postgres's backends come and go.
            process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()
