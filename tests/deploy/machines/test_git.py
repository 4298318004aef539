"""Worktrees with git-crypt, and in a reftable repository, which needs git 2.45 or later."""

import os

import pytest

from relay import create_orchestrator
from tests.deploy.tools import TOOLS
from tests.support.repositories import git, new_repository
from tests.support.stacks import flow_of, sh

COMMIT = "git add -A && git commit -qm Work"


@pytest.fixture
def relay(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(TOOLS / "machines/git-2/bin"), prepend=os.pathsep)
    return create_orchestrator(run_dir=tmp_path / "runs")


@pytest.mark.parametrize("key", ["default", "team"])
async def test_a_git_crypt_repository_is_unlocked_in_the_worktree(relay, tmp_path, key):
    repo = new_repository(tmp_path / "repo", {"file": ""})
    named = key != "default"
    git(repo, "crypt", "init", *(["--key-name", key] if named else []))
    name = f"git-crypt-{key}" if named else "git-crypt"
    (repo / ".gitattributes").write_text(f"secret filter={name} diff={name}\n")
    (repo / "secret").write_text("plain")
    git(repo, "add", "--all")
    git(repo, "commit", "--message=Add a secret")
    flow = flow_of(a=sh(f"printf ' text' >> secret && {COMMIT} && git show HEAD:secret > ../raw"))
    run = await relay.run(flow, cwd=repo, worktree=True, run_id="r")
    assert (run.status, run.error) == ("succeeded", None)
    assert next(tmp_path.glob("runs/**/raw")).read_bytes().startswith(b"\0GITCRYPT")
    git(repo, "merge", "relay/r")
    assert (repo / "secret").read_text() == "plain text"


async def test_a_reftable_repository_resumes_after_a_failed_checkout_and_a_rename(
    relay, tmp_path, monkeypatch
):
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    repo = new_repository(tmp_path / "repo", {"file": ""})
    assert git(repo, "rev-parse", "--show-ref-format") == "reftable"
    (hook := repo / ".git/hooks/post-checkout").write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    flow = flow_of(
        a=sh(f"touch work && {COMMIT}"), b=sh('test -n "$GO" -a -e work', depends_on=["a"])
    )
    assert (await relay.run(flow, cwd=repo, worktree=True, run_id="r")).error.step == "a"
    hook.unlink()
    failed = await relay.resume("r")
    assert failed.error.step == "b", failed.error
    git(repo, "worktree", "remove", *failed.worktrees)
    git(repo, "branch", "--move", "relay/r", "feature")
    run = await relay.resume("r", env={"GO": "1"})
    assert (run.status, list(run.worktrees.values())) == ("succeeded", ["feature"])
