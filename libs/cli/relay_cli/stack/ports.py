"""Chooses the local stack's ports, and tells its own listeners from those of other programs."""

import random
import socket
from pathlib import Path

import psutil

from relay_cli.stack import processes
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.state import LOOPBACK
from relay_proto.errors import StackError

LOWEST_PORT = 12000
"""The stack's ports are above those that development servers usually want."""


def assign(layout: StackLayout, names: list[str], known: dict[str, int]) -> dict[str, int]:
    """Return `known`, with a new port for each name that has none, or whose port is taken."""
    ports = dict(known)
    for name in names:
        if name not in ports or is_taken(layout, name, ports[name]):
            ports[name] = _choose(avoid=set(ports.values()))
    return ports


def is_taken(layout: StackLayout, name: str, port: int) -> bool:
    """Return whether a program other than the stack's process `name` holds `port`."""
    if _is_free(port):
        return False
    process = processes.find(layout, name)
    # Check again, since the stack's own process may have released the port after the first check.
    return not (process and is_listening(process, port)) and not _is_free(port)


def is_listening(process: psutil.Process, port: int) -> bool:
    """Return whether `process` listens on `port`. If that cannot be seen, assume that it does."""
    try:
        connections = process.net_connections("tcp4")
    except psutil.AccessDenied:
        return True  # In a container, root may not inspect the sockets of Postgres's user.
    except psutil.Error:
        return False
    return any(
        connection.status == psutil.CONN_LISTEN and connection.laddr[1:] == (port,)
        for connection in connections
    )


def candidates(ephemeral: range) -> list[int]:
    """Return the ports outside the `ephemeral` range or, if there are none, all ports.

    An outgoing connection could take an ephemeral port while the port's owner restarts.
    """
    all_ports = range(LOWEST_PORT, 65536)
    return [port for port in all_ports if port not in ephemeral] or list(all_ports)


def _choose(avoid: set[int]) -> int:
    ports = candidates(_ephemeral_range())
    # Choose at random, so that stacks that start together seldom want the same port.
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
