"""Asking git about a repository. These calls block, and change nothing."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from relay_proto.failures import StepFailureError

_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")


def without_redirects(env: Mapping[str, str]) -> dict[str, str]:
    """A git hook has these set, and they would send git from a worktree to the caller's files."""
    return {name: value for name, value in env.items() if name not in _REDIRECTS}


@dataclass(frozen=True)
class Repository:
    """As it is seen from one folder in it."""

    folder: Path
    git_dir: Path
    """The one that all its worktrees share."""
    subfolder: str
    """The way from its top to `folder`."""
    env: Mapping[str, str] = field(repr=False)

    @classmethod
    def around(cls, folder: Path, env: Mapping[str, str]) -> Self:
        env = without_redirects(env)
        git_dir = _git(folder, env, "rev-parse", "--path-format=absolute", "--git-common-dir")
        subfolder = _git(folder, env, "rev-parse", "--show-prefix")
        return cls(folder, Path(git_dir).resolve(), subfolder, env)

    def head(self) -> str:
        try:
            return _git(self.folder, self.env, "rev-parse", "--verify", "HEAD^{commit}")
        except StepFailureError:
            raise StepFailureError(
                f"A worktree starts from a commit, and the repository at {self.folder} has none "
                "yet. Make one."
            ) from None

    def has_branch(self, branch: str) -> bool:
        return bool(_git(self.folder, self.env, "for-each-ref", f"refs/heads/{branch}"))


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
        said = ran.stderr.decode(errors="replace").strip()
        raise StepFailureError(
            f"A worktree needs a git repository, and git cannot use {folder} as one. "
            f"Name a folder in a repository. Git said:\n{said}"
        )
    return os.fsdecode(ran.stdout).removesuffix("\n")
