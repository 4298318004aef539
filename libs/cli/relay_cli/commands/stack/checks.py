"""The programs, the servers and the stack."""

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
from relay_cli.stack import health as probes
from relay_cli.stack import postgres, processes
from relay_cli.stack.binaries import (
    NATS_SERVER,
    POSTGRES_SERVER,
    ServerProgram,
    format_version,
    program_version,
)
from relay_cli.stack.existing import existing_servers
from relay_cli.stack.health import status_report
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


class Check(Model):
    name: str
    status: CheckStatus
    message: str
    """What was found and, for a fault, how to mend it. It holds no credential."""
    facts: dict[str, Any] = {}


def new_check(name: str, status: CheckStatus, message: object, **facts: Any) -> Check:
    return Check(name=name, status=status, message=str(message), facts=facts)


ANSWER_SECONDS = 30.0
_LIST_PROVIDERS = (
    "import importlib.metadata as m, json; "
    f"print(json.dumps(sorted(m.entry_points(group={GROUP!r}).names)))"
)


def check_programs() -> Iterator[Check]:
    version, path = platform.python_version(), sys.executable
    message = f"{version} at {path}, with Relay {__version__}"
    yield new_check("python", "ok", message, version=version, path=path)
    if (git := shutil.which("git")) and (found := program_version(Path(git))):
        yield new_check(
            "git",
            "ok",
            f"{format_version(found)} at {git}",
            version=format_version(found),
            path=git,
        )
    else:
        yield new_check(
            "git", "note", "No working git is on the PATH. Install it to use worktrees."
        )


def check_local_stack(home: Home, providers: list[str]) -> Iterator[Check]:
    layout = StackLayout(home)
    try:
        with layout.explaining():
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
    try:
        url, token = asyncio.run(TargetStack.of().find(logger))
    except RelayError as error:
        return new_check("stack", "fault", error)
    shown, headers = without_credentials(url), {"Authorization": f"Bearer {token}"}
    try:
        with httpx2.Client(mounts=UNPROXIED, timeout=ANSWER_SECONDS) as client:
            answer = client.get(f"{url}/v1/status", headers=headers)
        if answer.status_code == 401:
            return new_check("stack", "fault", f"{shown} refuses RELAY_TOKEN. Set a valid one.")
        if answer.status_code == 403:
            return _check_forbidden_status(shown, Problem.model_validate_json(answer.content))
        status = StackStatus.model_validate_json(answer.raise_for_status().content)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        message = f"No Relay answers at {shown} ({type(error).__name__})."
        return new_check("stack", "fault", f"{message} Correct RELAY_URL, or unset it.")
    return new_check("stack", "ok", f"Relay {status.version} at {shown}", version=status.version)


def _check_forbidden_status(shown: str, refusal: Problem) -> Check:
    if "RELAY_ALLOWED_HOSTS" in refusal.detail:
        return new_check("stack", "fault", f"{shown} refuses its own address. {refusal.detail}")
    return new_check(
        "stack", "ok", f"Relay at {shown} takes RELAY_TOKEN, which is not the stack's own"
    )


def _check_server(server: ServerProgram, stack: Stack | None) -> Check:
    field = "database_url" if server is POSTGRES_SERVER else "nats_url"
    kept = stack.plan.model_dump() if stack else {}
    named: dict[str, Any] = kept | {
        name: value for name, value in existing_servers().items() if value
    }
    try:
        if url := named.get(field):
            plan = StackPlan(
                version=__version__, nats_ca_file=named.get("nats_ca_file"), **{field: url}
            )
            asyncio.run(probes.check_existing_servers(plan))
            shown = without_credentials(url)
            return new_check(server.program, "ok", f"An existing server, at {shown}", url=shown)
        binary = (
            postgres.binary_for(stack) if stack and server is POSTGRES_SERVER else server.require()
        )
    except StackError as error:
        return new_check(server.program, "fault", error)
    version, path = format_version(binary.version), str(binary.path)
    return new_check(server.program, "ok", f"{version} at {path}", version=version, path=path)


