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
