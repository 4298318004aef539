"""A stack behind Debian's PgBouncer, with its default settings."""

import asyncio
import subprocess
from contextlib import AsyncExitStack

import pytest

from relay.home import Home
from relay_cli.stack import ports
from relay_cli.stack.layout import StackLayout
from relay_platform.postgres.database import POOL_SIZE, connect
from tests.support.load import under_load
from tests.support.scratch_servers import scratch_servers
from tests.support.stacks import eventually, scratch_cli


@pytest.fixture(scope="module")
def pooler(folder):
    """Its database `session` is pooled by session, and `transaction` by transaction."""
    with scratch_servers(Home(folder / "servers")) as servers:
        stack, password = servers.stack, servers.stack.identity.postgres_password
        [port] = ports.assign(StackLayout(Home(folder)), ["pooler"], {}).values()
        behind = f"host=127.0.0.1 port={stack.ports['postgres']} dbname=postgres"
        (folder / "users").write_text(f'"relay" "{password}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\nsession = {behind}\ntransaction = {behind} pool_mode=transaction\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
        )
        argv = ["/usr/sbin/pgbouncer", "pgbouncer.ini"]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(argv, cwd=folder, user="nobody", stderr=log) as process,
        ):
            try:
                eventually(lambda: "process up" in (folder / "log").read_text())
                yield f"postgresql://relay:{password}@127.0.0.1:{port}"
            finally:
                process.kill()


async def test_a_stack_migrates_and_works_under_load_in_session_mode(pooler, tmp_path, monkeypatch):
    with scratch_cli(tmp_path) as cli:
        await asyncio.to_thread(cli.json, "up", RELAY_DATABASE_URL=f"{pooler}/session")
        monkeypatch.setenv("RELAY_HOME", str(cli.home.path))
        monkeypatch.setenv("RELAY_WORKSPACE", "default")
        async with under_load(tmp_path) as load:
            await load.flows()
        assert cli.json("replay", "--check")["differences"] == []


async def test_the_sessions_settings_reach_postgres(pooler):
    async with await connect(f"{pooler}/session", "test") as database:
        assert await database.fetchval("SHOW idle_in_transaction_session_timeout") == "5s"


async def test_pools_take_turns_when_the_pooler_has_too_few_sessions(pooler):
    async def query_often(database):
        for _ in range(20):
            assert await database.fetchval("SELECT $1::int", 1) == 1

    async with AsyncExitStack() as pools:
        # Four full pools are 24 connections, and PgBouncer gives 20.
        for _ in range(4):
            database = await pools.enter_async_context(await connect(f"{pooler}/session", "test"))
            await asyncio.gather(*(query_often(database) for _ in range(POOL_SIZE)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("/session", "/transaction", "transaction mode"),
        ("/session", "/missing", "no such database"),
        ("relay:", "relay:wrong", "authentication failed"),
    ],
)
def test_what_can_never_work_is_no_outage(pooler, tmp_path, old, new, cause):
    url = f"{pooler}/session".replace(old, new)
    with scratch_cli(tmp_path) as cli:
        for command in ("up", "migrate"):
            refused = cli.run(command, RELAY_DATABASE_URL=url)
            assert refused.returncode
            assert cause in refused.stderr
            assert "Start that server" not in refused.stderr
