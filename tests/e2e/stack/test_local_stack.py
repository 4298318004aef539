"""The local stack, through the `relay` command, with real servers and services."""

import asyncio
import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import httpx2
import nats
import psutil
import pytest

from relay.home import Home
from relay_cli.stack import postgres
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.processes import is_alive
from relay_cli.stack.state import Stack, without_credentials
from relay_proto import __version__
from tests.support.scratch_servers import scratch_servers
from tests.support.stacks import (
    descendants_with,
    fetch,
    frozen,
    handles,
    kill,
    pids,
    scratch_cli,
    wait_for_end,
)

# Most tests share one stack, and leave it ready for the next.
pytestmark = pytest.mark.xdist_group("local_stack")


def pretend_version(cli, version):
    stack = Stack.of(cli.home)
    stack.layout.plan_file.write_bytes(stack.plan.model_copy(update={"version": version}).encode())


@pytest.fixture
def fresh(tmp_path):
    with scratch_cli(tmp_path) as cli:
        yield cli


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    with scratch_cli(tmp_path_factory.mktemp("stack")) as cli:
        yield cli


@pytest.fixture
def status(cli):
    return cli.json("up")


def test_status_and_down_start_nothing(fresh):
    assert fresh.json("status", exits=69)["processes"] == {}
    assert fresh.json("down")["stopped"] == []
    assert not fresh.home.path.exists()


def test_bad_input_is_refused_with_the_next_step(fresh, tmp_path):
    (tmp_path / "file").touch()
    assert "set RELAY_HOME" in fresh.refusal("up", RELAY_HOME=str(tmp_path / "file" / "home"))
    assert "Did you mean 'gateway'" in fresh.refusal("serve", "gatway", exits=2)
    assert "add --yes" in fresh.refusal("down", "--purge", exits=2)


def test_up_returns_when_all_is_ready_and_the_token_opens_the_gateway(cli, status):
    assert status["processes"].keys() >= {"supervisor", "postgres", "nats", "gateway", "spawner"}
    assert all(process["ready"] for process in status["processes"].values())
    assert (status["running"], status["parked"], status["live_runs"]) == (True, 0, 0)

    token = cli.run("token").stdout.strip()
    assert (cli.home.endpoint().url, cli.home.endpoint().token) == (status["url"], token)
    with httpx2.Client(base_url=status["url"], trust_env=False) as http:
        assert http.get("/v1/status").status_code == 401
        assert http.get("/v1/status", headers={"Authorization": f"Bearer {token}"}).is_success


