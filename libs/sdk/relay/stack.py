"""Finds the stack that a caller talks to: the one at `RELAY_URL`, or else the local one.

The local stack is started if need be, with `relay up`, and started again after a crash.
`relay.connection` asks here for the gateway's address before each request. `forward_logs` follows
what the local stack's processes log, for the `on_stderr` option of `AgentRelay`.
"""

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

RESTART_TRIES = 3
"""Tries at `relay up` after a crash. A second crash can fail one; a broken stack fails them all."""
LOG_POLL_SECONDS = 0.25

_start_lock = threading.Lock()
_accepted_versions = {__version__}
"""A stack of another release gets one `relay up`, which may upgrade it. Then it is used as is."""


class Endpoint(NamedTuple):
    """The gateway's address, and the token that opens it."""

    url: str
    token: str


@dataclass(frozen=True)
class StackStarter:
    """The way to run `relay up`: which program, with which arguments, and for how long."""

    program: str | None = None
    """By default, the `relay` that is installed with this package."""
    args: Sequence[str] = ()
    cwd: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    on_stderr: Callable[[str], object] | None = None
    """Called in a thread, with all that `relay up` printed on its standard error."""

    def run(self, home: Home, timeout: float | None) -> subprocess.CompletedProcess[str]:
        """Run `relay up --json` for a home, and wait until the command ends."""
        relay = [self.program] if self.program else [sys.executable, "-P", "-m", "relay_cli"]
        try:
            process = subprocess.run(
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
            self.on_stderr(process.stderr)
        return process


@dataclass(frozen=True)
class TargetStack:
    """The stack that a caller talks to: the one at `url`, or else the local one in `home`."""

    home: Home
    url: str = ""
    token: str = field(default="", repr=False)
    starter: StackStarter = field(default_factory=StackStarter)

    @staticmethod
    def of(
        url: str | None = None, token: str | None = None, starter: StackStarter | None = None
    ) -> "TargetStack":
        """Take what is not given from the starter's `env`, or else from the environment."""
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
    def has_agent_token(self) -> bool:
        """Whether the token is an agent's own, as it is in a program that an agent runs."""
        return self.is_remote and self.token.startswith("agent.")

    @property
    def token_workspace(self) -> str | None:
        """The one workspace that the token opens. None for a stack's own token, which opens all."""
        parts = re.fullmatch(r"[a-z]+\.([a-z0-9_-]+)\.[0-9a-f]{16}\.[0-9a-f]{64}", self.token)
        return parts[1] if parts and self.is_remote else None

    def was_stopped(self) -> bool:
        """Return whether the local stack is down on purpose, as opposed to having crashed."""
        return not self.is_remote and not self.home.endpoint_file.exists()

    async def find(self, logger: logging.Logger, again: bool = False) -> Endpoint:
        """Return the gateway's endpoint, and start the local stack if it is not running.

        A caller that has already used the stack asks `again`. A crashed stack is then restarted,
        but a stack that `relay down` has stopped is left alone.
        """
        if self.is_remote:
            return self._remote_endpoint()
        if endpoint := self._running_endpoint():
            return endpoint
        return await asyncio.to_thread(self._restart if again else self._start, logger)

    def _remote_endpoint(self) -> Endpoint:
        url = self.url.strip()
        if not url.startswith(("http://", "https://")):
            raise InvalidSettings("RELAY_URL must start with http:// or https://.")
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise Unauthenticated("With RELAY_URL, set RELAY_TOKEN to a token of that stack.")
        return Endpoint(url.rstrip("/"), self.token)

    def _running_endpoint(self) -> Endpoint | None:
        local = self.home.endpoint()
        if local and local.version in _accepted_versions:
            return Endpoint(local.url, local.token)
        return None

    def _restart(self, logger: logging.Logger) -> Endpoint:
        for _ in range(RESTART_TRIES - 1):
            with suppress(StackError):
                return self._start(logger, after_crash=True)
        return self._start(logger, after_crash=True)

    def _start(self, logger: logging.Logger, after_crash: bool = False) -> Endpoint:
        """Start the stack from a child process, so that the caller loads no server library."""
        with _start_lock:
            if endpoint := self._running_endpoint():
                return endpoint
            # This check comes second, because `relay down` removes the endpoint file before it
            # ends the supervisor. In the other order, a stop could pass for a crash.
            if after_crash and self.was_stopped():
                raise Unavailable("The local stack was stopped. `relay up` starts it again.")
            if other := self.home.endpoint():
                logger.info("The local stack runs %s, and this is %s.", other.version, __version__)
            else:
                logger.info("Starting the local stack in %s.", self.home.path)
            process = self.starter.run(self.home, None if after_crash else self.starter.timeout)
            local = None if process.returncode else self.home.endpoint()
            if not local:
                raise StackError(_failure_message(process))
            if local.version != __version__:
                logger.warning("%s", process.stderr.strip())
            _accepted_versions.add(local.version)
            return Endpoint(local.url, local.token)


def is_remote() -> bool:
    """Return whether `RELAY_URL` names the stack."""
    return bool(os.environ.get("RELAY_URL"))


def _failure_message(relay_up: subprocess.CompletedProcess[str]) -> str:
    try:
        return str(json.loads(relay_up.stdout)["error"]["message"])
    except (KeyError, TypeError, ValueError):
        return f"`relay up` failed. {relay_up.stderr}".strip()


class LogTail:
    """Reads what is added to every log in a folder from now on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets = {log: log.stat().st_size for log in folder.glob("*.log")}

    def new_lines(self) -> Iterator[str]:
        """Yield each new whole line, after the name of the process that logged it."""
        for log in sorted(self._folder.glob("*.log")):
            with suppress(FileNotFoundError), log.open("rb") as file:
                offset = self._offsets.get(log, 0)
                was_emptied = log.stat().st_size < offset  # The stack empties a log that is full.
                file.seek(0 if was_emptied else offset)
                *lines, unfinished = file.read().split(b"\n")
                self._offsets[log] = file.tell() - len(unfinished)
                yield from (f"{log.stem}: {line.decode(errors='replace')}" for line in lines)


@asynccontextmanager
async def forward_logs(folder: Path, on_line: Callable[[str], None]) -> AsyncIterator[None]:
    """Pass `on_line` each line that is logged in `folder` while the block runs."""
    tail = LogTail(folder)

    def forward() -> None:
        for line in tail.new_lines():
            on_line(line)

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
