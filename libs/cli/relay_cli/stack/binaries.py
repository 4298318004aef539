"""Finding Postgres and nats-server, on the PATH or where package managers put them."""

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


@dataclass(frozen=True)
class Binary:
    path: Path
    version: Version


@dataclass(frozen=True)
class ServerProgram:
    title: str
    program: str
    minimum: Version
    folders: tuple[str, ...]
    """Where to look after the PATH: patterns, from the root of the file system."""
    apt_package: str
    brew_formula: str
    url_variable: str
    companions: tuple[str, ...] = ()
    """Programs that must lie beside it."""

    def __str__(self) -> str:
        return f"{self.title} {format_version(self.minimum)} or later"

    def installed(self, root: Path = Path("/")) -> Iterator[Binary]:
        """Every copy that runs, however old: first on the PATH, then from the highest down."""
        folders = [Path(folder) for folder in os.get_exec_path()]
        for pattern in self.folders:
            folders += sorted(root.glob(pattern), reverse=True)
        programs = (folder / self.program for folder in folders if folder.is_absolute())
        for path in dict.fromkeys(p.resolve() for p in programs if os.access(p, os.X_OK)):
            complete = all(path.with_name(name).exists() for name in self.companions)
            if complete and (version := program_version(path)):
                yield Binary(path, version)

    def find(self, root: Path = Path("/")) -> Binary | None:
        return next(
            (found for found in self.installed(root) if found.version >= self.minimum), None
        )

    def require(self) -> Binary:
        if binary := self.find():
            return binary
        raise StackError(
            f"{self.shortfall()} Run `relay setup`, "
            f"or set {self.url_variable} to use an existing server."
        )

    def shortfall(self) -> str:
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
    return ".".join(map(str, version))


def program_version(program: Path) -> Version | None:
    try:
        answer = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"\d+(\.\d+)*", answer.stdout)
    return tuple(map(int, match[0].split(b"."))) if match else None


_TOOLS = ("apt-get", "brew", "sudo")


def install_missing(approve: Callable[[list[str]], None]) -> dict[ServerProgram, Binary]:
    """The servers that `relay up` will use. `approve` sees the commands first, and may raise."""
    needed = [s for s in (POSTGRES_SERVER, NATS_SERVER) if not os.environ.get(s.url_variable)]
    found = {server: binary for server in needed if (binary := server.find())}
    if missing := [server for server in needed if server not in found]:
        tools = [tool for tool in _TOOLS if shutil.which(tool)]
        steps = install_commands(missing, tools, root=os.geteuid() == 0, terminal=os.isatty(0))
        approve([shlex.join(step) for step in steps])
        for step in steps:
            _run_command(step)
        found |= {server: _check_installed(server) for server in missing}
    return found


def install_commands(
    missing: list[ServerProgram], tools: Collection[str], root: bool, terminal: bool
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


def _run_command(step: list[str]) -> None:
    # Its output is progress, so it goes to stderr. sudo asks on the terminal, not on stdin.
    code = subprocess.run(step, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
    if code:
        raise StackError(
            f"`{shlex.join(step)}` exited with {code}. "
            "Mend what it reports above, then run `relay setup` again."
        )


def _check_installed(server: ServerProgram) -> Binary:
    if binary := server.find():
        return binary
    raise StackError(
        f"{server.shortfall()} The package manager did not provide it. Put a release from its "
        f"makers on the PATH, or set {server.url_variable} to use an existing server."
    )
