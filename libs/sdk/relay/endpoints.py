"""Where the gateway is: at `RELAY_URL`, or in the local stack, which is started if need be."""

import asyncio
import json
import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress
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


def is_remote() -> bool:
    return bool(os.environ.get("RELAY_URL"))


def was_stopped() -> bool:
    """Whether `relay down` has been run, as opposed to a crash."""
    return not is_remote() and not Home.current().endpoint_file.exists()


async def find_endpoint(logger: logging.Logger, again: bool = False) -> Endpoint:
    """A caller who has used the stack asks `again`. That mends a crash, but no `relay down`."""
    if is_remote():
        return _remote()
    home = Home.current()
    return _running(home) or await asyncio.to_thread(_revive if again else _start, home, logger)


def _remote() -> Endpoint:
    url, token = os.environ["RELAY_URL"].strip(), os.environ.get("RELAY_TOKEN", "").strip()
    if not url.startswith(("http://", "https://")):
        raise InvalidSettings("RELAY_URL must start with http:// or https://.")
    if not (token.isascii() and token.isprintable() and token):
        raise Unauthenticated("With RELAY_URL, set RELAY_TOKEN to a token of that stack.")
    return Endpoint(url.rstrip("/"), token)


def _running(home: Home) -> Endpoint | None:
    found = home.endpoint()
    return Endpoint(found.url, found.token) if found and found.version in _versions_met else None


def _revive(home: Home, logger: logging.Logger) -> Endpoint:
    for _ in range(REVIVALS - 1):
        with suppress(StackError):
            return _start(home, logger, unless_stopped=True)
    return _start(home, logger, unless_stopped=True)


def _start(home: Home, logger: logging.Logger, unless_stopped: bool = False) -> Endpoint:
    """In a process of its own, so that the caller's never loads a server library."""
    with _starting:
        if endpoint := _running(home):
            return endpoint
        # Asked second: `relay down` leaves its sign before it ends the supervisor.
        if unless_stopped and was_stopped():
            raise Unavailable("The local stack was stopped. `relay up` starts it again.")
        logger.info("Starting the local stack in %s.", home.path)
        up = [sys.executable, "-P", "-m", "relay_cli", "up", "--json"]
        ran = subprocess.run(up, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if ran.returncode or not (found := home.endpoint()):
            refusal = json.loads(ran.stdout or "{}").get("error", {})
            raise StackError(refusal.get("message") or f"`relay up` failed. {ran.stderr}".strip())
        if found.version != __version__:
            logger.warning("%s", ran.stderr.strip())
        _versions_met.add(found.version)
        return Endpoint(found.url, found.token)
