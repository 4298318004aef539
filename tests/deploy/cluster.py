"""A real kube-apiserver with no nodes, and the containers that its objects describe."""

import json
import os
import re
import secrets
import subprocess
from base64 import b64decode
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.deploy.containers import Container, volume
from tests.deploy.tools import PROGRAMS, ROOT, attempt, output_of
from tests.support.stacks import eventually

CHART = ROOT / "deploy" / "helm" / "relay"
RELEASE = "relay"
KINDS = "deploy,sts,svc,secret,pvc,sa,pdb,hpa,netpol,ing"


@dataclass
class Namespace:
    name: str
    env: dict

    def kubectl(self, *args, run=output_of, **options):
        return run("kubectl", "--namespace", self.name, *args, env=self.env, **options)

    def helm(self, *args, run=output_of, **options):
        return run("helm", "--namespace", self.name, *args, env=self.env, **options)

    def chart(self, verb, values=None, run=output_of, dry_run="server"):
        values = {"image": {"repository": "registry.example.com/relay"}, **(values or {})}
        flags = ["--values=-", f"--dry-run={dry_run}"] if verb == "template" else ["--values=-"]
        return self.helm(verb, RELEASE, CHART, *flags, input=json.dumps(values), run=run)

    def admit(self, manifests, run=output_of):
        """Pod Security only warns of a workload whose pods it will refuse."""
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", *flags, "--filename=-", input=manifests, run=run)

    def add_secret(self, name, data):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        self.kubectl("apply", "--filename=-", input=json.dumps(secret | {"stringData": data}))

    def objects(self):
        return Objects(json.loads(self.kubectl("get", KINDS, "--output=json"))["items"])


@dataclass
class Objects:
    items: list

    def of(self, *kinds):
        return {one["metadata"]["name"]: one for one in self.items if one["kind"] in kinds}

    @property
    def templates(self):
        workloads = self.of("Deployment", "StatefulSet")
        return {name: one["spec"]["template"] for name, one in workloads.items()}

    def selected(self, selector):
        return {n for n, one in self.templates.items() if selects(selector, one["metadata"])}

    def secret(self, name):
        return {k: b64decode(v).decode() for k, v in self.of("Secret")[name]["data"].items()}

    def containers(self, folder):
        """As a kubelet would start them, so all that they refer to must exist."""
        return [
            container
            for name, workload in self.of("Deployment", "StatefulSet").items()
            for number in range(workload["spec"]["replicas"])
            for container in self._pod(f"{name}-{number}", workload, folder)
        ]

    def _pod(self, pod, workload, folder):
        spec = workload["spec"]["template"]["spec"]
        assert spec["serviceAccountName"] in self.of("ServiceAccount")
        volumes = {one["name"]: self._volume(pod, one, folder) for one in spec["volumes"]}
        for claim in workload["spec"].get("volumeClaimTemplates", []):
            volumes[claim["metadata"]["name"]] = volume(folder, pod, claim["metadata"]["name"])
        for one in [*spec.get("initContainers", []), *spec["containers"]]:
            mounts = {
                mount["mountPath"]: volumes[mount["name"]] / mount.get("subPath", "")
                for mount in one["volumeMounts"]
            }
            for path in mounts.values():
                path.mkdir(exist_ok=True)
            argv, check = [*one.get("command", []), *one.get("args", [])], _check(one)
            names = self._hostnames(pod, workload) if check else []
            yield Container(f"{pod}.{one['name']}", argv, self._env(pod, one), mounts, names, check)

    def _hostnames(self, pod, workload):
        names = []
        for name, service in self.of("Service").items():
            if workload["metadata"]["name"] in self.selected(
                {"matchLabels": service["spec"].get("selector")}
            ):
                governs = workload["spec"].get("serviceName") == name
                names += [name, f"{pod}.{name}"] if governs else [name]
        return names

    def _volume(self, pod, source, folder):
        if claim := source.get("persistentVolumeClaim"):
            assert claim["claimName"] in self.of("PersistentVolumeClaim")
            return volume(folder, claim["claimName"])
        path = volume(folder, pod, source["name"])
        if secret := source.get("secret"):
            for item in secret["items"]:
                (path / item["path"]).write_text(self.secret(secret["secretName"])[item["key"]])
        return path

    def _env(self, pod, container):
        env = {}
        for source in container.get("envFrom", []):
            env |= self.secret(source["secretRef"]["name"])
        for one in container["env"]:
            match one.get("valueFrom"):
                case {"secretKeyRef": {"name": name, "key": key}}:
                    value = self.secret(name)[key]
                case {"fieldRef": {"fieldPath": "metadata.name"}}:
                    value = pod
                case _:
                    value = re.sub(r"\$\((\w+)\)", lambda named: env[named[1]], one["value"])
            env[one["name"]] = value
        return env


def _check(container):
    match container.get("readinessProbe"):
        case {"exec": {"command": command}}:
            return command
        case {"httpGet": {"port": port, "path": path}}:
            ports = {one["name"]: one["containerPort"] for one in container["ports"]}
            return f"{ports[port]}{path}"
    return None


def selects(selector, metadata):
    labels = metadata["labels"]
    return selector["matchLabels"].items() <= labels.items() and all(
        {"Exists": one["key"] in labels, "In": labels.get(one["key"]) in one.get("values", [])}[
            one["operator"]
        ]
        for one in selector.get("matchExpressions", [])
    )


@contextmanager
def api_server(folder):
    """Gives the environment in which kubectl and helm use it."""
    token, key, etcd = secrets.token_hex(), folder / "accounts.key", "http://127.0.0.1:2379"
    output_of("openssl", "genrsa", "-out", key, "2048")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    (folder / "config").chmod(0o600)
    env = {"PATH": f"{PROGRAMS}:{os.defpath}", "HOME": str(folder)}
    env["KUBECONFIG"] = str(folder / "config")
    store = ["etcd", "--unsafe-no-fsync", f"--listen-client-urls={etcd}"]
    store += [f"--advertise-client-urls={etcd}"]
    server = [
        *("kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={folder}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
        *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
        *("--service-account-issuer=https://localhost", f"--service-account-key-file={key}"),
        f"--service-account-signing-key-file={key}",
    ]
    with ExitStack() as cleanup:
        log = cleanup.enter_context((folder / "log").open("w"))
        for argv in (store, server):
            process = subprocess.Popen(argv, cwd=folder, env=env, stdout=log, stderr=log)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
        eventually(lambda: not attempt("kubectl", "get", "--raw=/readyz", env=env).returncode, 120)
        yield env


def restricted_namespace(env):
    namespace = Namespace(f"test-{secrets.token_hex(4)}", env)
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    metadata = {"name": namespace.name, "labels": labels}
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    namespace.kubectl("create", "--filename=-", input=json.dumps(manifest))
    return namespace
