"""docker-compose.yml: its resolved model, and that model at work as plain processes."""

import json
import os
import re
import shutil
import signal
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import nats
import pytest
import yaml

from tests.deploy.containers import Container, Host, host_of, volume
from tests.deploy.project import (
    check_a_flow_runs,
    check_an_agent_reaches_the_gateway,
    remote_cli,
    served_project,
)
from tests.deploy.tools import PROGRAMS, ROOT, SERVICES, attempt, output_of
from tests.support.otlp import otlp_sink
from tests.support.stacks import Cli, eventually, write_flow

pytestmark = pytest.mark.timeout(300)

JOBS = {"migrate", "clone"}
SECRETS = {"POSTGRES_PASSWORD", "NATS_PASSWORD"}
SECRETS |= {"RELAY_SECRET_KEY", "RELAY_OWNER_TOKEN", "RELAY_METRICS_TOKEN"}


@dataclass
class Checkout:
    path: Path

    @staticmethod
    def at(path):
        shutil.copytree(ROOT / "deploy", path / "deploy")
        for name in ("docker-compose.yml", "Makefile"):
            shutil.copy(ROOT / name, path)
        (checkout := Checkout(path)).up()
        return checkout

    def up(self):
        """With no engine, what would be run is only printed."""
        return output_of("make", "-s", "compose-up", "COMPOSE=echo", cwd=self.path)

    @property
    def secrets(self):
        found = dict(re.findall(r"^(\w+)=(.*)", (self.path / ".env").read_text(), re.MULTILINE))
        return {name: found[name] for name in SECRETS}

    def set(self, file=".env", **variables):
        with (self.path / file).open("a") as settings:
            settings.writelines(f"{name}='{value}'\n" for name, value in variables.items())

    def config(self):
        argv = [PROGRAMS / "docker-compose", "config", "--format=json"]
        return attempt(*argv, cwd=self.path, env={"PATH": os.defpath, "HOME": str(self.path)})

    def services(self):
        ran = self.config()
        assert (ran.returncode, ran.stderr) == (0, "")
        return json.loads(ran.stdout)["services"]


def container_of(name, service, folder):
    mounts = {
        one["target"]: volume(folder, one["source"]) if one["type"] == "volume" else one["source"]
        for one in service.get("volumes", [])
    }
    for path in (one.partition(":")[0] for one in service.get("tmpfs", [])):
        mounts[path] = volume(folder, f"{name}{path}")
    argv = [*(service.get("entrypoint") or []), *(service.get("command") or [name])]
    check = service.get("healthcheck", {}).get("test", [])[1:]
    return Container(name, argv, service.get("environment", {}), mounts, [name], check)


def published(services):
    ports = [(name, port) for name, one in services.items() for port in one.get("ports", [])]
    return {name: f"{port.get('host_ip')}:{port['published']}" for name, port in ports}


@pytest.fixture
def checkout(tmp_path):
    return Checkout.at(tmp_path / "checkout")


def test_the_secrets_are_made_once_and_are_private(checkout, tmp_path):
    first = checkout.secrets
    assert (checkout.path / ".env").stat().st_mode & 0o777 == 0o600
    assert checkout.up().startswith("up --build --detach --wait")
    assert attempt(ROOT / "deploy/compose/write-env", checkout.path / ".env").returncode != 0
    assert checkout.secrets == first
    both = {*first.values(), *Checkout.at(tmp_path / "other").secrets.values()}
    assert [len(secret) for secret in both] == [64] * 2 * len(SECRETS)
    files = [".env", ".env.relay", ".env.spawner"]
    assert output_of("git", "check-ignore", *files, cwd=ROOT).split() == files


@pytest.mark.parametrize("name", sorted(SECRETS))
def test_no_secret_has_a_default(checkout, name):
    checkout.set(**{name: ""})
    ran = checkout.config()
    assert ran.returncode != 0
    assert f"{name} is missing a value: Run make compose-up" in ran.stderr


def test_only_the_gateway_is_published_until_a_profile_adds_more(checkout):
    services = checkout.services()
    assert services.keys() == SERVICES | JOBS | {"postgres", "nats"}
    assert published(services) == {"gateway": "127.0.0.1:8080"}
    checkout.set(COMPOSE_PROFILES="tracing,publishers", GATEWAY_PORT=9000)
    services = checkout.services()
    assert published(services) == {
        "gateway": "127.0.0.1:9000",
        "jaeger": "127.0.0.1:16686",
        "nats-port": "127.0.0.1:4222",
    }
    assert services["gateway"]["environment"]["RELAY_PUBLIC_URL"] == "http://localhost:9000"


def test_what_compose_itself_does_not_check(checkout, tmp_path):
    checkout.set(COMPOSE_PROFILES="tracing,publishers")
    services = checkout.services()
    for name, service in services.items():
        assert service["cap_drop"] == ["ALL"], name
        assert service["restart"] == ("no" if name in JOBS else "unless-stopped"), name
        assert container_of(name, service, tmp_path).leaks(checkout.secrets.values()) == []
        for other, wanted in service.get("depends_on", {}).items():
            if wanted["condition"] == "service_healthy":
                assert services[other]["healthcheck"]["test"][0] == "CMD"
        for mount in service.get("volumes", []):
            assert mount["type"] == "volume" or Path(mount["source"]).is_file()
        if build := service.get("build"):
            assert build["target"] == ("agents" if name in ("spawner", "clone") else "relay")
            dockerfile = Path(build["context"], build["dockerfile"]).read_text()
            assert f" AS {build['target']}\n" in dockerfile
        else:
            assert re.search(r":\d", service["image"]), name


