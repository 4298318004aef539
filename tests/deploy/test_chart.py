"""The Helm chart, on a real API server under restricted Pod Security.

Each service's environment is read by its own settings class.
"""

import json
import ssl
from pathlib import Path

import httpx2
import pytest
import yaml

from relay_cli.stack.nats_users import NatsUser
from relay_proto import __version__
from tests.deploy.cluster import CHART, RELEASE, api_server, restricted_namespace
from tests.deploy.containers import host_of
from tests.deploy.project import (
    check_a_flow_runs,
    check_an_agent_reaches_the_gateway,
    remote_cli,
    served_project,
)
from tests.deploy.tools import SERVICES, attempt

pytestmark = pytest.mark.timeout(300)

EVERYTHING = yaml.safe_load(Path(__file__).with_name("everything.yaml").read_text())
GENERATED = "relay-secrets"
OURS = {f"relay-{name}" for name in SERVICES - {"spawner"}} | {"relay-spawner-default"}


@pytest.fixture(scope="module")
def cluster(hosts_file, tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as env:
        yield env


@pytest.fixture
def namespace(cluster):
    return restricted_namespace(cluster)


@pytest.fixture(scope="module")
def defaults(cluster):
    namespace = restricted_namespace(cluster)
    namespace.admit(namespace.chart("template"))
    namespace.chart("install")
    return namespace.objects()


@pytest.fixture(scope="module")
def everything(cluster):
    namespace = restricted_namespace(cluster)
    ours = {key: key * 4 for key in ("secret-key", "owner-token", "metrics-token")}
    namespace.add_secret("ours", ours | {"nats-url": "tls://relay:dummy@a:4222,tls://b:4222"})
    namespace.add_secret("database", {"uri": "postgresql://relay:dummy@db/relay"})
    namespace.add_secret("logins", {"GIT_TOKEN": "dummy"})
    authority = ssl.create_default_context().get_ca_certs(binary_form=True)[0]
    namespace.add_secret("authority", {"ca.crt": ssl.DER_cert_to_PEM_cert(authority)})
    namespace.admit(namespace.chart("template", EVERYTHING))
    namespace.chart("install", EVERYTHING)
    return namespace.objects()


@pytest.fixture(params=["defaults", "everything"])
def installed(request):
    return request.getfixturevalue(request.param)


def settings_of(objects, folder):
    serving = [one for one in objects.containers(folder) if one.argv[:2] == ["relay", "serve"]]
    return {one.name.partition(".")[0]: one.settings() for one in serving}


def test_the_chart_has_the_releases_version_and_passes_lint(namespace):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    namespace.helm("lint", "--strict", CHART, "--set=image.repository=example.com/relay")


def test_with_no_cluster_to_ask_the_chart_generates_no_secrets(namespace):
    refused = namespace.chart("template", dry_run="client", run=attempt)
    assert (refused.returncode, "Set existingSecret" in refused.stderr) == (1, True)
    rendered = namespace.chart("template", {"existingSecret": "ours"}, dry_run="client")
    assert "Secret" not in {one["kind"] for one in yaml.safe_load_all(rendered) if one}


def test_the_namespace_refuses_what_is_not_restricted(namespace):
    manifests = namespace.chart("template").replace("runAsNonRoot: true", "runAsNonRoot: false")
    ran = namespace.admit(manifests, run=attempt)
    assert (ran.returncode, "violate PodSecurity" in ran.stderr) == (1, True)


def test_each_service_can_read_its_settings_and_has_time_to_drain(installed, tmp_path):
    settings = settings_of(installed, tmp_path)
    assert {pod.rpartition("-")[0] for pod in settings} >= OURS
    for pod, own in settings.items():
        spec = installed.templates[pod.rpartition("-")[0]]["spec"]
        assert spec["terminationGracePeriodSeconds"] > own.drain_seconds + 5
        assert [port["containerPort"] for port in spec["containers"][0]["ports"]] == [own.port]


def test_each_pod_is_probed_bounded_and_confined(installed):
    for name, template in installed.templates.items():
        spec = template["spec"]
        (container,) = spec["containers"]
        assert not spec["automountServiceAccountToken"], name
        assert not spec["enableServiceLinks"], name
        assert container["securityContext"]["readOnlyRootFilesystem"], name
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}, name
        assert "memory" in container["resources"]["limits"], name
        assert "readinessProbe" in container, name
        if name != "relay-postgres":
            assert container["livenessProbe"]["httpGet"]["path"] != "/readyz", name
            budget = installed.of("PodDisruptionBudget")[name]
            assert installed.selected(budget["spec"]["selector"]) == {name}
        if name in OURS:
            assert "command" not in container, "It would replace the entrypoint, which reaps."


