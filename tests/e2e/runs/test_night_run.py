"""A night's work on a real repository: Claude fixes three modules, and Codex reviews each fix."""

import json
from pathlib import Path

import pytest

from tests.support.agent_clis import clean_environment, fake_model
from tests.support.repositories import git, new_repository
from tests.support.stacks import WRITABLE_BY_CLAUDE, CleanCli, scratch_cli, write_flow
from tests.support.vendors import codex

pytestmark = [pytest.mark.full, pytest.mark.timeout(400)]

CLAUDE_CALL_USD = 0.0008
SMALL_BUDGET = 2.5 * CLAUDE_CALL_USD
SUMMARY = """\
3 failed: each, each[2].fix, notes
  each[2].fix: After 2 iterations, handoff.passed is false, and not true.
  notes: It ran past its timeout of 5 s, and was ended.
2 skipped because of each[2].fix: each[2].commit, each[2].review
"""
MODULES = ["add", "double", "halve"]
PROJECT = {
    "add.py": "def add(a, b):\n    return a - b\n",
    "double.py": "def double(a):\n    return a\n",
    "halve.py": "def halve(a):\n    return a\n",
    "check_add.py": "from add import add\nassert add(2, 3) == 5\n",
    "check_double.py": "from double import double\nassert double(4) == 8\n",
    "check_halve.py": "from halve import halve\nassert halve(4) == 2\n",
}
PREAMBLE = """
from typing import Literal

class Review(BaseModel):
    verdict: Literal["pass", "fail"]

MODULE = {"MODULE": {"from": "item"}}
CHECK = 'if python3 -B "check_$MODULE.py" >&2; then echo true; else echo false; fi'
"""
STEPS = """
    "each": step.map(
        over="input.modules",
        worktree={"key": {"from": "item"}},
        on_fail="continue",
        output={"handoff": "reviews"},
        body={
            "fix": step.loop(
                until={"from": "handoff.passed", "equals": True},
                max_iterations=2,
                body={
                    "edit": step.prompt(
                        prompt="Fix {{item}}.py{{#if summary}} again{{/if}}!",
                        context_from=["summary?"],
                        provider="claude",
                        permission_mode="edit",
                        output={"handoff": "summary", "schema": str},
                    ),
                    "check": step.script(
                        run=["sh", "-c", CHECK],
                        env=MODULE,
                        depends_on=["edit"],
                        output={"handoff": "passed", "schema": bool},
                    ),
                },
            ),
            "commit": step.script(run="git commit -qam Fix", depends_on=["fix"]),
            "review": step.prompt(
                prompt="Review {{item}}.py.",
                provider="codex",
                depends_on=["commit"],
                output={"handoff": "review", "schema": Review},
            ),
        },
    ),
    "notes": step.prompt(
        prompt="Write the notes.", provider="claude", timeout=5, on_fail="continue"
    ),
"""


def edit(prompt, module, old, new):
    """Rules by which Claude reads a module, and then changes it."""
    change = {"file_path": f"{module}.py", "old_string": old, "new_string": new}
    return [
        {"contains": prompt, "tool": "Read", "arguments": {"file_path": f"{module}.py"}},
        {"contains": f"\t    {old}\n", "tool": "Edit", "arguments": change},
    ]


@pytest.fixture
def project(tmp_path):
    repository = new_repository(tmp_path / "project", PROJECT)
    git(repository, "config", "user.name", "relay")
    git(repository, "config", "user.email", "relay@example.com")
    return repository


@pytest.fixture
def model(tmp_path):
    """It fixes `add` at once, `double` at the second try, and `halve` never."""
    (stalled := tmp_path / "stalled").touch()
    quoted = 'A good change gets {"verdict": "pass"}. This one has no test, so:\n'
    rules = [
        *edit("Fix add.py!", "add", "return a - b", "return a + b"),
        *edit("Fix double.py again!", "double", "return a", "return a * 2"),
        {"contains": "Review add.py", "text": '{"verdict": "pass"}'},
        {"contains": "Review double.py", "text": quoted + '{"verdict": "fail"}'},
        {"contains": "Write the notes", "text": "Too late.", "while_exists": str(stalled)},
    ]
    with fake_model(rules) as model:
        yield model
        stalled.unlink()


@pytest.fixture
def cli(model, tmp_path):
    env = clean_environment(tmp_path, model.url)
    env |= codex.point_at(model.url, Path(env["HOME"]))
    with scratch_cli(tmp_path, WRITABLE_BY_CLAUDE) as stack:
        stack.json("up")
        yield CleanCli(stack.home, env)


def test_the_budget_holds_and_the_summary_says_what_happened(cli, project, tmp_path):
    flow = write_flow(tmp_path / "flow", STEPS, preamble=PREAMBLE)
    options = ["--id", "night", "--billing", "api", "--cwd", project]
    options += ["--input", json.dumps({"modules": MODULES})]

    stopped = cli.json("run", flow, *options, "--max-budget-usd", SMALL_BUDGET, exits=7)

    # Each item may have had one call under way when the budget ran out.
    assert SMALL_BUDGET < stopped["cost_usd"] <= SMALL_BUDGET + len(MODULES) * CLAUDE_CALL_USD

    resumed = cli.run("resume", "night", "--max-budget-usd", 1)
    run = cli.json("show", "night")

    assert resumed.returncode == 0, resumed.stdout
    assert run["handoffs"]["reviews"] == [{"verdict": "pass"}, {"verdict": "fail"}, None]
    assert set(SUMMARY.splitlines()) <= set(resumed.stdout.splitlines())
    assert set(SUMMARY.splitlines()) <= set(cli.run("show", "night").stdout.splitlines())
    assert "3 failed: each, each[2].fix, notes; 2 skipped" in cli.run("runs").stdout
    assert run["cost_usd"] == cli.json("cost")["total"]["cost_usd"] < 1
    changed = {m: git(project, "diff", "--name-only", "main", f"relay/night-{m}") for m in MODULES}
    assert changed == {"add": "add.py", "double": "double.py", "halve": ""}
    assert "return a * 2" in git(project, "show", "relay/night-double:double.py")
    assert git(project, "status", "--porcelain") == ""
