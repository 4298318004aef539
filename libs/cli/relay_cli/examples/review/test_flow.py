"""Run with `pytest`. It needs git, but no server and no network, and calls no model."""

import asyncio
import json
import os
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


def review(repo, severities, **run_input):
    """Run the flow with a finding of each severity. Return the run, and each step's prompt."""
    prompts = {}
    found = [
        {
            "severity": severity,
            "file": "app.py",
            "line": 1,
            "title": "Bad",
            "evidence": "e",
            "fix": "f",
        }
        for severity in severities
    ]

    def replying(reply):
        def respond(request, context):
            prompts[context.step_id] = request.prompt
            return InvocationResponse(text=json.dumps(reply))

        return respond

    responses = {
        "inspect": replying({"angle": "any", "findings": found}),
        "merge": replying({"summary": "It moves a limit.", "findings": found, "dismissed": []}),
    }
    providers = ProviderRegistry()
    providers.register(MockProvider(responses))
    relay = create_orchestrator(providers=providers, run_dir=repo.parent / "runs")
    run = asyncio.run(relay.run(Path(__file__).parent, run_input, cwd=repo, flag_provider="mock"))
    return run, prompts


def test_each_angle_sees_the_whole_change_and_the_merge_sees_each_angle(repo):
    git(repo, "switch", "--create", "work")
    (repo / "app.py").write_text("LIMIT = 2\n")
    git(repo, "commit", "--all", "--message=Raise the limit")
    (repo / "new.py").touch()

    run, prompts = review(repo, ["minor"], base="main", angles=["speed", "naming"])

    assert run.status == "succeeded", run.error
    for index, angle in enumerate(["speed", "naming"]):
        prompt = prompts[f"angles[{index}].inspect"]
        assert all(text in prompt for text in (f"**{angle}**", "+LIMIT = 2", "new.py"))
    assert prompts["merge"].count('"Bad"') == 2


def test_a_blocker_heads_the_report_and_fails_the_run(repo):
    (repo / "app.py").write_text("LIMIT = 0\n")

    run, _ = review(repo, ["minor", "blocker"])

    assert (run.status, run.exit_code) == ("failed", 1)
    report = Path(run.artifacts["review.md"]).read_text("utf-8")
    assert report.index("## blocker: Bad\n\n`app.py:1`") < report.index("## minor")


def test_with_no_change_no_agent_is_called(repo):
    run, prompts = review(repo, [])

    assert (run.status, prompts) == ("succeeded", {})