def test_the_stack_is_private(cli, status):
    stack = Stack.of(cli.home)
    assert cli.home.path.stat().st_mode & 0o777 == 0o700
    assert cli.home.endpoint_file.stat().st_mode & 0o777 == 0o600

    shown = [json.dumps(status), cli.run("status").stdout]
    shown += [" ".join(process.cmdline()) for process in handles(status)]
    secrets = stack.identity.model_dump(exclude={"id"}).values()
    assert not [secret for secret in secrets if secret in "\n".join(shown)]

    others = [name for name in stack.plan.names if name != "postgres"]
    sockets = [s for process in handles(status, *others) for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert [cli.sql(f"show {name}") for name in ("listen_addresses", "fsync")] == [
        "127.0.0.1",
        "on",
    ]

    wrong_url = stack.database_url.replace(stack.identity.postgres_password, "wrong")
    with pytest.raises(asyncpg.InvalidPasswordError):
        asyncio.run(fetch(wrong_url, "select 1"))
    with pytest.raises(nats.errors.Error, match="Authorization"):
        asyncio.run(nats.connect(status["nats_url"], allow_reconnect=False))


def test_a_killed_service_is_restarted_and_the_rest_are_left(cli, status):
    kill(handles(status, "gateway"))
    after = cli.recovered(status, "gateway")
    assert after["url"] == status["url"]
    assert pids(after) | {"gateway": None} == pids(status) | {"gateway": None}


def test_postgres_is_restarted_though_a_backend_outlives_it(cli, status):
    [postmaster] = handles(status, "postgres")
    [orphan] = descendants_with("checkpointer", postmaster)
    with frozen([orphan]):
        kill([postmaster])
        cli.recovered(status, "postgres")
        assert not is_alive(orphan)


@pytest.mark.full
def test_servers_stay_down_while_the_supervisor_is_frozen_and_then_return(cli, status):
    with frozen(handles(status, "supervisor", "orchestrator")):
        kill(handles(status, "postgres", "nats"))
        shutil.rmtree(StackLayout(cli.home).nats_store)
        during = cli.json("status")["processes"]
    assert [during[name]["pid"] for name in ("postgres", "nats")] == [None, None]
    assert [during[name]["ready"] for name in ("supervisor", "orchestrator")] == [False, False]
    after = cli.recovered(status, "postgres", "nats")
    assert pids(after)["spawner"] == pids(status)["spawner"]


@pytest.mark.full
def test_a_new_supervisor_adopts_what_runs_and_restarts_it_later(cli, status):
    kill(handles(status, "supervisor"))
    assert cli.home.endpoint() is None
    assert cli.json("status", exits=69)["processes"]["gateway"]["ready"]

    adopted = cli.json("up")
    assert pids(adopted) | {"supervisor": None} == pids(status) | {"supervisor": None}
    kill(handles(adopted, "nats"))
    cli.recovered(adopted, "nats")


@pytest.mark.full
def test_replicas_come_and_go_beside_the_first_ones(cli, status):
    doubled = cli.json("up", "--replicas", "2")
    assert doubled["processes"]["orchestrator-2"]["ready"]
    assert pids(cli.json("up")) == pids(doubled)

    surplus = handles(doubled, "gateway-2", "spawner-2")
    single = cli.json("up", "--replicas", "1")
    assert not any(map(is_alive, surplus))
    assert pids(single) | {"supervisor": None} == pids(status) | {"supervisor": None}


@pytest.mark.full
def test_an_older_relay_leaves_the_stack_and_a_newer_one_restarts_it(cli, status):
    pretend_version(cli, "999.0.0")
    try:
        assert pids(cli.json("up")) == pids(status)
        assert "newer than this relay" in cli.refusal("up", "--restart")
    finally:
        pretend_version(cli, "0.0.1")
    upgraded = cli.json("up")
    assert not set(pids(upgraded).values()) & set(pids(status).values())
    assert (cli.home.endpoint().version, upgraded["url"]) == (__version__, status["url"])


@pytest.mark.full
def test_after_everything_is_killed_several_ups_at_once_bring_back_one_stack(cli, status):
    cli.sql("create table survivor as select 42")
    endpoint = cli.home.endpoint()
    kill(handles(status))
    # As after a reboot, when the postmaster's pid has gone to another process.
    pid_file = postgres.cluster_path(Stack.of(cli.home)) / "postmaster.pid"
    pid_file.write_text(pid_file.read_text().replace(str(pids(status)["postgres"]), "1", 1))

    with ThreadPoolExecutor() as pool:
        first, second, third = pool.map(cli.json, ["up"] * 3)
    assert pids(first) == pids(second) == pids(third)
    assert cli.home.endpoint() == endpoint
    assert cli.sql("select * from survivor") == 42


@pytest.mark.full
def test_down_needs_no_supervisor_and_the_gateway_then_avoids_a_stranger(cli, status):
    cli.sql("create table kept as select 7")
    everything, port = handles(status), Stack.of(cli.home).ports["gateway"]
    kill(handles(status, "supervisor"))
    with frozen(handles(status, "spawner", "postgres")):
        assert "spawner" in cli.json("down")["stopped"]
        assert not any(map(is_alive, everything))
    assert not cli.home.endpoint_file.exists()

    with socket.create_server(("127.0.0.1", port)):
        result = cli.run("up")
    assert f"Another program holds port {port}" in result.stderr
    assert cli.home.endpoint().url != status["url"]
    assert cli.sql("select * from kept") == 7


@pytest.mark.full
def test_a_bad_setting_fails_up_with_the_log_and_a_purge_keeps_only_settings(fresh):
    message = fresh.refusal("up", RELAY_MAX_REQUEST_BYTES="plenty")
    assert "cannot start" in message
    assert "RELAY_MAX_REQUEST_BYTES" in message
    assert fresh.json("down")["stopped"] == []

    fresh.home.settings_file.write_text("{}")
    fresh.home.artifacts_dir("run", "workspace").mkdir(parents=True)
    assert StackLayout(fresh.home).clusters.exists()
    fresh.json("down", "--purge", "--yes")
    assert list(fresh.home.path.iterdir()) == [fresh.home.settings_file]
    assert not StackLayout(fresh.home).clusters.exists()


@pytest.mark.full
def test_a_stack_on_existing_servers_checks_them_and_ends_with_its_home(fresh, tmp_path):
    with scratch_servers(Home(tmp_path / "servers")) as servers:
        urls = {
            "RELAY_DATABASE_URL": servers.stack.database_url,
            "RELAY_NATS_URL": servers.stack.nats_url,
        }
        servers.stop("nats")
        message = fresh.refusal("up", **urls)
        assert f"{without_credentials(urls['RELAY_NATS_URL'])} (RELAY_NATS_URL)" in message
        assert servers.stack.identity.nats_password not in message

        servers.start("nats")
        status = fresh.json("up", **urls)
        assert not status["processes"].keys() & {"postgres", "nats"}
        assert pids(fresh.json("up")) == pids(status)

        everything = handles(status)
        shutil.rmtree(fresh.home.path)
        wait_for_end(everything)
