"""The checks of `relay doctor`: programs, servers, the stack, settings, billing and providers.

No check starts a stack or calls a model.

`python`, `git` and `billing` only inform. `postgres` and `nats-server` fail if the server is
missing, too old or does not answer. `home` fails if RELAY_HOME cannot be written, is shared or is
another user's. `stack` fails on a crash, a process that is not ready or parked events, but not on a
stopped stack. `spawners` fails if the running stack lacks a provider that this `relay` has,
`settings` if settings.json is invalid or names a missing provider, and `provider NAME` if the
package cannot be loaded.
"""

import asyncio
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import httpx2
import psutil

from relay.home import Home
from relay.settings import read_settings
from relay.stack import TargetStack
from relay_cli.stack import health, postgres, processes
from relay_cli.stack.binaries import (
    NATS_SERVER,
    POSTGRES_SERVER,
    ServerProgram,
    format_version,
    program_version,
)
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.plan import SPAWNER, StackPlan, service_of
from relay_cli.stack.state import Stack, without_credentials
from relay_cli.terminal import logger
from relay_harness.providers.base import Host, Provider
from relay_harness.providers.environment import apply_billing, prompt_environment
from relay_harness.providers.registry import GROUP, ProviderRegistry
from relay_harness.providers.vendor_cli import VendorProvider, read_version
from relay_proto import __version__
from relay_proto.errors import (
    InvalidSettings,
    NoProvider,
    NotLoggedIn,
    Problem,
    RelayError,
    StackError,
)
from relay_proto.faults import did_you_mean
from relay_proto.fields import Billing
from relay_proto.http import UNPROXIED
from relay_proto.model import Model
from relay_proto.stack import StackStatus

CheckStatus = Literal["ok", "note", "fault"]

ANSWER_SECONDS = 30.0
_LIST_PROVIDERS = (
    "import importlib.metadata as m, json; "
    f"print(json.dumps(sorted(m.entry_points(group={GROUP!r}).names)))"
)


class Check(Model):
    """One line of the report. Only a fault makes `relay doctor` fail."""

    name: str
    status: CheckStatus
    message: str
    """What was found and, for a fault, how to mend it. It holds no credential."""
    facts: dict[str, Any] = {}
    """The same findings as data, for `--json`."""


def new_check(name: str, status: CheckStatus, message: object, **facts: Any) -> Check:
    """Return a check whose message is the text of `message`, which may be an error or a path."""
    return Check(name=name, status=status, message=str(message), facts=facts)


def check_programs() -> Iterator[Check]:
    """Check Python and git. Only worktrees need git, so a missing git is no fault."""
    version = platform.python_version()
    path = sys.executable
    message = f"{version} at {path}, with Relay {__version__}"
    yield new_check("python", "ok", message, version=version, path=path)
    git = shutil.which("git")
    git_version = program_version(Path(git)) if git else None
    if git_version:
        version = format_version(git_version)
        yield new_check("git", "ok", f"{version} at {git}", version=version, path=git)
    else:
        message = "No working git is on the PATH. Install it to use worktrees."
        yield new_check("git", "note", message)


def check_local_stack(home: Home, providers: list[str]) -> Iterator[Check]:
    """Check the servers, the home, the stack, and that its spawners have all the `providers`."""
    layout = StackLayout(home)
    try:
        with layout.explaining_os_errors():
            layout.check_usable()
            stack = Stack.find(home)
    except StackError as error:
        yield from (_check_server(server, None) for server in (POSTGRES_SERVER, NATS_SERVER))
        yield new_check("home", "fault", error, path=str(home.path))
        return
    yield from (_check_server(server, stack) for server in (POSTGRES_SERVER, NATS_SERVER))
    yield new_check("home", "ok", home.path, path=str(home.path))
    yield _check_processes(home, stack)
    yield from _check_spawners(layout, providers)


def check_remote_stack() -> Check:
    """Check that a stack answers at RELAY_URL, and that it accepts RELAY_TOKEN."""
    try:
        url, token = asyncio.run(TargetStack.of().find(logger))
    except RelayError as error:
        return new_check("stack", "fault", error)
    shown_url = without_credentials(url)
    headers = {"Authorization": f"Bearer {token}"}
    try:
        with httpx2.Client(mounts=UNPROXIED, timeout=ANSWER_SECONDS) as client:
            answer = client.get(f"{url}/v1/status", headers=headers)
        if answer.status_code == 401:
            return new_check("stack", "fault", f"{shown_url} refuses RELAY_TOKEN. Set a valid one.")
        if answer.status_code == 403:
            return _check_forbidden_status(shown_url, Problem.model_validate_json(answer.content))
        status = StackStatus.model_validate_json(answer.raise_for_status().content)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        message = f"No Relay answers at {shown_url} ({type(error).__name__})."
        return new_check("stack", "fault", f"{message} Correct RELAY_URL, or unset it.")
    return new_check(
        "stack", "ok", f"Relay {status.version} at {shown_url}", version=status.version
    )


