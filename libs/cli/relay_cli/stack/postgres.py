"""The private Postgres: creates its cluster, and starts it however it ended the last time."""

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
    # Eight connections for each replica of six services and for each pool's spawner, and spares.
    "max_connections": (MAX_REPLICAS * 6 + MAX_POOLS) * 8 + 16,
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",  # A failed statement may hold a user's data.
}
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C"}
"""Nothing is inherited, since PGDATA, PGPORT or a missing locale would change or stop the server.
"""


def cluster_path(stack: Stack) -> Path:
    """Return the folder with the stack's data."""
    # Root's cluster outlives a deleted home, and the next home there has another password.
    return stack.layout.clusters / stack.identity.id


def initialise(stack: Stack) -> None:
    """Create the cluster if there is none. The cluster appears whole or not at all."""
    initdb = binary_for(stack).path.with_name("initdb")
    if cluster_path(stack).exists():
        return
    clusters = stack.layout.clusters
    account = _account()
    for folder in (clusters.parent, clusters):
        with suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o711)  # Only for a folder that was just made, whatever the umask is.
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
    """Clean up after the last server, which must have ended, and return how to start another."""
    kill_orphaned_backends(stack.layout)
    # The file's pid may be a zombie's or, after a reboot, another program's. Either blocks a start.
    (cluster_path(stack) / "postmaster.pid").unlink(missing_ok=True)
    settings = {
        **_SETTINGS,
        "port": stack.ports[POSTGRES],
        "cluster_name": _cluster_name(stack.layout),
    }
    if sys.platform == "darwin":
        # On macOS, every other method stops at the drive's cache.
        settings["wal_sync_method"] = "fsync_writethrough"
    argv = [str(binary_for(stack).path), "-D", str(cluster_path(stack))]
    argv += [f"--{setting}={value}" for setting, value in settings.items()]
    return Program(argv, Path("/"), _ENVIRONMENT, _account())


def kill_orphaned_backends(layout: StackLayout) -> None:
    """Kill the backends of a killed server, since they could still write to the cluster."""
    # Each backend has its own session and a new parent, but has the cluster's name in its title.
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
    """Return the Postgres to run. Only the major version that made a cluster can open it."""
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
    """Return the user to run Postgres as, if this process is root's, and else None."""
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            user = pwd.getpwnam(name)
            return Account(user.pw_uid, user.pw_gid)
    raise StackError("Postgres cannot run as root. Create a user for it: useradd --system postgres")


def _run_initdb(program: Program) -> None:
    with program.start(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        output = child.communicate()[0].decode(errors="replace")
    if child.returncode:
        end = "\n".join(f"  {line}" for line in output.splitlines()[-6:])
        raise StackError(f"Postgres could not create its cluster. {program.argv[0]} said:\n{end}")