def test_each_service_gets_its_settings_and_only_the_spawner_gets_logins(checkout, tmp_path):
    checkout.set(".env.relay", RELAY_MAX_STEPS=9)
    checkout.set(".env.spawner", GIT_TOKEN="dummy")
    services = checkout.services()
    for name in SERVICES:
        service = services[name]
        settings = container_of(name, service, tmp_path).settings()
        assert int(service["stop_grace_period"].removesuffix("s")) > settings.drain_seconds + 5
        assert service["environment"]["RELAY_MAX_STEPS"] == "9"
        assert ("GIT_TOKEN" in service["environment"]) == (name == "spawner")


def test_the_gateway_keeps_what_it_receives_on_a_disk(checkout):
    gateway = checkout.services()["gateway"]
    (mount,) = gateway["volumes"]
    assert (mount["type"], mount["target"]) == ("volume", gateway["environment"]["TMPDIR"])


def test_the_collector_listens_where_the_env_file_says_and_sends_to_jaeger(checkout):
    (endpoint,) = re.findall(r"#TRACES_ENDPOINT=(.*)", (checkout.path / ".env").read_text())
    checkout.set(COMPOSE_PROFILES="tracing")
    services, url = checkout.services(), urlsplit(endpoint)
    (mount,) = services[url.hostname]["volumes"]
    assert services[url.hostname]["command"] == ["--config", mount["target"]]
    config = yaml.safe_load(Path(mount["source"]).read_text())
    pipeline = config["service"]["pipelines"]["traces"]
    (receiver,), (exporter,) = pipeline["receivers"], pipeline["exporters"]
    assert config["receivers"][receiver]["protocols"]["http"]["endpoint"] == f"0.0.0.0:{url.port}"
    assert (
        "jaeger" in services[urlsplit(config["exporters"][exporter]["endpoint"]).hostname]["image"]
    )


@dataclass
class Running:
    host: Host
    containers: dict
    cli: Cli
    publishers: list
    sink: object

    @property
    def clone(self):
        return self.containers["spawner"].mapped("/workspace/app")


@pytest.fixture(scope="module")
def running(hosts_file, folder):
    checkout = Checkout.at(folder / "checkout")
    cli = remote_cli(folder, "http://localhost:8080", checkout.secrets["RELAY_OWNER_TOKEN"])
    publishers = [cli.json("nats-user", "create") for _ in range(2)]
    with served_project(folder / "git") as project, otlp_sink() as sink:
        checkout.set(".env.spawner", GIT_REPOSITORIES=f"app={project.repository}")
        checkout.set(".env.spawner", **project.credentials)
        checkout.set(COMPOSE_PROFILES="publishers", TRACES_ENDPOINT=sink.url)
        checkout.set(NATS_PUBLISHERS=", ".join(json.dumps(one["config"]) for one in publishers))
        services = checkout.services()
        containers = {name: container_of(name, one, folder) for name, one in services.items()}
        order = TopologicalSorter({n: one.get("depends_on", {}) for n, one in services.items()})
        order.prepare()
        with host_of(containers.values(), folder, hosts_file) as host:
            while names := order.get_ready():
                for name in names:
                    host.start(containers[name])
                for name in set(names) - {"nats-port"}:
                    host.wait_for(containers[name])
                order.done(*names)
            for name in published(services):
                (port,) = services[name]["ports"]
                host.forward(port["host_ip"], port["published"], f"{name}:{port['target']}")
            yield Running(host, containers, cli, publishers, sink)


def test_a_flow_gets_the_spawners_repository_and_login_and_is_traced(running, tmp_path):
    check_a_flow_runs(running.cli, running.clone, tmp_path)
    eventually(lambda: "invoke_workflow sample" in [span.name for span in running.sink.spans()])


def test_an_agent_reaches_the_gateway(running):
    check_an_agent_reaches_the_gateway(running.cli, running.clone)


async def test_a_publisher_gets_in_by_the_published_port_and_a_stranger_does_not(running):
    user = running.publishers[-1]
    signed_in = {name: user[name] for name in ("user", "password", "inbox_prefix")}
    client = await nats.connect("nats://localhost:4222", **signed_in)
    event = {"specversion": "1.0", "id": "1", "source": "/ci", "type": "build.done"}
    await client.request(user["publish"], json.dumps(event).encode(), timeout=30)
    await client.close()
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await nats.connect("nats://localhost:4222", allow_reconnect=False)
    headers = {"Authorization": f"Bearer {running.cli.variables['RELAY_TOKEN']}"}
    stored = httpx2.get(
        "http://localhost:8080/v1/events?type=build.done&follow=false",
        headers=headers | {"X-Relay-Workspace": user["workspace"]},
        trust_env=False,
    )
    assert '"/ci"' in stored.text


def test_jetstream_outlasts_a_reload(running, tmp_path):
    def facts():
        return httpx2.get("http://nats:8222/varz", trust_env=False).json()

    loaded = facts()["config_load_time"]
    running.host.processes["nats"].send_signal(signal.SIGHUP)
    eventually(lambda: facts()["config_load_time"] != loaded)
    flow = write_flow(tmp_path / "flow", "'a': step.script(run=['true'])")
    run = running.cli.json("run", flow, f"--cwd={running.clone}", RELAY_WORKSPACE="reloaded")
    assert run["status"] == "succeeded"


def test_a_service_ends_cleanly_on_sigterm_and_then_fails_its_health_check(running):
    spawner = running.containers["spawner"]
    running.host.processes["spawner"].terminate()
    assert running.host.processes["spawner"].wait(30) == 0
    assert not running.host.is_ready(spawner)
    running.host.start(spawner)
    running.host.wait_for(spawner)
