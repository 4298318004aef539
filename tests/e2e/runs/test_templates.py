"""`relay new`, `relay graph`, and the bundled flows on the real stack."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from relay.home import Home
from relay_cli.commands.runs.new import EXAMPLES, Template
from tests.support.repositories import git, new_repository
from tests.support.stacks import Cli

TEMPLATES = get_args(Template)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield Cli(Home(tmp_path / "home"))
    assert not (tmp_path / "home").exists(), "No stack may be started"


@pytest.fixture
def repo(tmp_path):
    return new_repository(tmp_path / "repo", {"app.py": "LIMIT = 1\n"})


def scripted(relay, repo, example, *words, exits=0):
    flow = EXAMPLES / example
    return relay.json("run", flow, *words, "--provider", "scripted", cwd=repo, exits=exits)


def test_every_example_but_the_demo_is_a_template():
    assert {path.parent.name for path in EXAMPLES.glob("*/flow.py")} == {*TEMPLATES, "repo-report"}


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_new_flow_is_valid_and_passes_its_own_test(cli, template):
    made = cli.json("new", "flows/mine", "--template", template)
    source = (path for path in (EXAMPLES / template).rglob("*") if "cache" not in path.parent.name)
    assert len(made["files"]) == sum(map(Path.is_file, source))
    assert "test_mine_flow.py" in made["files"]
    assert "relay run flows/mine " in Path("flows/mine/README.md").read_text()

    Path("flows/mine/settings.json").write_text('{"provider": "scripted"}')
    checked = cli.json("validate", "flows/mine")
    assert (checked["name"], checked["warnings"]) == ("mine", [])

    tested = subprocess.run(
        [sys.executable, "-m", *shlex.split(made["next"][1])],
        env=cli.environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"),
        capture_output=True,
        text=True,
    )
    assert tested.returncode == 0, tested.stdout


def test_any_folder_names_the_flow_and_the_printed_command_runs_it(relay):
    name = '-it\'s "é" \\1 $HOME'
    printed = relay.run("new", "--", name).stdout
    command = next(line for line in printed.splitlines() if "relay run" in line)
    run = relay.json(*shlex.split(command)[1:])
    assert run["flow"] == name
    assert "No model wrote this" in Path(run["artifacts"]["note.md"]).read_text()


def test_new_writes_nothing_if_a_file_is_in_the_way(cli, tmp_path):
    Path("README.md").write_text("Mine")
    assert "already holds README.md" in cli.refusal("new", ".", exits=2)
    assert "Not a directory" in cli.refusal("new", "README.md/below", exits=2)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("README.md", "Mine")]

    Path("README.md").rename("notes.md")
    assert cli.json("new", ".")["name"] == tmp_path.name


def test_new_refuses_an_unknown_template_and_an_unusable_name(cli):
    assert "plan-build" in cli.refusal("new", "x", "--template", "nope", exits=2)
    assert "cannot name one" in cli.refusal("new", "two\nlines", exits=2)


def test_graph_prints_mermaid_alone_or_in_json(cli):
    chart = cli.run("graph", EXAMPLES / "starter").stdout
    assert (
        chart == 'flowchart TD\n    n1("outline: prompt")\n    n2("write: prompt")\n    n1 --> n2\n'
    )
    assert cli.json("graph", EXAMPLES / "starter")["mermaid"] == chart
    assert "flow.py" in cli.refusal("graph", "nowhere", exits=2)


def test_review_runs_on_the_stack(relay, repo):
    (repo / "app.py").write_text("LIMIT = 2\n")
    run = scripted(relay, repo, "review")
    assert len(run["handoffs"]["reviews"]) == 4
    assert "This review is scripted" in Path(run["artifacts"]["review.md"]).read_text()


def test_review_takes_no_flag_for_its_base(relay, repo):
    run = scripted(relay, repo, "review", "--base=--all", exits=1)
    assert "a --base that shares history" in run["error"]["message"]


def test_fix_tests_runs_on_the_stack(relay, repo):
    fails_twice = "echo >> runs; test $(wc -l < runs) = 3"
    run = scripted(relay, repo, "fix-tests", "--command", fails_twice)
    assert run["message"].startswith("The tests pass.")
    assert run["steps"]["repair[1].fix"]["status"] == "succeeded"


def test_plan_build_runs_on_the_stack(relay, repo):
    words = ["--goal", "Anything", "--check", "test -e app.py", "--id", "p"]
    assert scripted(relay, repo, "plan-build", *words, exits=75)["status"] == "paused"
    run = relay.json("answer", "p", "--answers", '{"approve": true}')
    branches = git(repo, "branch", "--list", "--format=%(refname:short)", "relay/*").split()
    assert branches == sorted(run["worktrees"].values()) == ["relay/p-first", "relay/p-second"]
    assert Path(run["artifacts"]["branches.md"]).read_text().count("Check: passed") == 2
