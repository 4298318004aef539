"""`relay setup`, `up`, `down`, `status` and `serve`: installing, starting and stopping a stack.

Each command imports what it needs when it runs, so that `relay --help` loads no server library.
"""

import os
from typing import TYPE_CHECKING

from relay.home import Home
from relay.stack import is_remote
from relay_cli import exit_codes
from relay_cli.flags import JsonFlag, Repeated, Switch, YesFlag
from relay_cli.terminal import confirm, err, new_table, out, plain_text, print_json
from relay_proto.errors import NotFound
from relay_proto.faults import did_you_mean

if TYPE_CHECKING:
    from relay_cli.stack.binaries import Binary, ServerProgram
    from relay_cli.stack.drain import Drain
    from relay_cli.stack.health import StatusReport


def setup(*, yes: YesFlag = False, json: JsonFlag = False) -> None:
    """Install Postgres and nats-server, if they are missing."""
    from relay_cli.stack import binaries

    found, ran = install_servers(yes)
    if json:
        servers = {
            server.program: {
                "path": str(binary.path),
                "version": binaries.format_version(binary.version),
            }
            for server, binary in found.items()
        }
        print_json({"servers": servers, "ran": ran})
    elif ran:
        out.print("Installed. Start the stack with `relay up`.")


def up(
    *,
    replicas: int | None = None,
    pool: Repeated = (),
    restart: Switch = False,
    now: Switch = False,
    json: JsonFlag = False,
) -> None:
    """Start Postgres, nats-server and the services, and wait until they are ready.

    Parameters
    ----------
    replicas
        How many of each service to run. By default, as many as now, or one.
    pool
        Also run the steps of this pool, until `relay down`. Repeat it for more.
    restart
        Stop the stack first, once its running steps and turns have finished.
    now
        With --restart or fewer replicas, do not wait for running steps and turns.
    """
    from relay_cli.stack import control
    from relay_cli.stack.health import status_report

    drain = _new_drain(now)
    stack = control.up(Home.current(), _print_progress, replicas, restart, pool, drain)
    if json:
        cut = [work.model_dump() for work in drain.cut]
        print_json(status_report(stack.layout.home).model_dump() | {"cut": cut})
    else:
        out.print(f"Relay is ready at {stack.endpoint.url}")
        if stack.plan.pools:
            out.print(f"Besides the default pool, it serves: {', '.join(stack.plan.pools)}")


def down(
    *, now: Switch = False, purge: Switch = False, yes: YesFlag = False, json: JsonFlag = False
) -> None:
    """Stop the stack once its running steps and turns have finished, and keep its data.

    Parameters
    ----------
    now
        Do not wait for running steps and turns. A step that is cut off runs again.
    purge
        Delete the data too: every run, artifact, worktree and credential. Settings are kept,
        and the changes in a worktree are committed on its branch first.
    """
    from relay_cli.stack import control

    home = Home.current()
    if purge:
        confirm(f"Delete every run, artifact, worktree and credential in {home.path}?", yes)
    drain = _new_drain(now or purge)  # A purge would delete the results that it had waited for.
    stopped = control.down(home, purge, drain)
    if json:
        cut = [work.model_dump() for work in drain.cut]
        print_json({"stopped": stopped, "purged": purge, "cut": cut})
    else:
        outcome = "The stack has stopped." if stopped else "The stack was not running."
        out.print(outcome + (" Its data is deleted." if purge else ""))


def status(*, json: JsonFlag = False) -> int:
    """Show each process of the stack. Exits with 69 if the stack is not running."""
    from relay_cli.stack.health import status_report

    if is_remote():
        err.print("This is about the local stack. `relay doctor` tries the one at RELAY_URL.")
    report = status_report(Home.current())
    if json:
        print_json(report.model_dump())
    else:
        _print_status(report)
    return 0 if report.running else exit_codes.UNREACHABLE


def serve(name: str, /, *, json: JsonFlag = False) -> None:
    """Run one service in the foreground, configured by environment variables. SIGTERM drains it.

    Parameters
    ----------
    name
        The service, such as gateway or spawner.
    """
    from importlib.metadata import entry_points

    services = entry_points(group="relay.services")
    if name not in services.names:
        raise NotFound(f"There is no service {name!r}.{did_you_mean(name, sorted(services.names))}")
    services[name].load()()
    if json:
        print_json({"stopped": [name]})


def install_servers(yes: bool) -> tuple["dict[ServerProgram, Binary]", list[str]]:
    """Install the servers that are missing, once the user agrees.

    Returns where each server is, and the commands that were run to install them.
    """
    from relay_cli.stack import binaries

    approved: list[str] = []

    def approve(commands: list[str]) -> None:
        _print_progress("\n  ".join(["To install what is missing, Relay will run:", *commands]))
        confirm("Run that?", yes)
        approved.extend(commands)

    return binaries.install_missing(approve), approved


def _print_status(report: "StatusReport") -> None:
    if any(process.pid for process in report.processes.values()):
        rows = new_table("PROCESS", "PID", "STATE", "URL")
        for name, process in report.processes.items():
            if process.ready:
                state = "ready"
            elif process.pid:
                state = "not ready"
            else:
                state = "down"
            rows.add_row(name, str(process.pid or "-"), state, process.url)
        out.print(rows)
    if not report.running:
        out.print("The stack is not running. Start it with `relay up`.")
    elif report.lag is None:
        out.print(f"Relay {report.version} at {report.url} does not answer.")
    else:
        counts = f"live runs: {report.live_runs}, agents: {report.live_agents}, "
        counts += f"lag: {report.lag}, parked: {report.parked}"
        out.print(f"Relay {report.version} at {report.url} ({counts})")


def _new_drain(now: bool) -> "Drain":
    from relay_cli.stack.drain import Drain

    return Drain(_print_progress, now=now, attended=os.isatty(0))


def _print_progress(message: str) -> None:
    err.print(plain_text(message))
