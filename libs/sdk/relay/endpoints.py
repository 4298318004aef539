"""Where the gateway is: at `RELAY_URL`, or in the local stack, which is started if need be."""

import asyncio
import json
import logging
import os
import subprocess
import sys
import threading
from typing import NamedTuple

from relay.home import Home
from relay_proto import __version__
from relay_proto.errors import InvalidSettings, StackError, Unauthenticated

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


async def find_endpoint(logger: logging.Logger) -> Endpoint:
    if is_remote():
        return _remote()
    home = Home.current()
    return _running(home) or await asyncio.to_thread(_start, home, logger)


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


def _start(home: Home, logger: logging.Logger) -> Endpoint:
    """In a process of its own, so that the caller's never loads a server library."""
    with _starting:
        if endpoint := _running(home):
            return endpoint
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
