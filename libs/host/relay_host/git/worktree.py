"""Which branch a worktree is made on: a new one, or the one that has its earlier work.

After each attempt, the worktree's branch and commit are written down in the repository's git dir.
So a worktree that has been removed comes back with its commits, whatever its branch is called by
then, or its step fails.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from relay_harness.steps.attempts.unpacking import place
from relay_host.git.repository import Repository
from relay_proto.jsontext import clean
from relay_proto.model import Model
from relay_proto.runs.failures import StepFailureError


class _Record(Model):
    branch: str
    commit: str | None = None
    """Where the last attempt left it."""
    owner: str | None = None
    """Tells its run from a later one with the same id and folder."""


class Choice(NamedTuple):
    branch: str
    start: str | None
    """The commit to make the branch at, or None if it exists."""


@dataclass(frozen=True)
class WorktreeBranch:
    repository: Repository
    path: Path
    """The worktree's folder."""
    owner: str | None = None
    """Stands for the run. A fork or an agent has none, and takes any record of its folder."""
    follows_renames: bool = True

    @property
    def name(self) -> str:
        record = self._read()
        return record.branch if record else f"relay/{self.path.name}"

    def choose(self, base: str) -> Choice:
        """Pick the branch for a worktree that is about to be made, and write that down."""
        branches, record = self.repository.branches(), self._read()
        commit = record.commit if record else None
        if record and (branch := self._branch_with_its_work(record, branches)):
            choice = Choice(branch, None)
        else:
            choice = Choice(self._new_name(branches), commit or base)
        self._write(choice.branch, commit)
        return choice

    def note_progress(self) -> str:
        """Write down the worktree's branch and commit as they are, and give the branch."""
        # With no `.git`, git would answer for whatever repository lies around the folder.
        if (self.path / ".git").exists():
            with suppress(StepFailureError, OSError):
                inside = Repository.around(self.path, self.repository.env)
                self._write(inside.current_branch() or self.name, inside.head())
        return self.name

    def forget(self) -> None:
        self._record_file.unlink(missing_ok=True)
        self._claim_file.unlink(missing_ok=True)

    def _branch_with_its_work(self, record: _Record, branches: set[str]) -> str | None:
        """Give None if the branch is gone and no work with it, as after a merge."""
        candidates = [record.branch] if record.branch in branches else []
        if self.follows_renames:
            candidates += self.repository.branches_renamed_from(record.branch)
        for branch in candidates:
            if not record.commit or self.repository.has_on_branch(record.commit, branch):
                return branch
        if not record.commit:
            return None
        if candidates:
            raise StepFailureError(
                f"The branch {candidates[0]} has lost the commit {record.commit[:12]}, which has "
                f"this run's work. Restore it with `git branch --force {candidates[0]} "
                f"{record.commit[:12]}`, or take the branch as it is with `git worktree add "
                f"--force '{self.path}' {candidates[0]}`. Then resume the run."
            )
        if not self.repository.has_on_any_ref(record.commit):
            raise StepFailureError(
                f"The branch {record.branch} is gone, and no other has this run's work. Restore "
                f"it with `git branch {record.branch} {record.commit[:12]}` and resume the run, "
                "or start a new run."
            )
        return None

    def _new_name(self, branches: set[str]) -> str:
        """Git cannot have both `relay` and `relay/x`, so such a repository gets `relay-x`."""
        folded = {branch.casefold() for branch in branches}  # As some disks do.
        name = f"relay/{self.path.name}"
        if "relay" in folded or any(other.startswith(f"{name.casefold()}/") for other in folded):
            name = f"relay-{self.path.name}"
        # People choose ids, so another workspace's run, or a person, may have used the name.
        if name in branches:
            raise StepFailureError(
                f"The branch {name} exists, and this run did not make it. "
                "Rename it and resume the run, or start a run with another id."
            )
        return name

    def _read(self) -> _Record | None:
        with suppress(FileNotFoundError, ValidationError):
            record = _Record.model_validate_json(self._record_file.read_bytes())
            is_anothers = self.owner and record.owner and self.owner != record.owner
            return None if is_anothers else record
        with suppress(FileNotFoundError):
            if self._claim_file.read_bytes() == os.fsencode(self.path):
                return _Record(branch=f"relay/{self.path.name}")
        return None

    def _write(self, branch: str, commit: str | None) -> None:
        before = self._read()
        owner = self.owner or (before.owner if before else None)
        record = _Record(branch=clean(branch), commit=commit, owner=owner)
        if record != before:
            place(self._record_file, record.encode(), self._record_file.parent)

    @property
    def _record_file(self) -> Path:
        name = sha256(os.fsencode(self.path)).hexdigest()[:24]
        return self.repository.git_dir / "relay" / "worktrees" / name

    @property
    def _claim_file(self) -> Path:
        """What release 0.1.0 wrote in place of a record: the folder that a branch was made for."""
        return self.repository.git_dir / "relay" / "branches" / self.path.name
