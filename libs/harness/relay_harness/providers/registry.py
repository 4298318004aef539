"""Providers by name: those that were registered, then those installed as `relay.providers`."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from relay_harness.providers.base import Provider
from relay_proto.errors import NoProvider, did_you_mean


@cache
def _installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="relay.providers")}


class ProviderRegistry:
    def __init__(self) -> None:
        self._providers: dict[str, Provider] = {}

    def register(self, provider: Provider) -> None:
        self._providers[provider.name] = provider

    def get(self, name: str) -> Provider:
        if name not in self._providers:
            if name not in _installed():
                known = sorted({*self._providers, *_installed()})
                raise NoProvider(f"There is no provider {name!r}.{did_you_mean(name, known)}")
            self._providers[name] = _installed()[name].load()()
        return self._providers[name]
