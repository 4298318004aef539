"""The lowest version of each CLI, and what `relay doctor` says of it. Each CLI here is a script."""

import json
from types import SimpleNamespace

import pytest

from relay_cli.commands.stack.checks import check_providers
from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.registry import ProviderRegistry, vendor_names
from relay_proto.errors import NoProvider
from relay_proto.runs.failures import FailureCode, StepFailureError
from tests.support.agent_clis import PINNED


@pytest.fixture
def host(tmp_path, monkeypatch):
    env = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    monkeypatch.setattr("os.environ", env)
    return Host(tmp_path, env, "api")


def install(host, name, version):
    (host.cwd / name).write_text(f"#!/bin/sh\necho '{name} {version}'\necho >> {host.cwd}/calls\n")
    (host.cwd / name).chmod(0o755)
    return ProviderRegistry().get(name)


def doctor(name):
    checks = check_providers(ProviderRegistry(), {"provider": name})
    return next(check for check in checks if check.name == f"provider {name}")


@pytest.mark.parametrize("name", vendor_names())
async def test_an_old_cli_is_refused_before_a_run_by_an_attempt_and_by_doctor(host, name):
    provider = install(host, name, "0.9.999")
    with pytest.raises(NoProvider, match=r"version 0\.9\.999, and Relay needs .* npm install"):
        provider.probe(host)
    context = SimpleNamespace(cwd=host.cwd, env=host.env, billing="api")
    with pytest.raises(StepFailureError) as raised:
        await provider.invoke(InvocationRequest(prompt="GO"), context)
    assert raised.value.failure.code == FailureCode.NO_PROVIDER
    check = doctor(name)
    assert (check.status, provider.lowest_version in check.message) == ("fault", True)


@pytest.mark.parametrize("version", ["0.177.3", "0.1000.0", "1.0.0-alpha.1", "from source"])
def test_any_other_version_passes_and_is_asked_for_once(host, version):
    provider = install(host, "codex", version)
    provider.require_program(host)
    provider.require_program(host)
    assert (host.cwd / "calls").read_text() == "\n"


def test_the_lowest_versions_are_those_that_the_tests_run():
    package = json.loads((PINNED / "package.json").read_text())
    pins = package["dependencies"] | package["optionalDependencies"]
    assert {ProviderRegistry().get(name).lowest_version for name in vendor_names()} == {
        *pins.values()
    }


@pytest.mark.parametrize("logged_in", [False, True])
def test_doctor_says_who_may_use_geminis_google_login(host, logged_in):
    install(host, "gemini", "99.0.0")
    if logged_in:
        (host.cwd / ".gemini").mkdir()
        (host.cwd / ".gemini/oauth_creds.json").write_text("{}")
    check = doctor("gemini")
    assert check.status == ("note" if logged_in else "fault")
    assert "only for enterprise licences" in check.message
    assert "--billing api" in check.message