def _check_forbidden_status(shown_url: str, refusal: Problem) -> Check:
    """Interpret a 403. Either the host name is refused, or the token is valid for one workspace."""
    if "RELAY_ALLOWED_HOSTS" in refusal.detail:
        return new_check("stack", "fault", f"{shown_url} refuses its own address. {refusal.detail}")
    return new_check(
        "stack", "ok", f"Relay at {shown_url} takes RELAY_TOKEN, which is not the stack's own"
    )


def _check_server(server: ServerProgram, stack: Stack | None) -> Check:
    """Check that the existing server answers or, if none is named, that a private one can run."""
    field = "database_url" if server is POSTGRES_SERVER else "nats_url"
    from_plan = stack.plan.model_dump() if stack else {}
    from_environment = {name: value for name, value in health.existing_servers().items() if value}
    named: dict[str, Any] = from_plan | from_environment
    try:
        if url := named.get(field):
            plan = StackPlan(
                version=__version__, nats_ca_file=named.get("nats_ca_file"), **{field: url}
            )
            asyncio.run(health.check_existing_servers(plan))
            shown_url = without_credentials(url)
            return new_check(
                server.program, "ok", f"An existing server, at {shown_url}", url=shown_url
            )
        if stack and server is POSTGRES_SERVER:
            binary = postgres.binary_for(stack)
        else:
            binary = server.require()
    except StackError as error:
        return new_check(server.program, "fault", error)
    version = format_version(binary.version)
    path = str(binary.path)
    return new_check(server.program, "ok", f"{version} at {path}", version=version, path=path)


def _check_processes(home: Home, stack: Stack | None) -> Check:
    """Check that the stack's processes are ready, that nothing is parked, and its version."""
    if not stack:
        message = "It is not running. `relay up` starts it, as does any command that needs it."
        return new_check("stack", "note", message, running=False)
    report = health.status_report(home)
    facts = report.model_dump(include={"running", "version", "url"})
    unready = [name for name, process in report.processes.items() if not process.ready]
    if not report.running:
        return new_check(
            "stack", "fault", "It ended without `relay down`. Run `relay up`.", **facts
        )
    if unready:
        logs = f"See why in {stack.layout.logs}, then run `relay up --restart`."
        return new_check("stack", "fault", f"Not ready: {', '.join(unready)}. {logs}", **facts)
    if report.parked:
        message = (
            f"{report.parked} events are parked. See why in {stack.layout.log_file('projector')}"
        )
        return new_check("stack", "fault", f"{message}, then run `relay replay`.", **facts)
    message = f"Relay {report.version} at {report.url}"
    if report.version != __version__:
        advice = f"This relay is {__version__}: run `relay up --restart` with the newer one."
        return new_check("stack", "note", f"{message}. {advice}", **facts)
    return new_check("stack", "ok", message, **facts)


def _check_spawners(layout: StackLayout, providers: list[str]) -> Iterator[Check]:
    """Check that the running spawners have all the `providers` that this command has.

    A spawner has the interpreter of whoever started the stack, which need not be this one.
    """
    interpreters = {}
    for name, process in processes.find_all(layout).items():
        with suppress(psutil.Error, ValueError):
            if service_of(name) == SPAWNER:
                argv = process.cmdline()
                env = process.environ()
                # While the process is starting, its first words are those of a wrapping shell.
                python = argv[argv.index("-P") - 1]
                interpreters[python, env.get("PYTHONPATH")] = env
    for (python, _), env in interpreters.items():
        installed = _installed_providers(python, env, layout.home.path)
        message = f"They run on {python}, with: {', '.join(installed) or 'no provider'}."
        if missing := [name for name in providers if name not in installed]:
            message += f" They lack {', '.join(missing)}. Run `relay up --restart` with this relay."
        yield new_check(
            "spawners", "fault" if missing else "ok", message, python=python, providers=installed
        )


