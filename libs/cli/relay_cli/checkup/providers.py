"""The user's settings, who pays, and whether each provider could answer a prompt."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from relay.home import Home
from relay.settings import read_settings
from relay_cli.checkup.check import Check, Status, check
from relay_harness.providers.base import Host, Provider
from relay_harness.providers.environment import apply_billing, prompt_environment
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.providers.vendor_cli import VendorProvider, version_of
from relay_proto.errors import InvalidSettings, NoProvider, NotLoggedIn, RelayError, did_you_mean
from relay_proto.runs.flow import Billing


def settings(installed: list[str] | None) -> tuple[Check, dict[str, Any]]:
    """And the options that they give. What a remote stack has `installed` is not known."""
    file = Home.current().settings_file
    try:
        options = read_settings(None).options
    except InvalidSettings as error:
        return check("settings", "fault", error), {}
    except OSError as error:
        return check("settings", "fault", f"Cannot read {file}: {error.strerror}."), {}
    if not (name := options.get("provider")):
        advice = f'Pass --provider, or put {{"provider": "claude"}} or another in {file}.'
        return check("settings", "note", f"No provider is chosen. {advice}"), options
    if installed is not None and name not in installed:
        message = f"{file} names the provider {name!r}, which is not installed."
        return check("settings", "fault", message + did_you_mean(name, installed)), options
    return check("settings", "ok", f"The provider is {name}, from {file}", provider=name), options


def providers(registry: ProviderRegistry, options: dict[str, Any]) -> Iterator[Check]:
    loaded: list[Provider] = []
    broken = []
    for name in registry.names():
        try:
            loaded.append(registry.get(name))
        except NoProvider as error:
            broken.append(check(f"provider {name}", "fault", error))
    yield _billing(loaded, options.get("billing", "subscription"))
    with ThreadPoolExecutor() as pool:  # A CLI can take seconds to start.
        checks = [*pool.map(lambda provider: _provider(provider, options), loaded), *broken]
    yield from sorted(checks, key=lambda each: each.name)


def _billing(loaded: list[Provider], billing: Billing) -> Check:
    metered: set[str] = set()
    for provider in loaded:
        metered |= os.environ.keys() - apply_billing(os.environ, provider, "subscription").keys()
    message = f"{billing}."
    if names := sorted(metered):
        fate = "Passed to prompt steps" if billing == "api" else "Withheld from prompt steps"
        message += f" {fate}: {', '.join(names)}."
    return check("billing", "ok", message, billing=billing, metered_variables=names)


def _provider(provider: Provider, options: dict[str, Any]) -> Check:
    name, billing = f"provider {provider.name}", options.get("billing", "subscription")
    # Few people have every vendor's CLI, and nobody needs to.
    unusable: Status = "fault" if options.get("provider") == provider.name else "note"
    facts: dict[str, Any] = {}
    try:
        env = prompt_environment(os.environ, {}, provider, billing, options.get("env_allow", ()))
        host = Host(Path(), env, billing)
        if isinstance(provider, VendorProvider):
            path = provider.locate(host)
            facts = {"found": bool(path), "path": path, "version": None, "logged_in": None}
            facts["version"] = path and version_of(path, host)
            facts["lowest_version"] = provider.lowest_version
        provider.probe(host)
        note = provider.login_note(host) if isinstance(provider, VendorProvider) else None
    except NotLoggedIn as error:
        return check(name, unusable, f"{_where(facts)}{error}", **facts | {"logged_in": False})
    except RelayError as error:
        return check(name, unusable, f"{_where(facts)}{error}", **facts)
    except (Exception, SystemExit) as error:  # Someone else's code must not end the report.
        said = f"{type(error).__name__}: {error}"
        return check(name, "fault", f"Its check raised {said}. Upgrade or uninstall its package.")
    if not facts:
        return check(name, "ok", "Installed.")
    message = f"{_where(facts)}Its login check passes. {note or ''}".strip()
    return check(name, "note" if note else "ok", message, **facts | {"logged_in": True})


def _where(facts: dict[str, Any]) -> str:
    return f"{facts['version'] or 'Found'} at {facts['path']}. " if facts.get("found") else ""
