"""Runs git in a repository, and answers the questions that worktrees raise. These calls block."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from relay_proto.runs.failures import StepFailureError

_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")
_HEADS = "refs/heads/"


class GitCommandFailed(StepFailureError):
    """Git ran, and exited with an error."""

    def __init__(self, folder: Path, stderr: str) -> None:
        super().__init__(f"Git failed in {folder}. Mend this, then try again:\n{stderr}")
        self.stderr = stderr


def without_git_redirects(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` without `GIT_DIR` and its like.

    A git hook has these set, and they would send git from a worktree to the caller's own files.
    """
    return {name: value for name, value in env.items() if name not in _REDIRECTS}


@dataclass(frozen=True)
class Repository:
    """A repository, as it is seen from one folder in one of its checkouts."""

    folder: Path
    git_dir: Path
    """The git dir that all worktrees of the repository share."""
    own_git_dir: Path
    """The git dir of this checkout, which holds its `HEAD`."""
    subfolder: str
    """The path from the top of the checkout to `folder`."""
    env: Mapping[str, str] = field(repr=False)

    @classmethod
    def around(cls, folder: Path, env: Mapping[str, str]) -> Self:
        """Return the repository that contains `folder`, or raise `StepFailureError`."""
        env = without_git_redirects(env)
        try:
            git_dir = _git(folder, env, "rev-parse", "--path-format=absolute", "--git-common-dir")
            own_git_dir = _git(folder, env, "rev-parse", "--absolute-git-dir")
            subfolder = _git(folder, env, "rev-parse", "--show-prefix")
        except GitCommandFailed as error:
            raise StepFailureError(
                f"A worktree needs a git repository, and git cannot use {folder} as one. "
                f"Name a folder in a repository. Git said:\n{error.stderr}"
            ) from None
        return cls(folder, Path(git_dir).resolve(), Path(own_git_dir).resolve(), subfolder, env)

    def git(self, *args: str) -> str:
        """Run git in `folder` and return its output, or raise `GitCommandFailed`."""
        return _git(self.folder, self.env, *args)

    def succeeds(self, *args: str) -> bool:
        """Run a git command that answers with its exit code, and return whether that was 0."""
        try:
            self.git(*args)
        except GitCommandFailed:
            return False
        return True

    def head(self) -> str:
        """Return the commit of `HEAD`, or raise `StepFailureError` if there is none yet."""
        try:
            return self.git("rev-parse", "--verify", "HEAD^{commit}")
        except GitCommandFailed:
            raise StepFailureError(
                f"A worktree starts from a commit, and the repository at {self.folder} has none "
                "yet. Make one."
            ) from None

    def current_branch(self) -> str | None:
        """Return the branch that is checked out, or None if `HEAD` is detached."""
        return self.git("branch", "--show-current") or None

    def branches(self) -> set[str]:
        """Return the names of the local branches."""
        listed = self.git("for-each-ref", "--format=%(refname)", _HEADS)
        return {ref.removeprefix(_HEADS) for ref in listed.split("\n") if ref}

    def branches_renamed_from(self, branch: str) -> list[str]:
        """Find the branches that once had this name, by their reflogs, which survive a rename."""
        wanted = f"--grep-reflog=renamed {_HEADS}{branch} to "
        search = ("--walk-reflogs", "--branches", "--fixed-strings", wanted)
        entries = self.git("log", *search, "--no-show-signature", "--format=%gD")
        refs = (entry.rpartition("@{")[0] for entry in entries.split("\n") if entry)
        return list(dict.fromkeys(ref.removeprefix(_HEADS) for ref in refs))

    def has_on_branch(self, commit: str, branch: str) -> bool:
        """Return whether the branch contains the commit."""
        return self.succeeds("merge-base", "--is-ancestor", commit, _HEADS + branch)

    def has_on_any_ref(self, commit: str) -> bool:
        """Return whether the commit exists, and some branch, tag or other ref contains it."""
        exists = self.succeeds("cat-file", "-e", commit)
        return exists and bool(self.git("for-each-ref", "--count=1", "--contains", commit))

    def filter_folders(self) -> list[Path]:
        """Find the folders in the git dir that are named after a filter, such as `git-crypt`."""
        names = self.git("config", "--list", "--name-only").split("\n")
        filters = [name.split(".")[1] for name in names if name.startswith("filter.")]
        found = {}
        for folder in (*self.git_dir.iterdir(), *self.own_git_dir.iterdir()):
            # With a named key, git-crypt's filter is `git-crypt-<key>`.
            if folder.is_dir() and any(
                f"{name}-".startswith(f"{folder.name}-") for name in filters
            ):
                found[folder.name] = folder.resolve()
        return list(found.values())


def _git(folder: Path, env: Mapping[str, str], *args: str) -> str:
    try:
        result = subprocess.run(
            ["git", "-C", folder, *args], env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise StepFailureError(
            f"A worktree needs git, which cannot be run: {error.strerror}. Install it on the PATH."
        ) from None
    if result.returncode:
        raise GitCommandFailed(folder, result.stderr.decode(errors="replace").strip())
    return os.fsdecode(result.stdout).removesuffix("\n")
