"""Finding the servers, and installing them. The package manager here is a script."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from relay_cli.commands.stack import lifecycle
from relay_cli.stack import binaries
from relay_cli.stack.binaries import NATS_SERVER, POSTGRES_SERVER
from relay_proto.errors import InvalidRequest, StackError

BOTH = [POSTGRES_SERVER, NATS_SERVER]


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def postgres(folder, version):
    script(folder / "initdb", "")
    return script(folder / "postgres", f"echo 'postgres (PostgreSQL) {version}'")


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    """The only folder on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin"


@pytest.fixture
def apt(path, monkeypatch):
    """A machine with no nats-server, whose apt-get installs one. Gives the file of its calls."""
    monkeypatch.setenv("RELAY_DATABASE_URL", "postgresql://elsewhere")
    monkeypatch.delenv("RELAY_NATS_URL", raising=False)
    monkeypatch.setattr(binaries, "NATS_SERVER", replace(NATS_SERVER, folders=()))
    monkeypatch.setattr(os, "isatty", lambda _: False)
    package = script(path.parent / "package", "echo 'nats-server: v2.10.4'")
    calls = path.parent / "calls"
    script(
        path / "apt-get",
        f'echo "$DEBIAN_FRONTEND $*" >> "{calls}"; echo progress\n'
        f'[ "$1" = update ] || /bin/cp "{package}" "{path}/nats-server"',
    )
    script(path / "sudo", 'shift; exec "$@"')
    script(path / "env", 'exec /usr/bin/env "$@"')
    return calls


@pytest.mark.parametrize(
    "folder", ["usr/lib/postgresql/16/bin", "opt/homebrew/opt/postgresql@16/bin"]
)
def test_postgres_is_found_off_the_path(tmp_path, folder):
    program = postgres(tmp_path / folder, "16.2 (Debian 16.2-1)")
    found = POSTGRES_SERVER.find(root=tmp_path)
    assert (found.path, found.version) == (program, (16, 2))


def test_a_postgres_that_is_too_old_is_passed_over(tmp_path, path):
    postgres(path, "14.11")
    assert POSTGRES_SERVER.find(root=tmp_path) is None
    program = postgres(tmp_path / "usr/lib/postgresql/15/bin", "15.0")
    assert POSTGRES_SERVER.find(root=tmp_path).path == program


def test_a_refusal_names_the_version_found_and_the_one_needed(path):
    script(path / "nats-server", "echo 'nats-server: v2.8.4'")
    with pytest.raises(StackError, match=r"2\.9 or later, and .* is 2\.8\.4\. Run `relay setup`"):
        replace(NATS_SERVER, folders=()).require()


@pytest.mark.parametrize(
    ("root", "terminal", "prefix"),
    [(True, True, []), (False, True, ["sudo"]), (False, False, ["sudo", "-n"])],
)
def test_apt_runs_under_sudo_unless_we_are_root(root, terminal, prefix):
    update, install = binaries.install_commands(BOTH, ["apt-get", "sudo"], root, terminal)
    assert update == [*prefix, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "update"]
    assert install[: len(update)] == [*update[:-1], "install"]
    assert install[-2:] == ["postgresql", "nats-server"]


def test_homebrew_installs_only_what_is_missing():
    steps = binaries.install_commands([NATS_SERVER], ["brew", "sudo"], root=False, terminal=True)
    assert steps == [["brew", "install", "nats-server"]]


@pytest.mark.parametrize(
    ("tools", "advice"), [(["apt-get"], "As root, run: apt-get install"), ([], "RELAY_NATS_URL")]
)
def test_with_no_way_to_install_the_refusal_says_what_to_do(tools, advice):
    with pytest.raises(StackError, match=advice):
        binaries.install_commands(BOTH, tools, root=False, terminal=True)


def test_setup_shows_its_commands_and_runs_none_without_consent(apt, capfd):
    with pytest.raises(InvalidRequest, match="add --yes"):
        lifecycle.setup()
    assert "apt-get install -y --no-install-recommends nats-server" in capfd.readouterr().err
    assert not apt.exists()


def test_setup_installs_once_and_is_silent_afterwards(apt, capfd):
    lifecycle.setup(yes=True, json=True)
    printed = capfd.readouterr()
    assert json.loads(printed.out)["servers"]["nats-server"]["version"] == "2.10.4"
    assert "progress" in printed.err

    lifecycle.setup()
    assert capfd.readouterr() == ("", "")
    assert apt.read_text().splitlines() == [
        "noninteractive update",
        "noninteractive install -y --no-install-recommends nats-server",
    ]


@pytest.mark.parametrize(
    ("body", "message"), [("exit 100", "exited with 100"), ("", "did not provide it")]
)
def test_an_install_that_fails_or_brings_nothing_is_a_refusal(apt, path, capfd, body, message):
    script(path / "apt-get", body)
    with pytest.raises(StackError, match=message):
        lifecycle.setup(yes=True)


def test_help_loads_no_server_library():
    code = (
        "import sys, relay_cli.main\n"
        "print(sorted({'asyncpg', 'nats', 'fastapi', 'sqlalchemy', 'uvicorn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "[]\n"
