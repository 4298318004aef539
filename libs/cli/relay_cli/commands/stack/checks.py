"""The programs, the servers and the stack."""

import asyncio
import json
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx2
import psutil

from relay.home import Home
from relay.stack import Target
from relay_cli.checkup.check import Check, check
from relay_cli.stack import health as probes
from relay_cli.stack import postgres, processes
from relay_cli.stack.binaries import NATS_SERVER, POSTGRES_SERVER, Server, dotted, version_of
from relay_cli.stack.existing import existing_servers
from relay_cli.stack.layout import Layout
from relay_cli.stack.plan import SPAWNER, Plan, service_of
from relay_cli.stack.state import Stack, without_credentials
from relay_cli.stack.status import report
from relay_cli.terminal import logger
from relay_harness.providers.registry import GROUP
from relay_proto import __version__
from relay_proto.errors import Problem, RelayError, StackError
from relay_proto.http import UNPROXIED
from relay_proto.stack import StackStatus

ANSWER_SECONDS = 30.0
_LIST_PROVIDERS = (
    "import importlib.metadata as m, json; "
    f"print(json.dumps(sorted(m.entry_points(group={GROUP!r}).names)))"
)


def programs() -> Iterator[Check]:
    version, path = platform.python_version(), sys.executable
    message = f"{version} at {path}, with Relay {__version__}"
    yield check("python", "ok", message, version=version, path=path)
    if (git := shutil.which("git")) and (found := version_of(Path(git))):
        yield check("git", "ok", f"{dotted(found)} at {git}", version=dotted(found), path=git)
    else:
        yield check("git", "note", "No working git is on the PATH. Install it to use worktrees.")


def local_stack(home: Home, providers: list[str]) -> Iterator[Check]:
    layout = Layout(home)
    try:
        with layout.explaining():
            layout.check_usable()
            stack = Stack.find(home)
    except StackError as error:
        yield from (_server(server, None) for server in (POSTGRES_SERVER, NATS_SERVER))
        yield check("home", "fault", error, path=str(home.path))
        return
    yield from (_server(server, stack) for server in (POSTGRES_SERVER, NATS_SERVER))
    yield check("home", "ok", home.path, path=str(home.path))
    yield _stack(home, stack)
    yield from _spawners(layout, providers)


def remote_stack() -> Check:
    try:
        url, token = asyncio.run(Target.of().find(logger))
    except RelayError as error:
        return check("stack", "fault", error)
    shown, headers = without_credentials(url), {"Authorization": f"Bearer {token}"}
    try:
        with httpx2.Client(mounts=UNPROXIED, timeout=ANSWER_SECONDS) as client:
            answer = client.get(f"{url}/v1/status", headers=headers)
        if answer.status_code == 401:
            return check("stack", "fault", f"{shown} refuses RELAY_TOKEN. Set a valid one.")
        if answer.status_code == 403:
            return _without_status(shown, Problem.model_validate_json(answer.content))
        status = StackStatus.model_validate_json(answer.raise_for_status().content)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        message = f"No Relay answers at {shown} ({type(error).__name__})."
        return check("stack", "fault", f"{message} Correct RELAY_URL, or unset it.")
    return check("stack", "ok", f"Relay {status.version} at {shown}", version=status.version)


def _without_status(shown: str, refusal: Problem) -> Check:
    if "RELAY_ALLOWED_HOSTS" in refusal.detail:
        return check("stack", "fault", f"{shown} refuses its own address. {refusal.detail}")
    return check("stack", "ok", f"Relay at {shown} takes RELAY_TOKEN, which is not the stack's own")


def _server(server: Server, stack: Stack | None) -> Check:
    field = "database_url" if server is POSTGRES_SERVER else "nats_url"
    kept = stack.plan.model_dump() if stack else {}
    named: dict[str, Any] = kept | {
        name: value for name, value in existing_servers().items() if value
    }
    try:
        if url := named.get(field):
            plan = Plan(version=__version__, nats_ca_file=named.get("nats_ca_file"), **{field: url})
            asyncio.run(probes.check_existing_servers(plan))
            shown = without_credentials(url)
            return check(server.program, "ok", f"An existing server, at {shown}", url=shown)
        binary = (
            postgres.binary_for(stack) if stack and server is POSTGRES_SERVER else server.require()
        )
    except StackError as error:
        return check(server.program, "fault", error)
    version, path = dotted(binary.version), str(binary.path)
    return check(server.program, "ok", f"{version} at {path}", version=version, path=path)


def _stack(home: Home, stack: Stack | None) -> Check:
    if not stack:
        message = "It is not running. `relay up` starts it, as does any command that needs it."
        return check("stack", "note", message, running=False)
    found = report(home)
    facts = found.model_dump(include={"running", "version", "url"})
    unready = [name for name, process in found.processes.items() if not process.ready]
    if not found.running:
        return check("stack", "fault", "It ended without `relay down`. Run `relay up`.", **facts)
    if unready:
        logs = f"See why in {stack.layout.logs}, then run `relay up --restart`."
        return check("stack", "fault", f"Not ready: {', '.join(unready)}. {logs}", **facts)
    if found.parked:
        message = (
            f"{found.parked} events are parked. See why in {stack.layout.log_file('projector')}"
        )
        return check("stack", "fault", f"{message}, then run `relay replay`.", **facts)
    message = f"Relay {found.version} at {found.url}"
    if found.version != __version__:
        advice = f"This relay is {__version__}: run `relay up --restart` with the newer one."
        return check("stack", "note", f"{message}. {advice}", **facts)
    return check("stack", "ok", message, **facts)


def _spawners(layout: Layout, providers: list[str]) -> Iterator[Check]:
    """Each has the interpreter of whoever started it, which need not be ours."""
    interpreters = {}
    for name, process in processes.find_all(layout).items():
        with suppress(psutil.Error, ValueError):
            if service_of(name) == SPAWNER:
                argv, env = process.cmdline(), process.environ()
                python = argv[argv.index("-P") - 1]  # Not the first word while it is being started.
                interpreters[python, env.get("PYTHONPATH")] = env
    for (python, _), env in interpreters.items():
        theirs = _providers_of(python, env, layout.home.path)
        message = f"They run on {python}, with: {', '.join(theirs) or 'no provider'}."
        if missing := [name for name in providers if name not in theirs]:
            message += f" They lack {', '.join(missing)}. Run `relay up --restart` with this relay."
        yield check(
            "spawners", "fault" if missing else "ok", message, python=python, providers=theirs
        )


def _providers_of(python: str, env: dict[str, str], cwd: Path) -> list[str]:
    argv = [python, "-P", "-c", _LIST_PROVIDERS]
    try:
        ran = subprocess.run(
            argv, env=env, cwd=cwd, input=b"", capture_output=True, timeout=ANSWER_SECONDS
        )
        return list(json.loads(ran.stdout))
    except (OSError, subprocess.TimeoutExpired, ValueError):
        return []  # As when its environment has been deleted.