def test_no_secret_is_in_a_manifest_an_argument_or_a_steps_environment(defaults, tmp_path):
    secrets = defaults.secret(GENERATED).values()
    others = json.dumps([one for one in defaults.items if one["kind"] != "Secret"])
    assert [secret for secret in secrets if secret in others] == []
    assert [leak for one in defaults.containers(tmp_path) for leak in one.leaks(secrets)] == []


def test_who_may_connect_to_whom(defaults):
    guarded, allowed = set(), {}
    for policy in (one["spec"] for one in defaults.of("NetworkPolicy").values()):
        if "Ingress" in policy["policyTypes"]:
            guarded |= (targets := defaults.selected(policy["podSelector"]))
            for rule in policy.get("ingress", []):
                peers = [defaults.selected(peer["podSelector"]) for peer in rule.get("from", [])]
                for target in targets:
                    (port,) = rule["ports"]
                    allowed[target, port["port"]] = set().union(*peers) if peers else "anyone"
    assert guarded == defaults.templates.keys()
    assert allowed == {
        ("relay-gateway", 8080): "anyone",
        ("relay-postgres", 5432): OURS,
        ("relay-nats", 4222): OURS,
        ("relay-nats", 6222): {"relay-nats"},
    }


def test_spawners_still_reach_a_gateway_that_is_closed_to_others(everything):
    (rule,) = everything.of("NetworkPolicy")["relay-gateway"]["spec"]["ingress"]
    spawners, *others = rule["from"]
    pools = {"relay-spawner-default", "relay-spawner-gpu"}
    assert everything.selected(spawners["podSelector"]) == pools
    assert others == EVERYTHING["networkPolicy"]["gatewayFrom"]


def test_existing_servers_and_secrets_replace_the_bundled_ones(everything, tmp_path):
    assert not {"relay-postgres", "relay-nats", GENERATED} & {
        one["metadata"]["name"] for one in everything.items
    }
    gateway = settings_of(everything, tmp_path)["relay-gateway-0"]
    assert gateway.database_url.get_secret_value() == "postgresql://relay:dummy@db/relay"
    assert (gateway.nats_replicas, Path(gateway.nats_ca_file).is_file()) == (3, True)
    assert str(gateway.public_url).rstrip("/") == "https://relay.example.com"
    assert {"relay.example.com", "relay.internal"} < set(gateway.allowed_hosts.split(","))
    (rule,) = everything.of("Ingress")["relay-gateway"]["spec"]["rules"]
    assert rule["http"]["paths"][0]["backend"]["service"]["name"] in everything.of("Service")


def test_spawners_have_their_own_ids_and_spools_and_their_pools_workspace(everything, tmp_path):
    pods = ["relay-spawner-default-0", "relay-spawner-default-1", "relay-spawner-gpu-0"]
    spawners = [settings_of(everything, tmp_path)[pod] for pod in pods]
    assert [one.spawner_id for one in spawners] == pods
    assert [one.spawner_pool for one in spawners] == ["default", "default", "gpu"]
    assert len({one.spool_dir for one in spawners}) == 3
    assert spawners[0].work_dir == spawners[1].work_dir != spawners[2].work_dir
    pools = everything.of("StatefulSet")
    for pool in pools.values():
        (claim,) = pool["spec"]["volumeClaimTemplates"]
        assert claim["metadata"]["name"] == "spool"
    on_one_node = [name for name in pools if "affinity" in everything.templates[name]["spec"]]
    assert on_one_node == ["relay-spawner-default"]
    scaled = [one["spec"] for one in everything.of("HorizontalPodAutoscaler").values()]
    targets = [(one["scaleTargetRef"]["kind"], one["scaleTargetRef"]["name"]) for one in scaled]
    assert targets == [("Deployment", "relay-gateway"), ("StatefulSet", "relay-spawner-gpu")]


