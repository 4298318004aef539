"""What is saved before a spawner's folders are deleted."""

import os
import shutil
import subprocess

import pytest

from relay_host.git.cleanup import COMMIT_MESSAGE, has_unsaved_work, save_work
from tests.support.repositories import git, new_repository


@pytest.fixture
def repo(tmp_path):
    return new_repository(tmp_path / "repo", {"file": "committed", ".gitignore": "ignored"})


@pytest.fixture
def tree(repo, tmp_path):
    git(repo, "worktree", "add", "-b", "relay/r", path := tmp_path / "work/worktrees/w.r/repo/r")
    return path


def save(tmp_path):
    return list(save_work(tmp_path / "work", tmp_path / "kept", os.environ))


def shell(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)


def test_changes_are_committed_whatever_hooks_and_settings_say(repo, tree, tmp_path, monkeypatch):
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}")
    git(repo, "config", "user.useConfigOnly", "true")
    git(repo, "config", "commit.gpgSign", "true")
    git(repo, "config", "status.showUntrackedFiles", "no")
    (hook := repo / ".git/hooks/pre-commit").write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    shell(tree, "echo new > new; touch ignored")
    [said] = save(tmp_path)
    assert "on the branch relay/r" in said
    assert git(repo, "show", "--format=%s", "--name-only", "relay/r") == f"{COMMIT_MESSAGE}\n\nnew"
    assert not tree.exists()
    git(repo, "switch", "relay/r")


@pytest.mark.parametrize("is_half_made", [False, True])
def test_a_clean_or_half_made_worktree_gets_no_commit(repo, tree, tmp_path, is_half_made):
    if is_half_made:
        shell(tree, "rm file; touch ../r+making")
    assert save(tmp_path) == []
    assert git(repo, "rev-parse", "relay/r") == git(repo, "rev-parse", "main")
    assert str(tree) not in git(repo, "worktree", "list")


def test_work_on_a_detached_head_gets_a_branch(repo, tree, tmp_path):
    shell(tree, "git switch --detach; echo new > file; git commit -am Work")
    [said] = save(tmp_path)
    assert git(repo, "show", f"{said.split()[-1].rstrip('.')}:file") == "new"


@pytest.mark.parametrize(
    "trouble", ["rm .git", "git init inner; touch inner/work", "no repository"]
)
def test_a_worktree_whose_work_cannot_be_committed_is_kept(repo, tree, tmp_path, trouble):
    (tree / "file").write_text("changed")
    if trouble == "no repository":
        shutil.rmtree(repo)
    else:
        shell(tree, trouble)
    [said], [kept] = save(tmp_path), (tmp_path / "kept").iterdir()
    assert (str(kept) in said, (kept / "file").read_text()) == (True, "changed")


@pytest.mark.parametrize(
    ("script", "unsaved"),
    [
        ("touch ignored ../notes", False),
        ("touch new", True),
        ("git commit --allow-empty -m Work", True),
        ("git commit --allow-empty -m Work; git push origin HEAD:other", False),
        ("echo new > file; git stash", True),
        ("git worktree add ../../elsewhere", True),
    ],
)
def test_a_working_folder_is_kept_if_a_clone_in_it_has_unsaved_work(
    repo, tmp_path, script, unsaved
):
    git(repo, "clone", repo, clone := tmp_path / "work/folders/w.r/clone")
    shell(clone, script)
    assert has_unsaved_work(clone.parent, os.environ) == unsaved
    save(tmp_path)
    assert bool(list(tmp_path.glob("kept/w.r.*/clone/file"))) == unsaved
