"""A stack on a Postgres with TLS, and on three NATS servers with TLS."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from relay import create_orchestrator
from relay_platform.bus.client import Bus
from relay_platform.bus.jetstream import EVENTS, WORK
from relay_platform.bus.servers import NatsServers
from relay_platform.outages import retry_on_outage
from tests.support.bots import SECONDS, soon
from tests.support.load import under_load
from tests.support.otlp import otlp_sink
from tests.support.stacks import flow_of, handles, pids, scratch_cli, sh
from tests.support.tls_servers import (
    HOST,
    NODES,
    nats_cluster,
    nats_with,
    tls_postgres,
    write_certificate,
)

# The tests share the servers, and the last one kills nodes.
pytestmark = [pytest.mark.xdist_group("external_servers"), pytest.mark.full]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    ours = write_certificate(folder / "ours.pem")
    write_certificate(folder / "other.pem")
    with nats_cluster(folder, ours) as cluster, tls_postgres(folder, ours) as (database, lone_nats):
        settings = {
            "RELAY_DATABASE_URL": f"{database}?sslmode=verify-full&sslrootcert=ours.pem",
            "RELAY_NATS_URL": cluster.url(),
            "RELAY_NATS_CA_FILE": "ours.pem",
        }
        yield SimpleNamespace(
            folder=folder, cluster=cluster, lone_nats=lone_nats, settings=settings
        )


@pytest.fixture(scope="module")
def collector():
    with otlp_sink() as sink:
        yield sink


@pytest.fixture(scope="module")
def cli(servers, collector, tmp_path_factory):
    """Only its `relay up` is told of the servers, and by paths that are relative."""
    with scratch_cli(tmp_path_factory.mktemp("stack"), RELAY_DRAIN_SECONDS="0.5") as cli:
        traced = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "no_proxy": "127.0.0.1"}
        cli.json("up", cwd=servers.folder, **servers.settings, **traced)
        yield cli


@pytest.fixture
def relay(cli, monkeypatch):
    monkeypatch.setenv("RELAY_HOME", str(cli.home.path))
    monkeypatch.setenv("RELAY_WORKSPACE", "default")
    yield cli
    for log in cli.home.logs.glob("*.log"):  # Pytest shows this only if the test has failed.
        print(f"--- {log.name}", log.read_text()[-2000:])


def spoiled(servers, variable, old, new):
    assert old in servers.settings[variable]
    return servers.settings | {variable: servers.settings[variable].replace(old, new)}


def refusal_to_serve(servers, service, settings):
    with scratch_cli(servers.folder, "serve") as cli:
        own = {"RELAY_PORT": "0", "RELAY_SECRET_KEY": "k" * 32}
        return cli.run("serve", service, cwd=servers.folder, **own, **settings).stderr


@pytest.mark.parametrize(
    ("variable", "old", "new", "cause"),
    [
        ("RELAY_DATABASE_URL", "ours.pem", "other.pem", "Postgres is not trusted"),
        ("RELAY_DATABASE_URL", HOST, "127.0.0.1", "IP address mismatch"),
        ("RELAY_DATABASE_URL", "ours.pem", "missing.pem", "No such file"),
        ("RELAY_NATS_CA_FILE", "ours.pem", "other.pem", "NATS is not trusted"),
        ("RELAY_NATS_CA_FILE", "ours.pem", "ours.key", "holds no certificate"),
        ("RELAY_NATS_URL", HOST, "127.0.0.1", "IP address mismatch"),
        ("RELAY_NATS_URL", "relay:", "stranger:", "refuses the credentials"),
    ],
)
def test_what_can_never_work_stops_a_service_and_up(servers, tmp_path, variable, old, new, cause):
    settings = spoiled(servers, variable, old, new)
    with scratch_cli(tmp_path) as cli:
        of_up = cli.refusal("up", cwd=servers.folder, **settings)

    for message in (of_up, refusal_to_serve(servers, "router", settings)):
        assert variable in message
        assert cause in message
        assert servers.cluster.password[:16] not in message


def test_tls_that_was_asked_for_is_never_given_up(servers):
    message = refusal_to_serve(
        servers, "router", servers.settings | {"RELAY_NATS_URL": servers.lone_nats}
    )

    assert "NATS does not offer TLS" in message


def test_a_nats_that_takes_only_small_messages_stops_a_service(servers, tmp_path):
    with nats_with(tmp_path, "max_payload: 1023KB") as url:
        database = {"RELAY_DATABASE_URL": servers.settings["RELAY_DATABASE_URL"]}
        message = refusal_to_serve(servers, "router", database | {"RELAY_NATS_URL": url})

    assert "up to 1,047,552 bytes" in message
    assert "max_payload" in message


def test_a_nats_with_too_little_storage_stops_the_projector(servers, tmp_path):
    with nats_with(tmp_path, "jetstream { store_dir: store, max_file_store: 100MB }") as url:
        database = {"RELAY_DATABASE_URL": servers.settings["RELAY_DATABASE_URL"]}
        message = refusal_to_serve(servers, "projector", database | {"RELAY_NATS_URL": url})

    assert "short of disk space: RELAY_EVENTS needs 256 MiB" in message


@asynccontextmanager
async def bus_at(servers, *nodes):
    bus = Bus(blobs=None)
    await bus.connect(NatsServers.of(servers.cluster.url(*nodes), servers.folder / "ours.pem"), "")
    try:
        yield bus
    finally:
        await bus.nats.close()


async def info_of(bus, stream):
    async with asyncio.timeout(SECONDS):
        return await retry_on_outage(
            lambda: bus.nats.jetstream(timeout=1).stream_info(stream.name), ""
        )


async def test_a_step_that_outlasts_the_drain_is_ended_and_runs_again(relay, tmp_path):
    flow = flow_of(slow=sh('touch began; [ "$RELAY_ATTEMPT" = 2 ] || sleep 300'))
    run = asyncio.create_task(create_orchestrator().run(flow, cwd=tmp_path))
    await soon((tmp_path / "began").exists)
    [spawner] = handles(await asyncio.to_thread(relay.json, "status"), "spawner")

    spawner.send_signal(signal.SIGTERM)

    assert ((await run).status, (await run).steps["slow"].attempts) == ("succeeded", 2)


async def test_the_tracers_own_connection_has_tls_too(relay, collector, tmp_path):
    await create_orchestrator().run(flow_of(quick=sh("true")), cwd=tmp_path)

    await soon(collector.spans)

    query = """
        select json_object_agg(application_name, encrypted) from (
            select application_name, bool_and(ssl) as encrypted
            from pg_stat_activity join pg_stat_ssl using (pid) group by application_name
        ) as clients
    """
    encrypted = json.loads(await asyncio.to_thread(relay.sql, query))
    assert encrypted["relay-traces"] is True
    assert all(encrypted.values())


async def test_the_loss_of_the_work_streams_leader_fails_no_run(servers, relay, tmp_path):
    before = await asyncio.to_thread(relay.json, "up")
    async with bus_at(servers) as bus:
        work, events = await info_of(bus, WORK), await info_of(bus, EVENTS)
    assert (work.config.num_replicas, events.config.num_replicas) == (len(NODES), len(NODES))
    leader = work.cluster.leader
    known, unknown = set(NODES) - {leader}

    async with bus_at(servers, known) as bus:
        async with under_load(tmp_path):
            servers.cluster.nodes[leader].kill()
        assert (await info_of(bus, WORK)).cluster.leader in (known, unknown)
        assert pids(await asyncio.to_thread(relay.json, "up")) == pids(before)

        async def has_every_event():
            logged = await asyncio.to_thread(relay.sql, "SELECT count(*) FROM events")
            return (await info_of(bus, EVENTS)).state.messages >= logged

        await soon(has_every_event)

        # The credentials and the certificate's name hold for a server that was only discovered.
        servers.cluster.nodes[known].kill()
        await soon(lambda: bus.nats.is_connected and bus.nats.stats["reconnects"])
        assert bus.nats.connected_url.port == servers.cluster.ports[unknown]
