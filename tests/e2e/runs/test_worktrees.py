"""Worktrees, and the modes of what steps make, with two spawners."""

import os
from pathlib import Path

import pytest

from relay import define_flow, step
from tests.support.repositories import git, new_repository
from tests.support.stacks import run_to_end, scratch_cli, sh

pytestmark = pytest.mark.xdist_group("worktrees")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with scratch_cli(tmp_path_factory.mktemp("worktrees")) as cli:
        before = os.umask(0o022)
        try:
            cli.json("up", "--replicas", "2")
        finally:
            os.umask(before)
        yield cli


@pytest.fixture
def repo(stack, _private_home, tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_HOME", str(stack.home.path))
    return new_repository(tmp_path / "repo", {"file": "committed"})


@pytest.mark.full
def test_spawners_make_worktrees_side_by_side(repo):
    commit = sh('echo " $N" >> file && git commit -qam Work', env={"N": {"from": "index"}})
    each = step.map(over="input", body={"commit": commit}, worktree={})
    flow = define_flow(name="sample", version="1", parallelism=12, steps={"each": each})
    run = run_to_end(flow, [None] * 12, cwd=repo, worktree=True, run_id="r")
    assert run.status == "succeeded", run.error
    made = [git(repo, "show", f"relay/r-each-{n}:file") for n in range(12)]
    assert made == [f"committed {n}" for n in range(12)]


def test_what_steps_make_has_ordinary_modes_though_the_home_is_private(repo, stack):
    flow = define_flow(name="sample", version="1", steps={"a": sh("touch new; mkdir folder")})
    run_to_end(flow, cwd=repo)
    (worktree,) = run_to_end(flow, cwd=repo, worktree=True).worktrees
    for folder in (repo, Path(worktree)):
        modes = [(folder / name).stat().st_mode & 0o777 for name in ("new", "folder")]
        assert modes == [0o644, 0o755]
    assert stack.home.path.stat().st_mode & 0o777 == 0o700


def test_a_run_over_http_has_its_base_fixed_by_the_spawner(repo, stack):
    steps = {
        "move": {"kind": "script", "run": ["git", "commit", "--allow-empty", "-m", "Later"]},
        "work": {"kind": "script", "run": ["true"], "worktree": {}, "depends_on": ["move"]},
    }
    base, env = git(repo, "rev-parse", "HEAD"), dict(os.environ)
    body = {"flow": {"name": "n", "version": "1", "steps": steps}, "options": {"cwd": str(repo)}}
    with stack.http() as http:
        answer = http.post("/v1/runs?wait=50", json=body | {"env": env, "env_source": "caller"})
    [branch] = answer.json()["result"]["worktrees"].values()
    assert git(repo, "rev-parse", branch) == base != git(repo, "rev-parse", "HEAD")


def test_a_purge_commits_the_work_in_a_worktree_and_frees_its_branch(repo, stack):
    flow = define_flow(name="sample", version="1", steps={"a": sh("echo unsaved > file")})
    run_to_end(flow, cwd=repo, worktree=True, run_id="purged")
    purge = stack.run("down", "--purge", "--yes")
    git(repo, "switch", "relay/purged")
    assert (repo / "file").read_text() == "unsaved\n"
    assert "committed on the branch relay/purged" in purge.stderr
    assert not (stack.home.path / "stack").exists()
