"""Finds the programs of Postgres and nats-server, and installs them with apt or Homebrew.

`relay up` and `relay doctor` only look for them. `relay setup` installs those that are missing.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from relay_proto.errors import StackError

Version = tuple[int, ...]

_BREW_PREFIXES = ("opt/homebrew", "usr/local", "home/linuxbrew/.linuxbrew")

_TOOLS = ("apt-get", "brew", "sudo")


@dataclass(frozen=True)
class Binary:
    """One installed copy of a server."""

    path: Path
    version: Version


@dataclass(frozen=True)
class ServerProgram:
    """A server that the stack needs: how to find it, install it, or use an existing one instead."""

    title: str
    program: str
    minimum: Version
    """The oldest version that Relay can use."""
    folders: tuple[str, ...]
    """Where to look after the PATH, as glob patterns from the root of the file system."""
    apt_package: str
    brew_formula: str
    url_variable: str
    """The environment variable that names an existing server."""
    companions: tuple[str, ...] = ()
    """The programs that must be in the same folder."""

    def __str__(self) -> str:
        return f"{self.title} {format_version(self.minimum)} or later"

    def installed(self, root: Path = Path("/")) -> Iterator[Binary]:
        """Yield every copy that runs, however old: those on the PATH first, then the newest."""
        folders = [Path(folder) for folder in os.get_exec_path()]
        for pattern in self.folders:
            folders += sorted(root.glob(pattern), reverse=True)
        programs = (folder / self.program for folder in folders if folder.is_absolute())
        executables = (program.resolve() for program in programs if os.access(program, os.X_OK))
        for path in dict.fromkeys(executables):
            if not all(path.with_name(name).exists() for name in self.companions):
                continue
            if version := program_version(path):
                yield Binary(path, version)

    def find(self, root: Path = Path("/")) -> Binary | None:
        """Return the first copy that is new enough, if there is one."""
        return next(
            (found for found in self.installed(root) if found.version >= self.minimum), None
        )

    def require(self) -> Binary:
        """Return the first copy that is new enough, or refuse and say how to get one."""
        if binary := self.find():
            return binary
        raise StackError(
            f"{self.describe_missing()} Run `relay setup`, "
            f"or set {self.url_variable} to use an existing server."
        )

    def describe_missing(self) -> str:
        """Return a sentence that names the version needed, and any older one installed."""
        if old := next(self.installed(), None):
            return f"Relay needs {self}, and {old.path} is {format_version(old.version)}."
        return f"Relay needs {self}, which is not installed."


POSTGRES_SERVER = ServerProgram(
    title="Postgres",
    program="postgres",
    companions=("initdb",),
    minimum=(15,),
    folders=(
        "usr/lib/postgresql/*/bin",
        "usr/pgsql-*/bin",
        *(f"{prefix}/opt/postgresql*/bin" for prefix in _BREW_PREFIXES),
    ),
    apt_package="postgresql",
    brew_formula="postgresql@17",
    url_variable="RELAY_DATABASE_URL",
)
NATS_SERVER = ServerProgram(
    title="nats-server",
    program="nats-server",
    minimum=(2, 9),
    folders=("usr/sbin", *(f"{prefix}/bin" for prefix in _BREW_PREFIXES)),
    apt_package="nats-server",
    brew_formula="nats-server",
    url_variable="RELAY_NATS_URL",
)


def format_version(version: Version) -> str:
    """Format a version as `2.10.4`."""
    return ".".join(map(str, version))


def program_version(program: Path) -> Version | None:
    """Return the version that `program --version` prints, or None if it prints none."""
    try:
        answer = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"\d+(\.\d+)*", answer.stdout)
    return tuple(map(int, match[0].split(b"."))) if match else None


def install_missing(approve: Callable[[list[str]], None]) -> dict[ServerProgram, Binary]:
    """Install the private servers that are missing, and return those that `relay up` will use.

    `approve` is shown the commands before they run, and raises to stop them.
    """
    needed = [
        server
        for server in (POSTGRES_SERVER, NATS_SERVER)
        if not os.environ.get(server.url_variable)
    ]
    found = {server: binary for server in needed if (binary := server.find())}
    if missing := [server for server in needed if server not in found]:
        tools = [tool for tool in _TOOLS if shutil.which(tool)]
        commands = install_commands(missing, tools, root=os.geteuid() == 0, terminal=os.isatty(0))
        approve([shlex.join(command) for command in commands])
        for command in commands:
            _run_command(command)
        found |= {server: _check_installed(server) for server in missing}
    return found


def install_commands(
    missing: list[ServerProgram], tools: Collection[str], root: bool, terminal: bool
) -> list[list[str]]:
    """Return the commands that install the `missing` servers, or refuse if the `tools` cannot."""
    if "apt-get" in tools and (root or "sudo" in tools):
        # With no terminal to ask on, sudo should fail at once if it wants a password.
        sudo = ["sudo"] if terminal else ["sudo", "-n"]
        prefix = [] if root else sudo
        apt = [*prefix, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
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


def _run_command(command: list[str]) -> None:
    # The output is progress, so it goes to stderr. sudo asks on the terminal, not on stdin.
    code = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
    if code:
        raise StackError(
            f"`{shlex.join(command)}` exited with {code}. "
            "Mend what it reports above, then run `relay setup` again."
        )


def _check_installed(server: ServerProgram) -> Binary:
    if binary := server.find():
        return binary
    raise StackError(
        f"{server.describe_missing()} The package manager did not provide it. Put a release from "
        f"its makers on the PATH, or set {server.url_variable} to use an existing server."
    )
