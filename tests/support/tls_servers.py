"""A Postgres and a NATS cluster on loopback that take only TLS, with certificates made here."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from relay.home import Home
from relay_cli.stack import ports, postgres
from relay_cli.stack.binaries import NATS_SERVER
from relay_cli.stack.layout import StackLayout
from tests.support.scratch_servers import scratch_servers
from tests.support.stacks import eventually

HOST = "localhost"
"""The only name in a certificate. The same servers, called 127.0.0.1, do not match it."""
NODES = ("a", "b", "c")


def write_certificate(path, authority=None):
    """Self-signed, unless the path of an `authority` is given. Its key goes beside it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    issuer, signing_key = name, key
    if authority:
        issuer = x509.load_pem_x509_certificate(authority.read_bytes()).subject
        pem_key = authority.with_suffix(".key").read_bytes()
        signing_key = serialization.load_pem_private_key(pem_key, None)
    certificate = (
        x509.CertificateBuilder(issuer, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=not authority, path_length=None), critical=True)
        .sign(signing_key, hashes.SHA256())
    )
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(certificate.public_bytes(pem))
    path.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted)
    )
    return path


@contextmanager
def tls_postgres(folder, certificate):
    """Gives its URL, with no parameters, and that of a NATS beside it that has no TLS."""
    with scratch_servers(Home(folder / "home")) as servers:
        data = postgres.cluster_path(servers.stack)
        for source, name in ((certificate, "crt"), (certificate.with_suffix(".key"), "key")):
            copy = Path(shutil.copy(source, data / f"server.{name}"))
            os.chown(copy, data.stat().st_uid, data.stat().st_gid)
            copy.chmod(0o600)
        (data / "postgresql.auto.conf").write_text("ssl = on\n")
        (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        servers.stop("postgres")
        servers.start("postgres")
        yield servers.stack.database_url.replace("127.0.0.1", HOST), servers.stack.nats_url


@dataclass
class Cluster:
    password: str
    ports: dict[str, int]
    nodes: dict[str, subprocess.Popen]

    def url(self, *nodes):
        """Of these, or of all. Only the first has the credentials."""
        first, *others = (f"{HOST}:{self.ports[node]}" for node in nodes or NODES)
        login = f"relay:{quote(self.password, safe='')}"
        return ",".join([f"tls://{login}@{first}", *(f"tls://{other}" for other in others)])


@contextmanager
def nats_cluster(folder, certificate):
    names = [*NODES, *(f"{node}-route" for node in NODES)]
    chosen = ports.assign(StackLayout(Home(folder)), names, {})
    cluster = Cluster(f"{secrets.token_hex(8)}@,/", chosen, {})
    with ExitStack() as running:
        for node in NODES:
            (config := folder / f"{node}.conf").write_text(_config(cluster, node, certificate))
            argv = [NATS_SERVER.require().path, "--config", config, "--log", f"{node}.log"]
            cluster.nodes[node] = running.enter_context(subprocess.Popen(argv, cwd=folder))
            running.callback(cluster.nodes[node].kill)
        eventually(lambda: any("metadata leader" in f.read_text() for f in folder.glob("*.log")))
        yield cluster


@contextmanager
def nats_with(folder, config):
    """The URL of a lone server, with no TLS."""
    (folder / "nats.conf").write_text(f'listen: "127.0.0.1:-1"\n{config}\n')
    argv = [NATS_SERVER.require().path, "--config", "nats.conf", "--ports_file_dir", "."]
    with subprocess.Popen(argv, cwd=folder) as server:
        try:
            ports = eventually(lambda: "".join(f.read_text() for f in folder.glob("*.ports")))
            yield json.loads(ports)["nats"][0]
        finally:
            server.kill()


def _config(cluster, node, certificate):
    routes = {name: f"127.0.0.1:{cluster.ports[f'{name}-route']}" for name in NODES}
    config = {
        "server_name": node,
        "listen": f"127.0.0.1:{cluster.ports[node]}",
        "tls": {"cert_file": str(certificate), "key_file": str(certificate.with_suffix(".key"))},
        "authorization": {"user": "relay", "password": cluster.password},
        "jetstream": {"store_dir": node},
        "cluster": {
            "name": "relay",
            "listen": routes[node],
            "routes": [f"nats://{route}" for name, route in routes.items() if name != node],
        },
    }
    return json.dumps(config, indent=2)
