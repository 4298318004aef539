"""`relay setup`: installing the servers that are missing, with apt or Homebrew."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection

from relay_cli.stack.binaries import NATS_SERVER, POSTGRES_SERVER, Binary, Server
from relay_proto.errors import StackError

_TOOLS = ("apt-get", "brew", "sudo")


def setup(approve: Callable[[list[str]], None]) -> dict[Server, Binary]:
    """The servers that `relay up` will use. `approve` sees the commands first, and may raise."""
    needed = [s for s in (POSTGRES_SERVER, NATS_SERVER) if not os.environ.get(s.url_variable)]
    found = {server: binary for server in needed if (binary := server.find())}
    if missing := [server for server in needed if server not in found]:
        tools = [tool for tool in _TOOLS if shutil.which(tool)]
        steps = commands(missing, tools, root=os.geteuid() == 0, terminal=os.isatty(0))
        approve([shlex.join(step) for step in steps])
        for step in steps:
            _run(step)
        found |= {server: _check_installed(server) for server in missing}
    return found


def commands(
    missing: list[Server], tools: Collection[str], root: bool, terminal: bool
) -> list[list[str]]:
    if "apt-get" in tools and (root or "sudo" in tools):
        # With no terminal to ask on, sudo should fail at once if it wants a password.
        sudo = [] if root else ["sudo"] if terminal else ["sudo", "-n"]
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        packages = [server.apt_package for server in missing]
        return [[*apt, "update"], [*apt, "install", "-y", "--no-install-recommends", *packages]]
    if "brew" in tools and not root:
        return [["brew", "install", *(server.brew_formula for server in missing)]]
    needs = f"Relay needs {' and '.join(map(str, missing))}"
    if "apt-get" in tools:
        packages = [server.apt_package for server in missing]
        raise StackError(f"{needs}. As root, run: apt-get install {' '.join(packages)}")
    variables = " and ".join(server.url_variable for server in missing)
    raise StackError(
        f"{needs}, and can use neither apt nor Homebrew here. "
        f"Install with your package manager, or set {variables} to use what runs elsewhere."
    )


def _run(step: list[str]) -> None:
    # Its output is progress, so it goes to stderr. sudo asks on the terminal, not on stdin.
    code = subprocess.run(step, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
    if code:
        raise StackError(
            f"`{shlex.join(step)}` exited with {code}. "
            "Mend what it reports above, then run `relay setup` again."
        )


def _check_installed(server: Server) -> Binary:
    if binary := server.find():
        return binary
    raise StackError(
        f"{server.shortfall()} The package manager did not provide it. Put a release from its "
        f"makers on the PATH, or set {server.url_variable} to use an existing server."
    )
