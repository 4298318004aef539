"""Asking git about a repository. These calls block."""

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

    def __init__(self, folder: Path, said: str) -> None:
        super().__init__(f"Git failed in {folder}. Mend this, then try again:\n{said}")
        self.said = said


def without_git_redirects(env: Mapping[str, str]) -> dict[str, str]:
    """A git hook has these set, and they would send git from a worktree to the caller's files."""
    return {name: value for name, value in env.items() if name not in _REDIRECTS}


@dataclass(frozen=True)
class Repository:
    """A repository, as it is seen from one folder in one of its checkouts."""

    folder: Path
    git_dir: Path
    """The one that all its worktrees share."""
    own_git_dir: Path
    """That of this checkout, which holds its `HEAD`."""
    subfolder: str
    """The way from its top to `folder`."""
    env: Mapping[str, str] = field(repr=False)

    @classmethod
    def around(cls, folder: Path, env: Mapping[str, str]) -> Self:
        env = without_git_redirects(env)
        try:
            git_dir = _git(folder, env, "rev-parse", "--path-format=absolute", "--git-common-dir")
            own_git_dir = _git(folder, env, "rev-parse", "--absolute-git-dir")
            subfolder = _git(folder, env, "rev-parse", "--show-prefix")
        except GitCommandFailed as error:
            raise StepFailureError(
                f"A worktree needs a git repository, and git cannot use {folder} as one. "
                f"Name a folder in a repository. Git said:\n{error.said}"
            ) from None
        return cls(folder, Path(git_dir).resolve(), Path(own_git_dir).resolve(), subfolder, env)

    def git(self, *words: str) -> str:
        """Run git in `folder`, and give what it printed. Raises `GitCommandFailed`."""
        return _git(self.folder, self.env, *words)

    def succeeds(self, *words: str) -> bool:
        """Run a git command that answers with its exit code."""
        try:
            self.git(*words)
        except GitCommandFailed:
            return False
        return True

    def head(self) -> str:
        try:
            return self.git("rev-parse", "--verify", "HEAD^{commit}")
        except GitCommandFailed:
            raise StepFailureError(
                f"A worktree starts from a commit, and the repository at {self.folder} has none "
                "yet. Make one."
            ) from None

    def current_branch(self) -> str | None:
        return self.git("branch", "--show-current") or None

    def branches(self) -> set[str]:
        listed = self.git("for-each-ref", "--format=%(refname)", _HEADS)
        return {ref.removeprefix(_HEADS) for ref in listed.split("\n") if ref}

    def branches_renamed_from(self, branch: str) -> list[str]:
        """Find them by their reflogs, which a branch takes along through every rename."""
        wanted = f"--grep-reflog=renamed {_HEADS}{branch} to "
        entries = self.git(
            *("log", "--walk-reflogs", "--branches", "--fixed-strings", wanted),
            *("--no-show-signature", "--format=%gD"),
        )
        refs = (entry.rpartition("@{")[0] for entry in entries.split("\n") if entry)
        return list(dict.fromkeys(ref.removeprefix(_HEADS) for ref in refs))

    def has_on_branch(self, commit: str, branch: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", commit, _HEADS + branch)

    def has_on_any_ref(self, commit: str) -> bool:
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


def _git(folder: Path, env: Mapping[str, str], *words: str) -> str:
    try:
        ran = subprocess.run(
            ["git", "-C", folder, *words], env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise StepFailureError(
            f"A worktree needs git, which cannot be run: {error.strerror}. Install it on the PATH."
        ) from None
    if ran.returncode:
        raise GitCommandFailed(folder, ran.stderr.decode(errors="replace").strip())
    return os.fsdecode(ran.stdout).removesuffix("\n")
