"""Finds providers by name, and says which of them are vendors.

A provider is installed as an entry point in the group `relay.providers`. Relay keeps no other list
of vendors: the services and the CLI ask the functions here, which load the installed providers once
in each process.
"""

from functools import cache
from importlib import invalidate_caches
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from relay_domain.agents.mcp_clients import EDITORS, McpClient
from relay_harness.providers.base import Provider
from relay_harness.providers.vendor_cli import VendorProvider
from relay_proto.errors import NoProvider
from relay_proto.faults import Fault, did_you_mean, faults_of

GROUP = "relay.providers"


@cache
def _installed() -> EntryPoints:
    return entry_points(group=GROUP)


class ProviderRegistry:
    """The providers that a run may use: those registered here, then those installed."""

    def __init__(self) -> None:
        self._providers: dict[str, Provider] = {}

    def register(self, provider: Provider) -> None:
        """Add a provider under its `name`, in place of any installed provider of that name."""
        self._providers[provider.name] = provider

    def names(self) -> list[str]:
        """Return the sorted names. No provider is loaded, so a broken one is listed too."""
        return sorted({*self._providers, *_installed().names})

    def get(self, name: str) -> Provider:
        """Return the named provider, or raise `NoProvider` if it is missing or broken."""
        if name not in self._providers:
            self._providers[name] = _load(self._find(name))
        return self._providers[name]

    def _find(self, name: str) -> EntryPoint:
        if len(_installed().select(name=name)) != 1:
            # A spawner runs for months, and packages come and go meanwhile.
            invalidate_caches()
            _installed.cache_clear()
        entries = list(_installed().select(name=name))
        if not entries:
            raise NoProvider(f"There is no provider {name!r}.{did_you_mean(name, self.names())}")
        if len(entries) > 1:
            packages = " and ".join(sorted(map(_package_name, entries)))
            raise NoProvider(f"{packages} each have a provider {name!r}. Uninstall all but one.")
        return entries[0]


@cache
def _vendors() -> dict[str, VendorProvider | None]:
    """Load the installed providers once, and keep the vendors. A broken provider maps to None."""
    registry = ProviderRegistry()
    vendors: dict[str, VendorProvider | None] = {}
    for name in registry.names():
        try:
            provider = registry.get(name)
        except NoProvider:
            vendors[name] = None
        else:
            if isinstance(provider, VendorProvider) and provider.sessions:
                vendors[name] = provider
    return vendors


def vendor_names() -> tuple[str, ...]:
    """Return the sorted names of the vendors: the installed providers that can run agents.

    A provider that cannot be loaded is included. Spawning it then fails with the reason, and never
    starts a vendor's CLI as a plain program, without the billing rules.
    """
    return tuple(_vendors())


def find_vendor(name: str) -> VendorProvider | None:
    """Return the vendor of this name, or None if there is no such vendor that can be loaded."""
    return _vendors().get(name)


def vendor_faults(cli: object, path: str) -> list[Fault]:
    """Return a fault for the field at `path`, unless `cli` names a vendor."""
    choices: Any = Literal[vendor_names()]
    try:
        TypeAdapter(choices).validate_python(cli)
    except ValidationError as error:
        return faults_of(error, path)
    return []


def mcp_clients() -> list[McpClient]:
    """Return the MCP clients that Relay has settings for: the vendors, and then the editors."""
    declared = [vendor.mcp_client for vendor in _vendors().values() if vendor and vendor.mcp_client]
    return [*declared, *EDITORS]


def _load(entry: EntryPoint) -> Provider:
    try:
        factory = entry.load()
        provider = factory() if callable(factory) else None
    except (Exception, SystemExit) as error:  # A third party's code must not end a spawner.
        raise _load_error(entry, f"raised {type(error).__name__}: {error}") from error
    if not isinstance(provider, Provider):
        raise _load_error(entry, "is not a subclass of Provider")
    if getattr(provider, "name", None) != entry.name:
        raise _load_error(entry, f"must have name = {entry.name!r}")
    return provider


def _load_error(entry: EntryPoint, why: str) -> NoProvider:
    _installed.cache_clear()  # So that the next try sees the package once it is repaired.
    return NoProvider(
        f"The provider {entry.name!r} cannot be loaded: {entry.value} {why.rstrip('.')}. "
        f"Upgrade or uninstall {_package_name(entry)}, whose `{GROUP}` entry point that is."
    )


def _package_name(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else "the package"