def test_secrets_and_workspaces_outlast_an_upgrade_a_rollback_and_an_uninstall(namespace, defaults):
    def state():
        objects = namespace.objects()
        images = {n: one["spec"]["containers"][0]["image"] for n, one in objects.templates.items()}
        return images, objects.secret(GENERATED), set(objects.of("PersistentVolumeClaim"))

    namespace.chart("install")
    images, secrets, claims = state()
    assert not set(secrets.values()) & set(defaults.secret(GENERATED).values())
    namespace.add_secret(GENERATED, secrets := secrets | {"owner-token": "changed-by-hand" * 2})

    newer = {"image": {"repository": "example.com/relay", "tag": "9"}, "pools": {"gpu": {}}}
    namespace.chart("upgrade", newer)
    upgraded, *kept = state()
    assert upgraded["relay-gateway"] == "example.com/relay:9"
    assert upgraded["relay-spawner-gpu"] == "example.com/relay:9-agents"
    assert kept == [secrets, claims := claims | {"relay-spawner-gpu"}]
    namespace.helm("rollback", RELEASE)
    assert state() == (images, secrets, claims)
    namespace.helm("uninstall", RELEASE)
    assert state() == ({}, secrets, claims)
    namespace.chart("install")
    assert state() == (images, secrets, claims)

    namespace.kubectl("delete", "secret", GENERATED)
    assert f"The Secret {GENERATED} is gone" in namespace.chart("upgrade", run=attempt).stderr


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"postgres": {"bundled": False}}, "set postgres.urlSecret.name or existingSecret"),
        ({"ingress": {"enabled": True}}, "set ingress.host"),
        ({"nats": {"replicas": 2}}, "/nats/replicas"),
        ({"services": {"gateway": {"replica": 2}}}, "'replica' not allowed"),
        ({"pools": {"Big_One": {}}}, "Big_One"),
        ({"pools": {"p" * 40: {}}}, "Shorten the pool's name"),
        ({"pools": {"default": {"repositories": {"../up": "url"}}}}, "../up"),
    ],
)
def test_wrong_values_are_refused_by_name(namespace, values, said):
    ran = namespace.chart("template", values, run=attempt)
    assert (ran.returncode, said in ran.stderr) == (1, True), ran.stderr


def test_its_containers_work_together_on_a_nats_cluster(namespace, hosts_file, folder, tmp_path):
    with served_project(folder / "git") as project:
        namespace.add_secret("logins", project.credentials)
        namespace.add_secret(
            "publishers", {"users": json.dumps(NatsUser.new("team").config_entry())}
        )
        pool = {"envFromSecrets": ["logins"], "repositories": {"app": project.repository}}
        nats = {"replicas": 3, "publishersSecret": "publishers"}
        values = {"defaults": {"replicas": 1}, "pools": {"default": pool}, "nats": nats}
        namespace.chart("install", values)
        objects = namespace.objects()
        containers = objects.containers(folder)
        (clone,) = [one for one in containers if not one.check]
        spawners = [one for one in containers if one.argv[-1] == "spawner"]
        services = [one for one in containers if one.argv[0] == "relay" and one not in spawners]
        servers = [one for one in containers if not one.argv[0].startswith("relay")]
        with host_of(containers, folder, hosts_file) as host:
            for group in ([clone, *servers], [*services, *spawners]):
                for container in group:
                    host.start(container)
                for container in group:
                    host.wait_for(container)
            token = objects.secret(GENERATED)["owner-token"]
            cli = remote_cli(folder, "http://relay-gateway:8080", token)
            check_a_flow_runs(cli, clone.mapped("/workspace/app"), tmp_path)
            check_an_agent_reaches_the_gateway(cli, clone.mapped("/workspace/app"))
            monitor = "http://relay-nats:8222/jsz?accounts=true&streams=true&config=true"
            (account,) = httpx2.get(monitor, trust_env=False).json()["account_details"]
            assert [one["config"]["num_replicas"] for one in account["stream_detail"]] == [3, 3]
