"""Imports Relay once, and forks for each `fork_client.py`: `fork_server.py SOCKET`.

Most of a short command's time goes into imports. A fork skips them, and is otherwise a process of
its own that runs the same code. The server ends when its standard input closes.
"""

import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

IMPORTED_LATE = (
    *("relay.public", "relay.agents.public"),
    *("relay_cli.stack.control", "relay_cli.stack.health"),
    *("anyio._backends._asyncio", "docstring_parser", "httpcore2", "jsonschema"),
)


def startup_variables(env):
    """Those that Python reads only as it starts."""
    found = {k: v for k, v in env.items() if k.startswith(("PYTHON", "LANG", "LC_"))}
    return tuple(sorted(found.items()))


def preload():
    from relay_cli.main import create_app
    from relay_proto.model import Model

    create_app()
    for name in IMPORTED_LATE:
        import_module(name)
    build(Model)
    # These look at the terminal and the environment as they are imported, so each fork does that.
    for name in list(sys.modules):
        if name.startswith("relay_cli.") and not name.startswith("relay_cli.stack"):
            del sys.modules[name]
            parent, _, leaf = name.rpartition(".")
            if parent in sys.modules:
                delattr(sys.modules[parent], leaf)
    gc.freeze()


def build(model):
    model.model_rebuild(raise_errors=False)
    for subclass in model.__subclasses__():
        build(subclass)


def fork_for_each_client(path):
    """Returns only in a fork, with its client."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            client, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return client
            client.close()
    os._exit(0)


def fork_and_report(client, note):
    """Returns only in the fork, whose pid is noted. This process ties its end to the client's."""
    ended, held_by_the_fork = os.pipe()
    if not (pid := os.fork()):
        os.set_inheritable(held_by_the_fork, True)
        client.close()
        return
    os.close(held_by_the_fork)
    with suppress(OSError):  # The tests have ended, and taken the folder along.
        note.symlink_to(str(pid))
    if client in select.select([client, ended], [], [])[0]:
        os.kill(pid, signal.SIGKILL)
    _, status = os.waitpid(pid, 0)
    with suppress(OSError):
        note.unlink()
        client.sendall(b"%d" % os.waitstatus_to_exitcode(status))
    os._exit(0)


def take_over(client):
    """Takes the client's streams, folder and environment, and gives its pid and arguments."""
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with client.makefile("rb") as request:
        pid, args, cwd, env = marshal.load(request)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    return pid, args


def run(option, program, *args):
    sys.argv[:] = [option, *args]
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        assert option == "-c", option
        exec(program, {"__name__": "__main__"})


def main(path):
    ours = startup_variables(os.environ)
    preload()
    client = fork_for_each_client(path)
    pid, args = take_over(client)
    fork_and_report(client, note=Path(f"{path}.{pid}"))
    if startup_variables(os.environ) != ours:
        os.execv(sys.executable, [sys.executable, "-P", *args])
    run(*args)


if __name__ == "__main__":
    main(sys.argv[1])
