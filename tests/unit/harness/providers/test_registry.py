import sys

import pytest

from relay_harness.providers.claude import ClaudeProvider
from relay_harness.providers.registry import (
    ProviderRegistry,
    _installed,
    _vendors,
    find_vendor,
    mcp_clients,
    vendor_faults,
    vendor_names,
)
from relay_harness.providers.scripted import ScriptedProvider
from relay_proto.errors import NoProvider
from tests.support.packages import package_files

SUBCLASS = (
    "from relay_harness.providers.scripted import ScriptedProvider\nclass It(ScriptedProvider):"
)


VENDOR = """
from relay_domain.agents.mcp_clients import McpClient
from relay_harness.providers.claude import ClaudeProvider

class It(ClaudeProvider):
    name = "mine"
    mcp_client = McpClient(name, "Mine", "mine.json")
"""


@pytest.fixture
def add_package(tmp_path, monkeypatch):
    def add(name, source):
        for file, text in package_files(name, {"mine": f"{name}:It"}, source).items():
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text(text)

    monkeypatch.syspath_prepend(tmp_path)
    _installed.cache_clear()
    _vendors.cache_clear()
    yield add
    _vendors.cache_clear()
    sys.modules.pop("acme", None)
    _installed.cache_clear()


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


def test_an_entry_point_is_all_that_a_new_vendor_needs(add_package):
    add_package("acme", VENDOR)
    assert vendor_names() == ("claude", "codex", "gemini", "mine", "opencode")
    assert vendor_faults("mine", "agent_a.cli") == []
    assert "mine.json" in [client.file for client in mcp_clients()]


def test_a_provider_without_sessions_is_refused_as_a_vendor():
    [fault] = vendor_faults("scripted", "agent_a.cli")
    assert fault.path == "agent_a.cli"
    assert "'claude', 'codex', 'gemini' or 'opencode'" in fault.message


def test_a_broken_provider_counts_as_a_vendor_so_that_it_never_runs_as_a_plain_program(add_package):
    add_package("acme", "raise RuntimeError('broken')")
    assert "mine" in vendor_names()
    assert find_vendor("mine") is None


def test_a_package_is_found_though_it_came_after_the_first_look(add_package):
    registry = ProviderRegistry()
    assert "mine" not in registry.names()
    add_package("acme", f"{SUBCLASS} name = 'mine'")
    assert registry.get("mine").name == "mine"


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("import not_there", "No module named 'not_there'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("", "has no attribute 'It'"),
        ("It = 1", "not a subclass of Provider"),
        ("from relay_harness.providers.base import Provider as It", "abstract"),
        (f"{SUBCLASS} name = 'other'", "must have name = 'mine'"),
    ],
)
def test_a_broken_entry_point_is_refused_with_its_cause_and_package(add_package, source, why):
    add_package("acme", source)
    with pytest.raises(NoProvider, match=f"'mine' cannot be loaded.*{why}.*uninstall acme 1.0"):
        ProviderRegistry().get("mine")
    assert ProviderRegistry().get("scripted").name == "scripted"


def test_two_packages_cannot_share_a_providers_name(add_package):
    for name in ("acme", "rival"):
        add_package(name, f"{SUBCLASS} name = 'mine'")
    with pytest.raises(NoProvider, match=r"acme 1\.0 and rival 1\.0 each have"):
        ProviderRegistry().get("mine")
