"""`relay doctor`. It runs the agent CLIs on its PATH, so it gets only a clean environment."""

import json
import sys
from pathlib import Path

import pytest

from relay.home import Home
from tests.support.agent_clis import (
    AGENT_PROGRAMS,
    DUMMY_KEY,
    PINNED,
    clean_environment,
    environment_without_clis,
    fake_model,
)
from tests.support.packages import install, install_outside_provider
from tests.support.stacks import Cli, frozen, handles, kill

CLUMSY = """
from relay import Provider
print("A banner")

class Clumsy(Provider):
    name = "clumsy"
    async def invoke(self, request, context): ...
    def probe(self, host): raise KeyError("oops")
"""


class CleanCli(Cli):
    def environment(self, **variables):
        return {"RELAY_HOME": str(self.home.path), **self.variables, **variables}

    def doctor(self, *args, faults=(), **variables):
        """The checks by name, of which exactly `faults` are faults."""
        report = self.json("doctor", *args, exits=1 if faults else 0, **variables)
        checks = {check["name"]: check for check in report["checks"]}
        assert {name for name in checks if checks[name]["status"] == "fault"} == set(faults)
        assert report["ok"] == (not faults)
        return checks

    def remove(self, *programs):
        for program in programs:
            Path(self.variables["PATH"], program).unlink()

    def set(self, text):
        self.home.path.mkdir(exist_ok=True)
        self.home.settings_file.write_text(text)


@pytest.fixture
def equipped(tmp_path):
    with fake_model() as model:
        yield CleanCli(Home(tmp_path / "relay"), clean_environment(tmp_path, model.url))
        assert model.requests == []


@pytest.fixture
def cli(tmp_path):
    with fake_model() as model:
        yield CleanCli(Home(tmp_path / "relay"), environment_without_clis(tmp_path, model.url))
        assert model.requests == []


@pytest.mark.full
def test_it_shows_each_clis_version_and_login_and_starts_nothing(equipped):
    checks = equipped.doctor()
    assert checks["python"]["facts"]["path"] == sys.executable
    assert {checks[name]["status"] for name in ("git", "postgres", "nats-server", "home")} == {"ok"}
    assert checks["stack"]["facts"] == {"running": False}
    assert not equipped.home.path.exists()

    package = json.loads((PINNED / "package.json").read_text())
    pins = (package["dependencies"] | package["optionalDependencies"]).values()
    assert {checks[f"provider {name}"]["facts"]["version"] for name in AGENT_PROGRAMS} == set(pins)
    codex = checks["provider codex"]
    assert (codex["status"], codex["facts"]["logged_in"]) == ("note", False)
    assert "`codex login`" in codex["message"]
    assert "ANTHROPIC_API_KEY" in checks["billing"]["facts"]["metered_variables"]
    assert DUMMY_KEY not in json.dumps(checks)


@pytest.mark.full
def test_only_the_chosen_provider_must_be_there_and_logged_in(equipped):
    equipped.remove("claude", "gemini", "opencode")
    equipped.set('\ufeff{"provider": "codex"}\r\n')
    key = {"CODEX_API_KEY": DUMMY_KEY}
    checks = equipped.doctor(faults=["provider codex"], **key)
    assert "Withheld" in checks["billing"]["message"]
    assert checks["provider claude"]["facts"]["found"] is False
    assert equipped.doctor("--billing", "api", **key)["provider codex"]["facts"]["logged_in"]

    equipped.remove("codex")
    shown = equipped.run("doctor")
    assert shown.returncode == 1
    [line] = [line for line in shown.stdout.splitlines() if line.startswith("fault")]
    assert "npm install -g @openai/codex" in line


@pytest.mark.parametrize(
    ("text", "advice"),
    [('{"provider": "cdex"}', "Did you mean 'codex'"), ("{,}", "Write plain JSON")],
)
def test_bad_settings_are_a_fault(cli, text, advice):
    cli.set(text)
    assert advice in cli.doctor(faults=["settings"])["settings"]["message"]


def test_every_fault_is_reported_at_once_with_its_remedy(cli, tmp_path):
    (tmp_path / "file").touch()
    cli.remove("git")
    checks = cli.doctor(
        faults=["home", "postgres"],
        RELAY_HOME=str(tmp_path / "file" / "relay"),
        RELAY_DATABASE_URL=f"postgresql://me:SECRET@/relay?host={tmp_path}",
    )
    assert "set RELAY_HOME" in checks["home"]["message"]
    assert "correct the variable" in checks["postgres"]["message"]
    assert "Install it" in checks["git"]["message"]
    assert "SECRET" not in json.dumps(checks)


def test_a_broken_package_is_named_and_hides_no_other_provider(cli, tmp_path):
    site = tmp_path / "site"
    install_outside_provider(site)
    install(site, "relay-broken", {"broken": "relay_broken:Provider"}, "import not_there")
    install(site, "relay-clumsy", {"clumsy": "relay_clumsy:Clumsy"}, CLUMSY)
    checks = cli.doctor(faults=["provider broken", "provider clumsy"], PYTHONPATH=str(site))
    assert "No module named 'not_there'" in checks["provider broken"]["message"]
    assert "uninstall relay-broken 1.0" in checks["provider broken"]["message"]
    assert "KeyError: 'oops'" in checks["provider clumsy"]["message"]
    assert checks["provider shout"]["status"] == "ok"


def test_it_examines_a_running_stack_and_mends_nothing(cli, tmp_path):
    try:
        status = cli.json("up")
        checks = cli.doctor()
        assert (checks["stack"]["status"], checks["stack"]["facts"]["url"]) == ("ok", status["url"])
        assert checks["spawners"]["facts"]["python"] == sys.executable
        assert "scripted" in checks["spawners"]["facts"]["providers"]

        remote = {"RELAY_URL": status["url"], "RELAY_TOKEN": cli.home.endpoint().token}
        assert cli.doctor(**remote).keys() == {"python", "git", "stack", "settings"}
        checks = cli.doctor(faults=["stack"], **remote | {"RELAY_TOKEN": "wrong"})
        assert "refuses RELAY_TOKEN" in checks["stack"]["message"]
        viewers = cli.json("token", "create", "--role", "viewer")["token"]
        assert cli.doctor(**remote | {"RELAY_TOKEN": viewers})["stack"]["status"] == "ok"

        install_outside_provider(site := tmp_path / "site")
        with frozen(handles(status, "projector")):
            checks = cli.doctor(faults=["stack", "spawners"], PYTHONPATH=str(site))
        assert "Not ready: projector" in checks["stack"]["message"]
        assert "lack shout. Run `relay up --restart`" in checks["spawners"]["message"]

        kill(handles(status, "supervisor"))
        assert "Run `relay up`" in cli.doctor(faults=["stack"])["stack"]["message"]
        assert not cli.home.supervised()
    finally:
        cli.json("down", "--purge", "--yes")
