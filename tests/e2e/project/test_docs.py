"""Every example in the docs runs, page by page, in a new git repository.

A block with a title is a file. A `python` block is a program. In a `console` block, each command
must exit as its comment says, and print the lines under it, in which figures may differ.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agent_clis import write_launcher
from tests.support.scripted_relay import scripted_relay
from tests.support.stacks import WRITABLE_BY_CLAUDE, forked_relay, scratch_cli

pytestmark = pytest.mark.xdist_group("docs")

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*?)(?: +# (?:exits with (\d+))?.*)?\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
WALK_THROUGH = ROOT / "docs" / "planrelay-walkthrough.md"
FIRST_READ = {"README.md", "flows.md", "testing.md", "adding.md"}
"""The pages whose examples run in `make test`. The others run in `make test-full`."""
FIGURES = r"\d+\.\d+s|\$\d+\.\d+|\b[0-9a-f]{8,}\b"
"""Times, costs, and ids that are generated."""
CARRIED = "URL|ID|CODE|TOKEN"
NEW_REPOSITORY = "git init -q && git commit -q --allow-empty -m 'Begin'"


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    with scratch_cli(tmp_path_factory.mktemp("docs"), WRITABLE_BY_CLAUDE) as cli:
        yield cli


def has_examples(page):
    return any(kind in ("python", "console") for kind, _, _ in BLOCK.findall(page.read_text()))


@pytest.fixture
def env(page, cli, tmp_path, tmp_path_factory, monkeypatch):
    """The page that runs agents has the pinned CLIs, the scripted model, and nothing else."""
    if page != WALK_THROUGH:
        yield cli.environment(NO_PROXY="127.0.0.1", RELAY_WORKSPACE=page.stem)
        return
    monkeypatch.setenv("RELAY_WORKSPACE", page.stem)
    cli.json("up")
    cli.home.settings_file.write_text('{"billing": "api"}')
    with scripted_relay(tmp_path_factory.mktemp("agents"), tmp_path):
        yield cli.environment(RELAY_WORKSPACE=page.stem)
    cli.home.settings_file.unlink()


EXAMPLES = [
    pytest.param(page, id=page.name, marks=[] if page.name in FIRST_READ else [pytest.mark.full])
    for page in filter(has_examples, PAGES)
]


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_work(page, env, tmp_path, tmp_path_factory):
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    if page.name != "README.md":  # That one runs the installed command.
        write_launcher((programs := tmp_path_factory.mktemp("bin")) / "relay", forked_relay(env))
        env["PATH"] = f"{programs}:{env['PATH']}"
    (variables := tmp_path_factory.mktemp("shell") / "variables").touch()

    def shell(command, exits=0):
        # Each command has a shell of its own, so its variables are carried to the next.
        script = f'. "$0"\n{command}\ncode=$?; set | grep -E "^({CARRIED})=" > "$0"; exit $code'
        ran = subprocess.run(
            ["sh", "-c", script, variables],
            cwd=tmp_path,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert ran.returncode == exits, f"$ {command}\n{ran.stdout}"
        return ran.stdout

    shell(NEW_REPOSITORY)
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title or kind == "python":
            file = tmp_path / (title or "example.py")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            if not title:
                shell("python example.py")
        elif kind == "console":
            for command, exits, shown in COMMAND.findall(text):
                printed = without_figures(shell(command, int(exits or 0)))
                for line in without_figures(shown).splitlines():
                    assert line in printed, f"$ {command}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def without_figures(text):
    """A column is as wide as the longest step that has shown so far."""
    return re.sub(r"(?<=\S)  +", "  ", re.sub(FIGURES, "0", text))
