"""Choosing ports, and telling our own listeners from a stranger's."""

import random
import socket
from pathlib import Path

import psutil

from relay_cli.stack import processes
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.state import LOOPBACK
from relay_proto.errors import StackError

LOWEST_PORT = 12000
"""Above the ports that development servers usually want."""


def assign(layout: StackLayout, names: list[str], known: dict[str, int]) -> dict[str, int]:
    """`known`, with a new port for each name that has none, or whose own a stranger holds."""
    ports = dict(known)
    for name in names:
        if name not in ports or is_taken(layout, name, ports[name]):
            ports[name] = _choose(avoid=set(ports.values()))
    return ports


def is_taken(layout: StackLayout, name: str, port: int) -> bool:
    if _is_free(port):
        return False
    process = processes.find(layout, name)
    # Looks again, since our own process may have let go of the port after the first look.
    return not (process and is_listening(process, port)) and not _is_free(port)


def is_listening(process: psutil.Process, port: int) -> bool:
    try:
        sockets = process.net_connections("tcp4")
    except psutil.AccessDenied:
        return True  # In a container, root may not inspect the sockets of Postgres's user.
    except psutil.Error:
        return False
    return any(s.status == psutil.CONN_LISTEN and s.laddr[1:] == (port,) for s in sockets)


def candidates(ephemeral: range) -> list[int]:
    """Ports that no outgoing connection can take while their owner restarts, if there are any."""
    every = range(LOWEST_PORT, 65536)
    return [port for port in every if port not in ephemeral] or list(every)


def _choose(avoid: set[int]) -> int:
    ports = candidates(_ephemeral_range())
    # At random, so that stacks that start together seldom want the same one.
    for port in random.SystemRandom().sample(ports, min(len(ports), 500)):
        if port not in avoid and _is_free(port):
            return port
    raise StackError(f"Found no free port on {LOOPBACK}. Check that the loopback interface is up.")


def _ephemeral_range() -> range:
    try:
        low, high = Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()
    except OSError:
        return range(49152, 65536)  # As on macOS.
    return range(int(low), int(high) + 1)


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True
