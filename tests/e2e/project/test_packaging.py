"""Relay as users install it, outside the checkout. Only its dependencies are borrowed from here."""

import ast
import re
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from dataclasses import dataclass
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import get_args
from zipfile import ZipFile

import httpx2
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from relay.home import Home
from relay_cli.commands.runs.new import Template
from relay_platform.migrations.schema import REVISION
from tests.support.repositories import git
from tests.support.stacks import Cli

pytestmark = pytest.mark.xdist_group("packaging")

ROOT = Path(__file__).parents[3]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [
    file.parent
    for place in ("proto", "libs/*", "services/*")
    for file in ROOT.glob(f"{place}/relay*/__init__.py")
]
OFFLINE = ["--offline", "--no-index", "--no-cache", "--no-config", "--no-build-isolation"]


def uv(*words):
    subprocess.run([Path(sys.executable).with_name("uv"), "--quiet", *words], check=True)


def build(source, kind, folder):
    uv("build", source, f"--{kind}", "--out-dir", folder, "--python", sys.executable, *OFFLINE)
    return next(folder.glob("relay_agents-*"))


def files_in(wheel):
    with ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def install(requirement, venv):
    """Gives its site-packages. A folder named in a .pth file has its own .pth files left unread."""
    uv("venv", venv, "--python", sys.executable, "--no-config")
    [site] = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = [option for option in OFFLINE if option != "--offline"]  # It would refuse git.
    uv("pip", "install", requirement, "--python", venv, "--no-deps", *options)
    return site


@dataclass
class InstalledCli(Cli):
    venv: Path | None = None

    def run(self, *args, cwd=None, **variables):
        return subprocess.run(
            [self.venv / "bin" / "relay", *args],
            env=self.environment(**variables),
            cwd=cwd or self.venv.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(ROOT, "wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    site = install(wheel, folder / "venv")
    where = "import relay_cli; print(relay_cli.__file__)"
    found = subprocess.check_output([folder / "venv/bin/python", "-P", "-c", where], text=True)
    assert Path(found.strip()).is_relative_to(site)
    cli = InstalledCli(Home(folder / "home"), {"RELAY_WORKSPACE": "installed"}, folder / "venv")
    yield cli
    cli.json("down", "--purge", "--yes")


def test_the_wheel_has_every_file_of_every_package_and_the_licence(wheel):
    sources = {
        str(file.relative_to(package.parent))
        for package in PACKAGES
        for file in package.rglob("*")
        if file.is_file() and not re.search(r"/(__pycache__|\.\w+_cache)/", str(file))
    }
    shipped = files_in(wheel)
    assert {name for name in shipped if ".dist-info/" not in name} == sources
    assert {f"{package.name}/py.typed" for package in PACKAGES} <= sources
    [licence] = [text for name, text in shipped.items() if name.endswith("licenses/LICENSE")]
    assert b"Apache License" in licence


def test_all_that_the_wheel_imports_is_declared(wheel):
    imported = set()
    for name, source in files_in(wheel).items():
        if name.endswith(".py") and not name.endswith("/test_flow.py"):  # Users run those.
            for node in ast.walk(ast.parse(source)):
                match node:
                    case ast.Import(names):
                        imported |= {alias.name.partition(".")[0] for alias in names}
                    case ast.ImportFrom(str(module)):
                        imported.add(module.partition(".")[0])
    declared = {Requirement(line).name for line in PROJECT["project"]["dependencies"]}
    covered = {
        module
        for module, distributions in packages_distributions().items()
        if declared.intersection(map(canonicalize_name, distributions))
    }
    ours = {package.name for package in PACKAGES}
    assert imported - sys.stdlib_module_names - ours - covered == set()


@pytest.mark.full
def test_an_sdist_and_a_git_url_give_the_files_of_the_wheel(wheel, tmp_path):
    sdist, shipped = build(ROOT, "sdist", tmp_path / "sdist"), files_in(wheel)
    assert files_in(build(sdist, "wheel", tmp_path / "wheel")) == shipped

    # A repository of its own has the changes that are not committed here yet.
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "source", filter="data")
    [source] = (tmp_path / "source").iterdir()
    for words in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        git(source, *words)
    site = install(f"relay-agents @ git+{source.as_uri()}", tmp_path / "venv")
    differing = [name for name, content in shipped.items() if (site / name).read_bytes() != content]
    assert [Path(name).name for name in differing] == ["RECORD"]


@pytest.mark.full
def test_the_demo_runs_on_a_migrated_database_and_shows_in_the_console(installed, tmp_path):
    run = installed.json("demo", "--yes", cwd=tmp_path)
    assert run["status"] == "succeeded"
    assert installed.sql("select version_num from alembic_version") == REVISION

    with installed.http() as http:
        link = http.post("/v1/console-links").json()["url"]
    with httpx2.Client(base_url=http.base_url, trust_env=False, timeout=60) as browser:
        assert browser.get(link).status_code == 303
        page = browser.get(f"/ui/installed/runs/{run['run_id']}")
        assert "repo-report" in page.text
        files = re.findall(r'(?:href|src)="([^"]*/static/[^"]*)"', page.text)
        assert {browser.get(file).status_code for file in files} == {200}


@pytest.mark.full
def test_new_writes_each_template(installed):
    for template in get_args(Template):
        made = installed.json("new", template, "--template", template)
        assert "define_flow" in Path(made["path"], "flow.py").read_text()
        assert "replies.json" in made["files"]
