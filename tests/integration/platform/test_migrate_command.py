"""`relay migrate`."""

import asyncio
import socket

import pytest

from relay.home import Home
from relay_platform.migrations.schema import REVISION
from tests.integration.platform.conftest import url_of
from tests.support.stacks import Cli, fetch


@pytest.fixture
def cli(tmp_path):
    return Cli(Home(tmp_path / "home"))


async def test_two_at_once_migrate_an_empty_database_with_no_other_setting(cli, new_database):
    url = await new_database("template0")
    both = [asyncio.to_thread(cli.json, "migrate", RELAY_DATABASE_URL=url) for _ in range(2)]
    assert await asyncio.gather(*both) == [{"revision": REVISION}] * 2
    assert await fetch(url, "SELECT count(*) FROM events") == 0
    again = cli.run("migrate", RELAY_DATABASE_URL=url)
    assert (again.stdout, again.stderr) == (f"The database is at revision {REVISION}.\n", "")
    assert not cli.home.path.exists()


def test_a_missing_url_is_named(cli):
    ran = cli.run("migrate")
    assert (ran.returncode != 0, "RELAY_DATABASE_URL" in ran.stderr) == (True, True)


def test_a_wrong_url_is_refused_with_the_cause_and_without_its_password(cli, servers):
    password = servers.stack.identity.postgres_password
    for url, cause in {
        url_of(servers, "absent"): '"absent" does not exist',
        url_of(servers, "postgres").replace(password, f"{password}x"): "authentication failed",
        url_of(servers, "postgres").replace("postgresql:", "mysql:"): "scheme",
        url_of(servers, "postgres?sslmode=require"): "does not offer TLS",
    }.items():
        ran = cli.run("migrate", "--json", RELAY_DATABASE_URL=url)
        assert ran.returncode != 0
        assert "RELAY_DATABASE_URL" in ran.stderr
        assert cause in ran.stderr
        assert password not in ran.stdout + ran.stderr


def test_it_gives_up_on_a_server_that_is_down(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://relay@127.0.0.1:{closed.getsockname()[1]}/relay"
        message = cli.refusal("migrate", "--wait", "0.3", RELAY_DATABASE_URL=url)
    assert message.startswith("Postgres did not answer within 0.3 s")
