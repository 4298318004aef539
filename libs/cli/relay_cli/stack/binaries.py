"""Finding Postgres and nats-server, on the PATH or where package managers put them."""

import os
import re
import subprocess
from collections.abc import Iterator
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
class Server:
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
        return f"{self.title} {dotted(self.minimum)} or later"

    def installed(self, root: Path = Path("/")) -> Iterator[Binary]:
        """Every copy that runs, however old: first on the PATH, then from the highest down."""
        folders = [Path(folder) for folder in os.get_exec_path()]
        for pattern in self.folders:
            folders += sorted(root.glob(pattern), reverse=True)
        programs = (folder / self.program for folder in folders if folder.is_absolute())
        for path in dict.fromkeys(p.resolve() for p in programs if os.access(p, os.X_OK)):
            complete = all(path.with_name(name).exists() for name in self.companions)
            if complete and (version := version_of(path)):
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
            return f"Relay needs {self}, and {old.path} is {dotted(old.version)}."
        return f"Relay needs {self}, which is not installed."


POSTGRES_SERVER = Server(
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
NATS_SERVER = Server(
    title="nats-server",
    program="nats-server",
    minimum=(2, 9),
    folders=("usr/sbin", *(f"{prefix}/bin" for prefix in _BREW_PREFIXES)),
    apt_package="nats-server",
    brew_formula="nats-server",
    url_variable="RELAY_NATS_URL",
)


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def version_of(program: Path) -> Version | None:
    try:
        answer = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"\d+(\.\d+)*", answer.stdout)
    return tuple(map(int, match[0].split(b"."))) if match else None
