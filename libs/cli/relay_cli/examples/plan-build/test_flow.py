"""Run with `pytest`. It needs git, but no server and no network, and calls no model."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from relay import ProviderRegistry, create_orchestrator
from relay.testing import InvocationResponse, MockProvider


def git(folder, *words):
    return subprocess.check_output(["git", "-C", folder, *words], text=True).strip()


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A repository with one commit, which takes nothing from your own git settings."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    folder = tmp_path / "repo"
    folder.mkdir()
    (folder / "app.py").write_text("LIMIT = 1\n")
    git(folder, "init", "--initial-branch=main")
    git(folder, "config", "user.name", "test")
    git(folder, "config", "user.email", "test@example.com")
    git(folder, "add", ".")
    git(folder, "commit", "--message=Begin")
    return folder


def plan(request, context):
    ids = ["api", "docs"] if "Add docs too" in request.prompt else ["api"]
    tasks = [{"id": id, "title": f"Add {id}", "brief": "Do it.", "files": [id]} for id in ids]
    return InvocationResponse(text=json.dumps({"approach": "", "assumptions": [], "tasks": tasks}))


def build(request, context):
    task_id = re.search(r'<task id="(\w+)">', request.prompt)[1]
    (context.cwd / task_id).write_text("Built\n")
    return InvocationResponse(text='{"summary": "It was missing.", "left_undone": []}')


def plan_and_build(folder, *answers, check=""):
    """Run the flow in `folder`, give each answer at its next pause, and return the run."""
    providers = ProviderRegistry()
    providers.register(MockProvider({"plan": plan, "build": build}))
    relay = create_orchestrator(providers=providers, run_dir=folder.parent / "runs")
    flow = Path(__file__).parent
    run_input = {"goal": "An API", "check": check}
    run = asyncio.run(relay.run(flow, run_input, cwd=folder, flag_provider="mock", run_id="r"))
    for answer in answers:
        run = asyncio.run(relay.answer(run.run_id, answer))
    return run


def test_nothing_is_built_before_approval(repo):
    run = plan_and_build(repo)

    assert run.status == "paused", run.error
    assert "api: Add api" in run.asks[0].message
    assert git(repo, "branch", "--list", "relay/*") == ""


def test_each_task_of_the_revised_plan_is_committed_on_its_own_branch(repo):
    run = plan_and_build(repo, {"approve": False, "feedback": "Add docs too"}, {"approve": True})

    assert run.status == "succeeded", run.error
    for id in ("api", "docs"):
        assert git(repo, "log", "--format=%s", f"main..relay/r-{id}") == f"Add {id}"
        assert git(repo, "diff", "--name-only", "main", f"relay/r-{id}") == id
        assert f"`relay/r-{id}`" in Path(run.artifacts["branches.md"]).read_text("utf-8")
    assert git(repo, "status", "--porcelain") == ""


def test_a_branch_that_fails_the_check_fails_the_run(repo):
    run = plan_and_build(repo, {"approve": True}, check="test ! -e api")

    assert (run.status, run.exit_code) == ("failed", 1)
    assert "Check: FAILED" in Path(run.artifacts["branches.md"]).read_text("utf-8")


def test_outside_a_repository_nothing_is_planned(tmp_path):
    (tmp_path / "plain").mkdir()

    run = plan_and_build(tmp_path / "plain")

    assert (run.exit_code, run.handoffs) == (2, {})