def _installed_providers(python: str, env: dict[str, str], cwd: Path) -> list[str]:
    """Ask another interpreter for the names of its providers."""
    argv = [python, "-P", "-c", _LIST_PROVIDERS]
    try:
        result = subprocess.run(
            argv, env=env, cwd=cwd, input=b"", capture_output=True, timeout=ANSWER_SECONDS
        )
        return list(json.loads(result.stdout))
    except (OSError, subprocess.TimeoutExpired, ValueError):
        return []  # For example, the interpreter's virtual environment has been deleted.


def check_settings(installed: list[str] | None) -> tuple[Check, dict[str, Any]]:
    """Check the user's settings, and also return the options that they give.

    `installed` names the providers. It is None for a remote stack, whose providers are not known.
    """
    file = Home.current().settings_file
    try:
        options = read_settings(None).options
    except InvalidSettings as error:
        return new_check("settings", "fault", error), {}
    except OSError as error:
        return new_check("settings", "fault", f"Cannot read {file}: {error.strerror}."), {}
    name = options.get("provider")
    if not name:
        advice = f'Pass --provider, or put {{"provider": "claude"}} or another in {file}.'
        return new_check("settings", "note", f"No provider is chosen. {advice}"), options
    if installed is not None and name not in installed:
        message = f"{file} names the provider {name!r}, which is not installed."
        return new_check("settings", "fault", message + did_you_mean(name, installed)), options
    message = f"The provider is {name}, from {file}"
    return new_check("settings", "ok", message, provider=name), options


def check_providers(registry: ProviderRegistry, options: dict[str, Any]) -> Iterator[Check]:
    """Check who pays, and whether each installed provider could run a prompt step."""
    loaded: list[Provider] = []
    broken = []
    for name in registry.names():
        try:
            loaded.append(registry.get(name))
        except NoProvider as error:
            broken.append(new_check(f"provider {name}", "fault", error))
    yield _check_billing(loaded, options.get("billing", "subscription"))
    with ThreadPoolExecutor() as pool:  # A CLI can take seconds to start.
        checks = [*pool.map(lambda provider: _check_provider(provider, options), loaded), *broken]
    yield from sorted(checks, key=lambda check: check.name)


def _check_billing(loaded: list[Provider], billing: Billing) -> Check:
    """Name the API keys and like variables that prompt steps get or lose under `billing`."""
    metered: set[str] = set()
    for provider in loaded:
        metered |= os.environ.keys() - apply_billing(os.environ, provider, "subscription").keys()
    message = f"{billing}."
    if names := sorted(metered):
        fate = "Passed to prompt steps" if billing == "api" else "Withheld from prompt steps"
        message += f" {fate}: {', '.join(names)}."
    return new_check("billing", "ok", message, billing=billing, metered_variables=names)


def _check_provider(provider: Provider, options: dict[str, Any]) -> Check:
    """Check a provider's CLI and login, in the environment that a prompt step would have."""
    name = f"provider {provider.name}"
    billing = options.get("billing", "subscription")
    # Nobody needs every vendor's CLI, so only the chosen provider can be at fault.
    unusable: CheckStatus = "fault" if options.get("provider") == provider.name else "note"
    facts: dict[str, Any] = {}
    try:
        env = prompt_environment(os.environ, {}, provider, billing, options.get("env_allow", ()))
        host = Host(Path(), env, billing)
        if isinstance(provider, VendorProvider):
            path = provider.locate(host)
            facts = {"found": bool(path), "path": path, "version": None, "logged_in": None}
            facts["version"] = path and read_version(path, host)
            facts["lowest_version"] = provider.lowest_version
        provider.probe(host)
        note = provider.login_note(host) if isinstance(provider, VendorProvider) else None
    except NotLoggedIn as error:
        return new_check(
            name, unusable, f"{_describe_location(facts)}{error}", **facts | {"logged_in": False}
        )
    except RelayError as error:
        return new_check(name, unusable, f"{_describe_location(facts)}{error}", **facts)
    except (Exception, SystemExit) as error:  # A provider's package must not end the report.
        raised = f"{type(error).__name__}: {error}"
        return new_check(
            name, "fault", f"Its check raised {raised}. Upgrade or uninstall its package."
        )
    if not facts:
        return new_check(name, "ok", "Installed.")
    message = f"{_describe_location(facts)}Its login check passes. {note or ''}".strip()
    return new_check(name, "note" if note else "ok", message, **facts | {"logged_in": True})


def _describe_location(facts: dict[str, Any]) -> str:
    return f"{facts['version'] or 'Found'} at {facts['path']}. " if facts.get("found") else ""
