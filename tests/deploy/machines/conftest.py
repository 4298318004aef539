"""Relay's wheel, run by a user who is not root, on other versions of Python and the servers."""

import os
import pwd
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import pytest

from relay.home import Home
from tests.deploy.tools import ROOT, TOOLS, output_of
from tests.support.stacks import Cli

USER = pwd.getpwnam("nobody")


@dataclass
class Machine(Cli):
    python: Path | None = None

    @property
    def folder(self):
        """The user's own, on a small disk, with the home in it."""
        return self.home.path.parent

    def run(self, *args, **variables):
        return subprocess.run(
            [self.python, "-P", "-m", "relay_cli", *map(str, args)],
            env={"RELAY_HOME": str(self.home.path), **self.variables, **variables},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            user=USER.pw_uid,
            group=USER.pw_gid,
            extra_groups=[],
        )


@contextmanager
def mounted(folder, *arguments):
    folder.mkdir()
    output_of("mount", *arguments, folder)
    try:
        yield folder
    finally:
        output_of("umount", "--lazy", folder)


@pytest.fixture(scope="session")
def public():
    """A folder with the tools and with Relay. The user may be unable to enter the checkout."""
    with tempfile.TemporaryDirectory(prefix="relay-machines-") as name:
        (folder := Path(name)).chmod(0o755)
        output_of(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
        with ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder / "site")
        output_of("chown", "-R", USER.pw_name, folder / "site")
        with mounted(folder / "tools", "--bind", "--read-only", TOOLS / "machines"):
            yield folder


@pytest.fixture
def machine(public):
    """Opens a machine with Postgres 18. With no `nats`, its nats-server is this system's."""

    @contextmanager
    def open_machine(python, nats=None, disk_mib=1024):
        tools = public / "tools"
        programs = [
            tools / "postgresql-18/bin",
            tools / f"nats-{nats}/usr/sbin",
            "/usr/bin",
            "/bin",
        ]
        options = f"size={disk_mib}m,mode=700,uid={USER.pw_uid}"
        with mounted(public / os.urandom(4).hex(), "-t", "tmpfs", "-o", options, "tmpfs") as disk:
            variables = {
                "HOME": str(disk),
                "PATH": os.pathsep.join(map(str, programs)),
                "PYTHONPATH": str(public / "site"),
                "PYTHONPYCACHEPREFIX": str(public / "site" / "compiled"),
            }
            opened = Machine(Home(disk / "home"), variables, tools / f"python-{python}/bin/python")
            try:
                yield opened
            finally:
                for log in opened.home.logs.glob("*.log"):  # Shown only if the test has failed.
                    print(f"--- {log.name}", log.read_text(errors="replace")[-1000:])
                opened.json("down", "--purge", "--yes")

    return open_machine
