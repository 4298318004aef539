import pytest

from relay_harness.providers.claude import ClaudeProvider
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.providers.scripted import ScriptedProvider
from relay_proto.errors import NoProvider


@pytest.mark.parametrize("kind", [ClaudeProvider, ScriptedProvider])
def test_an_installed_provider_is_found_by_name_and_made_once(kind):
    registry = ProviderRegistry()
    provider = registry.get(kind.name)
    assert type(provider) is kind
    assert registry.get(kind.name) is provider


def test_a_registered_provider_replaces_the_installed_one_in_its_own_registry_only():
    registry, stand_in = ProviderRegistry(), ScriptedProvider()
    stand_in.name = "claude"
    registry.register(stand_in)
    assert registry.get("claude") is stand_in
    assert isinstance(ProviderRegistry().get("claude"), ClaudeProvider)


def test_an_unknown_name_is_refused_with_the_nearest_one():
    with pytest.raises(NoProvider, match=r"no provider 'cluade'.*claude"):
        ProviderRegistry().get("cluade")
