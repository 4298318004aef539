"""Where the gateway is: at `RELAY_URL`, or in the local stack, which is started if need be."""

import asyncio
import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from relay.home import Home
from relay_proto import __version__
from relay_proto.errors import InvalidSettings, StackError, Unauthenticated, Unavailable

REVIVALS = 3
"""Tries at `relay up` after a crash. A second crash can fail one; a broken stack fails them all."""

_starting = threading.Lock()
_versions_met = {__version__}
"""A stack of another release is offered to `relay up` once, which upgrades it if it may."""


class Endpoint(NamedTuple):
    url: str
    token: str


@dataclass(frozen=True)
class StackStarter:
    """How `relay up` is run."""

    program: str | None = None
    """By default, the `relay` that is installed with this package."""
    args: Sequence[str] = ()
    cwd: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    on_stderr: Callable[[str], object] | None = None
    """Called in a thread, with all that it printed there."""

    def run(self, home: Home, timeout: float | None) -> subprocess.CompletedProcess[str]:
        relay = [self.program] if self.program else [sys.executable, "-P", "-m", "relay_cli"]
        try:
            ran = subprocess.run(
                [*relay, "up", "--json", *self.args],
                cwd=self.cwd,
                env={**os.environ, **self.env, "RELAY_HOME": str(home.path)},
                timeout=timeout,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            raise StackError(
                f"The local stack was not ready within {timeout:g} s. "
                "Raise startup_timeout, or start it beforehand with `relay up`."
            ) from None
        except OSError as error:
            raise StackError(f"Cannot run `relay up`: {error}. Check binary_path.") from None
        if self.on_stderr:
            self.on_stderr(ran.stderr)
        return ran


@dataclass(frozen=True)
class TargetStack:
    """The stack at `url`, or else the local one in `home`."""

    home: Home
    url: str = ""
    token: str = field(default="", repr=False)
    starter: StackStarter = field(default_factory=StackStarter)

    @staticmethod
    def of(
        url: str | None = None, token: str | None = None, starter: StackStarter | None = None
    ) -> "TargetStack":
        """What is not given comes from the environment, with the starter's laid over it."""
        starter = starter or StackStarter()

        def variable(name: str) -> str:
            return starter.env.get(name, os.environ.get(name, ""))

        return TargetStack(
            Home.at(variable("RELAY_HOME")),
            url or variable("RELAY_URL"),
            (token or variable("RELAY_TOKEN")).strip(),
            starter,
        )

    @property
    def is_remote(self) -> bool:
        return bool(self.url)

    @property
    def is_an_agents(self) -> bool:
        """Whether the token is an agent's own, as it is inside one."""
        return self.is_remote and self.token.startswith("agent.")

    @property
    def token_workspace(self) -> str | None:
        """The one workspace that the token opens. None for a stack's own, which opens all."""
        named = re.fullmatch(r"[a-z]+\.([a-z0-9_-]+)\.[0-9a-f]{16}\.[0-9a-f]{64}", self.token)
        return named[1] if named and self.is_remote else None

    def was_stopped(self) -> bool:
        """Whether `relay down` has been run, as opposed to a crash."""
        return not self.is_remote and not self.home.endpoint_file.exists()

    async def find(self, logger: logging.Logger, again: bool = False) -> Endpoint:
        """A caller who has used the stack asks `again`. That mends a crash, but no `relay down`."""
        if self.is_remote:
            return self._remote()
        return self._running() or await asyncio.to_thread(
            self._revive if again else self._start, logger
        )

    def _remote(self) -> Endpoint:
        url, token = self.url.strip(), self.token
        if not url.startswith(("http://", "https://")):
            raise InvalidSettings("RELAY_URL must start with http:// or https://.")
        if not (token.isascii() and token.isprintable() and token):
            raise Unauthenticated("With RELAY_URL, set RELAY_TOKEN to a token of that stack.")
        return Endpoint(url.rstrip("/"), token)

    def _running(self) -> Endpoint | None:
        found = self.home.endpoint()
        if found and found.version in _versions_met:
            return Endpoint(found.url, found.token)
        return None

    def _revive(self, logger: logging.Logger) -> Endpoint:
        for _ in range(REVIVALS - 1):
            with suppress(StackError):
                return self._start(logger, reviving=True)
        return self._start(logger, reviving=True)

    def _start(self, logger: logging.Logger, reviving: bool = False) -> Endpoint:
        """In a process of its own, so that the caller's never loads a server library."""
        with _starting:
            if endpoint := self._running():
                return endpoint
            # Asked second: `relay down` leaves its sign before it ends the supervisor.
            if reviving and self.was_stopped():
                raise Unavailable("The local stack was stopped. `relay up` starts it again.")
            if other := self.home.endpoint():
                logger.info("The local stack runs %s, and this is %s.", other.version, __version__)
            else:
                logger.info("Starting the local stack in %s.", self.home.path)
            ran = self.starter.run(self.home, None if reviving else self.starter.timeout)
            if ran.returncode or not (found := self.home.endpoint()):
                raise StackError(_why_it_failed(ran))
            if found.version != __version__:
                logger.warning("%s", ran.stderr.strip())
            _versions_met.add(found.version)
            return Endpoint(found.url, found.token)


def is_remote() -> bool:
    return bool(os.environ.get("RELAY_URL"))


def _why_it_failed(up: subprocess.CompletedProcess[str]) -> str:
    try:
        return str(json.loads(up.stdout)["error"]["message"])
    except (KeyError, TypeError, ValueError):
        return f"`relay up` failed. {up.stderr}".strip()


LOG_POLL_SECONDS = 0.25


class LogTail:
    """Of every log in a folder, from now on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets = {log: log.stat().st_size for log in folder.glob("*.log")}

    def new_lines(self) -> Iterator[str]:
        """Each after the name of its process. Half a line waits for its end."""
        for log in sorted(self._folder.glob("*.log")):
            with suppress(FileNotFoundError), log.open("rb") as file:
                offset = self._offsets.get(log, 0)
                file.seek(0 if log.stat().st_size < offset else offset)  # A full log is emptied.
                *lines, unfinished = file.read().split(b"\n")
                self._offsets[log] = file.tell() - len(unfinished)
                yield from (f"{log.stem}: {line.decode(errors='replace')}" for line in lines)


@asynccontextmanager
async def forward_logs(folder: Path, give: Callable[[str], None]) -> AsyncIterator[None]:
    tail = LogTail(folder)

    def forward() -> None:
        for line in tail.new_lines():
            give(line)

    async def keep_forwarding() -> None:
        while True:
            await asyncio.sleep(LOG_POLL_SECONDS)
            forward()

    task = asyncio.create_task(keep_forwarding())
    try:
        yield
    finally:
        task.cancel()
        forward()
