"""Containers' commands and environments, run as plain processes.

Each gets a loopback address of its own, which its names resolve to and which stands for 0.0.0.0,
and a folder for each volume. Nothing else is changed.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from itertools import count
from pathlib import Path
from unittest.mock import patch

import httpx2

from relay_cli.stack.binaries import NATS_SERVER, POSTGRES_SERVER
from relay_harness.steps.attempts.secrets import STACK_SECRETS
from relay_proto.limits import Limits, read_settings
from tests.deploy.tools import ROOT, attempt, output_of
from tests.support.agent_clis import clean_environment
from tests.support.stacks import eventually

IMAGE = ROOT / "deploy" / "image"
_ADDRESSES = (f"127.0.{n // 250}.{n % 250 + 1}" for n in count(250))


@dataclass
class Container:
    name: str
    argv: list
    env: dict
    mounts: dict
    """By the path in the container, the file or folder that stands for it."""
    hostnames: list = field(default_factory=list)
    check: list | str | None = None
    """A command, or the port and path of a probe."""
    address: str = field(default_factory=lambda: next(_ADDRESSES))

    def mapped(self, text):
        targets = "|".join(map(re.escape, sorted(self.mounts, key=len, reverse=True))) or "(?!)"
        moved = re.sub(rf"(?<!\S)({targets})(?![^/\s])", lambda m: str(self.mounts[m[0]]), text)
        assert moved != text or not text.startswith("/"), f"{self.name}: {text} is on no volume"
        return moved.replace("0.0.0.0", self.address)

    def mapped_within(self, text):
        """For what refers to the container's own loopback."""
        return self.mapped(text).replace("127.0.0.1", self.address)

    @property
    def mapped_env(self):
        return {
            name: self.mapped_within(value) if name == "NATS_CONFIG" else self.mapped(value)
            for name, value in self.env.items()
        }

    def settings(self):
        """As its service would read them. No RELAY_ variable may go unread."""
        service = import_module(f"relay_{self.argv[-1]}.service")
        with patch.object(service, "run_service") as run, patch.dict(os.environ):
            service.serve()
        kind = run.call_args.args[1]
        known = {f"RELAY_{name.upper()}" for name in kind.model_fields}
        known |= {f"RELAY_MAX_{name.upper()}" for name in Limits.model_fields}
        assert {name for name in self.env if name.startswith("RELAY_")} - known == set()
        with patch.dict(os.environ, self.mapped_env, clear=True):
            return read_settings(kind)

    def leaks(self, secrets):
        """Which arguments hold a secret, and which variables that a spawner's steps would get."""
        shown = [*self.argv, *(self.check if isinstance(self.check, list) else [])]
        if self.argv[-1] == "spawner":
            shown += [value for name, value in self.env.items() if name not in STACK_SECRETS]
        return [text for text in shown if any(secret in text for secret in secrets)]


class Host:
    def __init__(self, folder, cleanup):
        self._folder, self._cleanup, self.processes = folder, cleanup, {}
        # The system's programs and the pinned agent CLIs, and then what the images have.
        programs = Path(clean_environment(folder / "image", "")["PATH"])
        own = [Path(sys.executable).with_name(name) for name in ("relay", "python3")]
        self._postgres = POSTGRES_SERVER.require().path.parent
        servers = [NATS_SERVER.require().path, *self._postgres.iterdir()]
        for program in [*own, *servers, *(IMAGE / "bin").iterdir()]:
            (programs / program.name).unlink(missing_ok=True)
            (programs / program.name).symlink_to(program)
        self._image = {"PATH": str(programs), "GIT_CONFIG_SYSTEM": str(IMAGE / "gitconfig")}

    def _environment(self, container):
        home = container.mounts.get("/home/relay", "/nonexistent")
        return self._image | {"HOME": str(home), "LANG": "C.UTF-8"} | container.mapped_env

    def start(self, container):
        argv, env = list(map(container.mapped, container.argv)), self._environment(container)
        user = None
        if argv[0] == "postgres":
            self._set_up_postgres(container, env)
            argv[0], user = self._postgres / "postgres", "postgres"
        with self._log(container).open("a") as log:
            process = subprocess.Popen(
                argv, env=env, cwd="/", user=user, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.processes[container.name] = process
        self._cleanup.callback(stop, process)

    def wait_for(self, container):
        """Until it is ready or, if it has no check, has succeeded."""
        process = self.processes[container.name]
        if container.check:
            eventually(lambda: process.poll() is not None or self.is_ready(container), 120)
        else:
            process.wait(120)
        wanted = None if container.check else 0
        assert process.returncode == wanted, self._log(container).read_text()

    def is_ready(self, container):
        if isinstance(container.check, list):
            argv = map(container.mapped_within, container.check)
            return attempt(*argv, env=self._environment(container)).returncode == 0
        try:
            url = f"http://{container.address}:{container.check}"
            return httpx2.get(url, trust_env=False).is_success
        except httpx2.TransportError:
            return False

    def forward(self, address, port, to):
        """As a published port does."""
        listen = f"TCP-LISTEN:{port},bind={address},fork,reuseaddr"
        self._cleanup.callback(stop, subprocess.Popen(["socat", listen, f"TCP:{to}"]))
        eventually(lambda: output_of("ss", "-Hlnt", "src", f"{address}:{port}"))

    def _log(self, container):
        return self._folder / f"{container.name}.log"

    def _set_up_postgres(self, container, env):
        """What the entrypoint of its image does."""
        data, password = Path(env["PGDATA"]), self._folder / "password"
        data.mkdir(exist_ok=True)
        shutil.chown(data, "postgres")
        password.write_text(env["POSTGRES_PASSWORD"])
        as_postgres = {"user": "postgres", "env": env, "cwd": "/"}
        flags = [f"--username={env['POSTGRES_USER']}", f"--pwfile={password}", "--no-sync"]
        flags.append("--encoding=UTF8")  # The image has it from its locale.
        output_of(self._postgres / "initdb", *flags, "--auth=scram-sha-256", **as_postgres)
        create = f"CREATE DATABASE {env['POSTGRES_DB']}"
        output_of(self._postgres / "postgres", "--single", "postgres", input=create, **as_postgres)
        with (data / "postgresql.conf").open("a") as config:
            config.write(f"listen_addresses = '{container.address}'\n")
            config.write("unix_socket_directories = ''\n")


def stop(process):
    process.terminate()
    try:
        process.wait(40)
    finally:
        process.kill()


def volume(folder, *names):
    path = folder.joinpath("volumes", *names)
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def host_of(containers, folder, hosts_file):
    """What is started on it stops in the reverse order."""
    before = hosts_file.read_text()
    named = [f"{one.address} {name}\n" for one in containers for name in one.hostnames]
    with ExitStack() as cleanup:
        cleanup.callback(hosts_file.write_text, before)
        hosts_file.write_text(before + "".join(named))
        yield Host(folder, cleanup)
