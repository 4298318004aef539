"""Both images, built by buildah on stand-ins for their bases. Programs run in a chroot."""

import json
import os
import re
import shutil
import ssl
import subprocess
import tomllib
from dataclasses import dataclass

import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from relay_cli.stack.state import Stack
from relay_platform.migrations.schema import REVISION
from relay_proto import __version__
from tests.deploy.tools import ROOT, SERVICES, TOOLS, attempt, output_of
from tests.support.stacks import descendants_with, write_flow

pytestmark = pytest.mark.timeout(1200)

PYTHON = "/opt/relay/bin/python"
BUNDLE = "/usr/local/share/host-certificates.pem"
ORPHAN = """
import os, subprocess, time
pid = subprocess.check_output(["sh", "-c", "sleep 0.1 >/dev/null & echo $!"], text=True).strip()
while os.path.exists(f"/proc/{pid}"):
    time.sleep(0.01)
print(open("/proc/1/comm").read())
"""


@dataclass
class Image:
    buildah: list
    container: str
    config: dict

    def command(self, *argv, **variables):
        env = [f"--env={name}={value}" for name, value in variables.items()]
        return [*self.buildah, "run", "--isolation=chroot", *env, self.container, "--", *argv]

    def run(self, *argv, **variables):
        return output_of(*self.command(*argv, **variables), stdin=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """With a store of its own, which holds the stand-ins."""
    folder = tmp_path_factory.mktemp("images")
    buildah = ["buildah", f"--root={folder / 'store'}", f"--runroot={folder / 'run'}"]
    base = output_of(*buildah, "from", "scratch")
    output_of(*buildah, "add", base, debian_with_python(), "/")
    # The build trusts whom this machine trusts, such as a proxy.
    output_of(*buildah, "copy", base, ssl.get_default_verify_paths().cafile, BUNDLE)
    trust = [f"--env={n}={BUNDLE}" for n in ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")]
    output_of(*buildah, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", *trust, base)
    output_of(*buildah, "commit", "--rm", base, "python-stand-in")
    node = output_of(*buildah, "from", "python-stand-in")
    output_of(*buildah, "copy", node, TOOLS / "node", "/usr/local")
    output_of(*buildah, "commit", "--rm", node, "node-stand-in")
    yield buildah
    output_of(*buildah, "rm", "--all")
    output_of(*buildah, "rmi", "--all", "--force")
    attempt("umount", folder / "store" / "overlay")
    shutil.rmtree(folder)


def debian_with_python():
    archive, draft = TOOLS / "debian.tar", TOOLS / "draft.tar"
    if not archive.exists():
        packages = "--include=python3,python3-venv,ca-certificates"
        output_of("mmdebstrap", "--quiet", "--variant=apt", packages, "bookworm", draft)
        draft.rename(archive)
    return archive


def build(buildah, name, *flags):
    output_of(
        *(*buildah, "build", "--isolation=chroot", "--pull-never", "--format=docker"),
        "--layers",
        "--build-arg=BASE=localhost/python-stand-in",
        "--build-arg=NODE_BASE=localhost/node-stand-in",
        *("--file=deploy/Dockerfile", f"--tag={name}", *flags, "."),
        cwd=ROOT,
    )
    described = json.loads(output_of(*buildah, "inspect", "--type=image", name))
    return Image(buildah, output_of(*buildah, "from", name), described["Docker"]["config"])


@pytest.fixture(scope="module")
def image(buildah):
    return build(buildah, "relay")


@pytest.fixture(scope="module")
def agents(buildah):
    return build(buildah, "relay-agents", "--target=agents")


def test_relay_runs_as_a_user_who_cannot_change_it(image):
    assert image.config["User"] == "10001:10001"
    assert image.run("id", "--user") == "10001"
    assert image.run("relay", "--version") == __version__
    folders = ["/home/relay", "/workspace", "/var/lib/relay"]
    writable = image.run("find", "/opt", "/usr/local", *folders, "-type", "d", "-writable")
    assert writable.split() == folders


def test_every_service_loads(image):
    script = (
        "from importlib.metadata import entry_points\n"
        "print(*(one.name for one in entry_points(group='relay.services') if one.load()))"
    )
    assert set(image.run(PYTHON, "-c", script).split()) == SERVICES


def test_it_holds_the_locked_versions_and_nothing_for_development(image):
    script = "import importlib.metadata as m\nfor d in m.distributions(): print(d.name, d.version)"
    lines = map(str.split, image.run(PYTHON, "-c", script).splitlines())
    installed = {(canonicalize_name(name), version) for name, version in lines}
    locked = re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    assert installed - set(locked) == {("relay-agents", __version__)}
    development = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["dev"]
    assert not {Requirement(one).name for one in development} & dict(installed).keys()
    assert image.run("sh", "-c", "command -v git node gcc; ls /opt") == "relay"


def test_the_build_uses_the_makefiles_uv():
    (version,) = re.findall(r"UV_VERSION := (\S+)", (ROOT / "Makefile").read_text())
    assert f"ARG UV_VERSION={version}\n" in (ROOT / "deploy" / "Dockerfile").read_text()


def test_the_entrypoint_reaps_orphans(image):
    root = output_of(*image.buildah, "mount", image.container)
    alone = ["unshare", "--pid", "--kill-child", "--mount-proc", f"--root={root}"]
    argv = [*alone, *image.config["Entrypoint"], PYTHON, "-c", ORPHAN]
    assert output_of(*argv, env={"PATH": "/usr/bin"}, timeout=30) == "tini"


def test_it_migrates_an_empty_database(image, relay):
    relay.sql("CREATE DATABASE empty")
    url = Stack.of(relay.home).database_url.rpartition("/")[0] + "/empty"
    said = image.run("relay", "migrate", "--json", RELAY_DATABASE_URL=url)
    assert json.loads(said) == {"revision": REVISION}


@pytest.mark.parametrize(
    ("program", "package"),
    [
        ("claude", "@anthropic-ai/claude-code"),
        ("codex", "@openai/codex"),
        ("gemini", "@google/gemini-cli"),
        ("opencode", "opencode-linux-x64"),
    ],
)
def test_each_agent_cli_has_the_version_that_the_tests_pin(agents, program, package):
    pins = json.loads((ROOT / "tests" / "agent_clis" / "package.json").read_text())
    version = (pins["dependencies"] | pins["optionalDependencies"])[package]
    assert version in agents.run("sh", "-c", f"HOME=$(mktemp -d) {program} --version").split()


def test_its_spawner_works_on_a_clone_as_its_own_user(agents, relay, tmp_path):
    agents.run("sh", "-c", "git init -q ~/origin && git -C ~/origin commit --allow-empty -m Begin")
    agents.run("relay-clone", "/workspace", GIT_REPOSITORIES="app=/home/relay/origin")
    stack = Stack.of(relay.home)
    serve = agents.command(
        *("relay", "serve", "spawner"),
        RELAY_DATABASE_URL=stack.database_url,
        RELAY_NATS_URL=stack.nats_url,
        RELAY_SECRET_KEY=stack.identity.secret_key,
        RELAY_GATEWAY_URL=stack.service_url("gateway"),
        RELAY_PORT=0,
        RELAY_SPAWNER_ID="image",
        RELAY_SPAWNER_POOL="image",
        RELAY_SPOOL_DIR="/var/lib/relay/spool",
        RELAY_WORK_DIR="/workspace/.relay",
    )
    script = "git commit -q --allow-empty -m Work && echo [$(id -u), $(git rev-list --count HEAD)]"
    step = f"'work': step.script(run=['sh', '-c', {script!r}], output={{'handoff': 'said'}})"
    flow, endpoint = write_flow(tmp_path / "flow", step), relay.home.endpoint()
    with subprocess.Popen(serve, stdin=subprocess.DEVNULL, env={"PATH": os.defpath}) as running:
        try:
            run = relay.json(
                *("run", flow, "--pool=image", "--cwd=/workspace/app", "--worktree"),
                RELAY_URL=endpoint.url,
                RELAY_TOKEN=endpoint.token,
            )
        finally:
            for process in descendants_with("spawner", psutil.Process(running.pid)):
                if (
                    process.name() == "relay"
                ):  # And not the helpers of buildah, which would kill it.
                    process.terminate()
    assert running.returncode == 0
    assert run["handoffs"] == {"said": [10001, 2]}
