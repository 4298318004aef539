"""The private Postgres: creating its cluster, and starting it whatever ended it last."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from relay_cli.stack import processes
from relay_cli.stack.binaries import POSTGRES_SERVER, Binary
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.plan import MAX_POOLS, MAX_REPLICAS, POSTGRES
from relay_cli.stack.processes import Account, Program
from relay_cli.stack.state import LOOPBACK, SERVER_USER, Stack
from relay_proto.errors import StackError

_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",  # A socket's path holds about 100 bytes; a home's may be longer.
    "fsync": "on",
    "shared_buffers": "64MB",
    # Eight for each replica of six services and for each pool's spawner, and some spare.
    "max_connections": (MAX_REPLICAS * 6 + MAX_POOLS) * 8 + 16,
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",  # A failed statement may hold a user's data.
}
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C"}
"""None of the caller's: PGDATA, PGPORT or a missing locale would change or stop the server."""


def cluster_path(stack: Stack) -> Path:
    # Root's cluster outlives a deleted home, and the next home there has another password.
    return stack.layout.clusters / stack.identity.id


def initialise(stack: Stack) -> None:
    """Create the cluster if there is none. It appears whole or not at all."""
    initdb = binary_for(stack).path.with_name("initdb")
    if cluster_path(stack).exists():
        return
    clusters, account = stack.layout.clusters, _account()
    for folder in (clusters.parent, clusters):
        with suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o711)  # Only those that we make, and whatever the umask is.
    for abandoned in clusters.glob("draft-*"):
        shutil.rmtree(abandoned, ignore_errors=True)

    with tempfile.TemporaryDirectory(prefix="draft-", dir=clusters) as name:
        draft = Path(name)
        password = draft / "password"
        password.write_text(stack.identity.postgres_password)
        if account:
            for path in (password, draft):
                os.chown(path, account.uid, account.gid)
        argv = [str(initdb), "--pgdata=data", f"--username={SERVER_USER}", "--pwfile=password"]
        argv += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        _run_initdb(Program(argv, draft, _ENVIRONMENT, account))
        (draft / "data").rename(cluster_path(stack))


def prepare(stack: Stack) -> Program:
    """Clear the way for a postmaster. Call it only when the last one has ended."""
    kill_orphaned_backends(stack.layout)
    # The pid in there may be a zombie's or, after a reboot, a stranger's. Either blocks a start.
    (cluster_path(stack) / "postmaster.pid").unlink(missing_ok=True)
    settings = {
        **_SETTINGS,
        "port": stack.ports[POSTGRES],
        "cluster_name": _cluster_name(stack.layout),
    }
    if sys.platform == "darwin":
        # There, every other method stops at the drive's cache.
        settings["wal_sync_method"] = "fsync_writethrough"
    argv = [str(binary_for(stack).path), "-D", str(cluster_path(stack))]
    argv += [f"--{setting}={value}" for setting, value in settings.items()]
    return Program(argv, Path("/"), _ENVIRONMENT, _account())


def kill_orphaned_backends(layout: StackLayout) -> None:
    """End the backends of a killed postmaster, which could still write to the cluster."""
    # Each has its own session and a new parent, but carries the cluster's name in its title.
    title = f"postgres: {_cluster_name(layout)}: "
    account = _account()
    uid = account.uid if account else os.geteuid()
    orphans = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().real == uid and " ".join(process.cmdline()).startswith(title):
                orphans.append(process)
    processes.kill(orphans)


def _cluster_name(layout: StackLayout) -> str:
    return f"relay-{layout.digest}"


def binary_for(stack: Stack) -> Binary:
    """A cluster can be opened only by the major version that made it."""
    if not cluster_path(stack).exists():
        return POSTGRES_SERVER.require()
    major = (cluster_path(stack) / "PG_VERSION").read_text().strip()
    for binary in POSTGRES_SERVER.installed():
        if str(binary.version[0]) == major:
            return binary
    raise StackError(
        f"The data in {cluster_path(stack)} needs Postgres {major}, which is not installed. "
        "Install that version, or delete the data with `relay down --purge`."
    )


def _account() -> Account | None:
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            user = pwd.getpwnam(name)
            return Account(user.pw_uid, user.pw_gid)
    raise StackError("Postgres cannot run as root. Create a user for it: useradd --system postgres")


def _run_initdb(program: Program) -> None:
    with program.open(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        output = child.communicate()[0].decode(errors="replace")
    if child.returncode:
        end = "\n".join(f"  {line}" for line in output.splitlines()[-6:])
        raise StackError(f"Postgres could not create its cluster. {program.argv[0]} said:\n{end}")