def _check_processes(home: Home, stack: Stack | None) -> Check:
    if not stack:
        message = "It is not running. `relay up` starts it, as does any command that needs it."
        return new_check("stack", "note", message, running=False)
    found = status_report(home)
    facts = found.model_dump(include={"running", "version", "url"})
    unready = [name for name, process in found.processes.items() if not process.ready]
    if not found.running:
        return new_check(
            "stack", "fault", "It ended without `relay down`. Run `relay up`.", **facts
        )
    if unready:
        logs = f"See why in {stack.layout.logs}, then run `relay up --restart`."
        return new_check("stack", "fault", f"Not ready: {', '.join(unready)}. {logs}", **facts)
    if found.parked:
        message = (
            f"{found.parked} events are parked. See why in {stack.layout.log_file('projector')}"
        )
        return new_check("stack", "fault", f"{message}, then run `relay replay`.", **facts)
    message = f"Relay {found.version} at {found.url}"
    if found.version != __version__:
        advice = f"This relay is {__version__}: run `relay up --restart` with the newer one."
        return new_check("stack", "note", f"{message}. {advice}", **facts)
    return new_check("stack", "ok", message, **facts)


def _check_spawners(layout: StackLayout, providers: list[str]) -> Iterator[Check]:
    """Each has the interpreter of whoever started it, which need not be ours."""
    interpreters = {}
    for name, process in processes.find_all(layout).items():
        with suppress(psutil.Error, ValueError):
            if service_of(name) == SPAWNER:
                argv, env = process.cmdline(), process.environ()
                python = argv[argv.index("-P") - 1]  # Not the first word while it is being started.
                interpreters[python, env.get("PYTHONPATH")] = env
    for (python, _), env in interpreters.items():
        theirs = _installed_providers(python, env, layout.home.path)
        message = f"They run on {python}, with: {', '.join(theirs) or 'no provider'}."
        if missing := [name for name in providers if name not in theirs]:
            message += f" They lack {', '.join(missing)}. Run `relay up --restart` with this relay."
        yield new_check(
            "spawners", "fault" if missing else "ok", message, python=python, providers=theirs
        )


def _installed_providers(python: str, env: dict[str, str], cwd: Path) -> list[str]:
    argv = [python, "-P", "-c", _LIST_PROVIDERS]
    try:
        ran = subprocess.run(
            argv, env=env, cwd=cwd, input=b"", capture_output=True, timeout=ANSWER_SECONDS
        )
        return list(json.loads(ran.stdout))
    except (OSError, subprocess.TimeoutExpired, ValueError):
        return []  # As when its environment has been deleted.


def check_settings(installed: list[str] | None) -> tuple[Check, dict[str, Any]]:
    """And the options that they give. What a remote stack has `installed` is not known."""
    file = Home.current().settings_file
    try:
        options = read_settings(None).options
    except InvalidSettings as error:
        return new_check("settings", "fault", error), {}
    except OSError as error:
        return new_check("settings", "fault", f"Cannot read {file}: {error.strerror}."), {}
    if not (name := options.get("provider")):
        advice = f'Pass --provider, or put {{"provider": "claude"}} or another in {file}.'
        return new_check("settings", "note", f"No provider is chosen. {advice}"), options
    if installed is not None and name not in installed:
        message = f"{file} names the provider {name!r}, which is not installed."
        return new_check("settings", "fault", message + did_you_mean(name, installed)), options
    return new_check(
        "settings", "ok", f"The provider is {name}, from {file}", provider=name
    ), options


def check_providers(registry: ProviderRegistry, options: dict[str, Any]) -> Iterator[Check]:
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
    yield from sorted(checks, key=lambda each: each.name)


def _check_billing(loaded: list[Provider], billing: Billing) -> Check:
    metered: set[str] = set()
    for provider in loaded:
        metered |= os.environ.keys() - apply_billing(os.environ, provider, "subscription").keys()
    message = f"{billing}."
    if names := sorted(metered):
        fate = "Passed to prompt steps" if billing == "api" else "Withheld from prompt steps"
        message += f" {fate}: {', '.join(names)}."
    return new_check("billing", "ok", message, billing=billing, metered_variables=names)


def _check_provider(provider: Provider, options: dict[str, Any]) -> Check:
    name, billing = f"provider {provider.name}", options.get("billing", "subscription")
    # Few people have every vendor's CLI, and nobody needs to.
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
    except (Exception, SystemExit) as error:  # Someone else's code must not end the report.
        said = f"{type(error).__name__}: {error}"
        return new_check(
            name, "fault", f"Its check raised {said}. Upgrade or uninstall its package."
        )
    if not facts:
        return new_check(name, "ok", "Installed.")
    message = f"{_describe_location(facts)}Its login check passes. {note or ''}".strip()
    return new_check(name, "note" if note else "ok", message, **facts | {"logged_in": True})


def _describe_location(facts: dict[str, Any]) -> str:
    return f"{facts['version'] or 'Found'} at {facts['path']}. " if facts.get("found") else ""
