"""A quick `python -P`, for programs that only import Relay and run. See `fork_server.py`."""

import atexit
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tests.support.fork_server import startup_variables

CLIENT, SERVER = (str(Path(__file__).with_name(f"fork_{part}.py")) for part in ("client", "server"))

_starting = threading.Lock()
_running = ExitStack()
atexit.register(_running.close)


def forked_python(env):
    """The command, to which `-m MODULE` or `-c CODE` is added. Signals and terminals need more.

    There is one server for our own locale and PYTHON* variables, and one for none.
    """
    variables = startup_variables(env)
    if variables not in ((), startup_variables(os.environ)):
        return [sys.executable, "-P"]
    with _starting:
        return [sys.executable, "-I", "-S", CLIENT, _server(variables)]


def worker_of(process):
    """The fork that does the work of `process`, if it has one yet. Or else `process` itself."""
    argv = process.cmdline()
    if CLIENT in argv:
        note = Path(f"{argv[argv.index(CLIENT) + 1]}.{process.pid}")
        with suppress(FileNotFoundError):
            return psutil.Process(int(note.readlink().name))
    return process


@cache
def _server(variables):
    path = f"{_running.enter_context(TemporaryDirectory())}/socket"
    server = subprocess.Popen(
        [sys.executable, "-P", SERVER, path],
        env=dict(variables),
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    _running.enter_context(server)
    assert server.stdout.readline() == b"ready\n", server.stderr.read().decode()
    return path
