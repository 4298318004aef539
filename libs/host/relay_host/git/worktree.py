"""Makes one git worktree on the right branch, and is safe to kill at any point.

`WorktreeBranch` chooses the branch: a new one, or the one that has the worktree's earlier work.
After each attempt, the branch and its commit are recorded in `<git dir>/relay/worktrees/`. So a
worktree that has been removed comes back with its commits, whatever its branch is called by then,
or else its step fails.

`GitWorktree` makes the folder. A marker file, `<folder>+making`, exists from before git starts
until git has finished. No step enters a folder that has the marker, so only such a folder is ever
deleted. Meanwhile `<git dir>/relay/lock` is held, because git trips over a half-added worktree.
"""

import asyncio
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from relay_host.files import write_atomically
from relay_host.git.repository import Repository
from relay_host.processes.launcher import Launcher
from relay_host.processes.threads import run_to_completion
from relay_proto.jsontext import clean
from relay_proto.model import Model
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.values import CreatedWorktree


class _BranchRecord(Model):
    """What is stored about one worktree's branch."""

    branch: str
    commit: str | None = None
    """The commit at which the last attempt left the branch."""
    owner: str | None = None
    """Tells the run that made the worktree from a later run with the same id and folder."""


class BranchChoice(NamedTuple):
    """The branch that a worktree is to be made on."""

    branch: str
    start: str | None
    """The commit to make the branch at, or None if it exists."""


@dataclass(frozen=True)
class WorktreeBranch:
    """Keeps track of the branch that holds one worktree's work. Its methods block."""

    repository: Repository
    path: Path
    """The worktree's folder."""
    owner: str | None = None
    """Identifies the run. A fork or an agent has none, and accepts any record of its folder."""
    follows_renames: bool = True

    @property
    def name(self) -> str:
        """The branch that was last recorded, or else the default, `relay/<folder name>`."""
        record = self._read()
        return record.branch if record else f"relay/{self.path.name}"

    def choose(self, base: str) -> BranchChoice:
        """Pick and record the branch for a new worktree. A new branch starts at `base`.

        Raise `StepFailureError` if earlier work has been lost, or if someone else has the name.
        """
        branches = self.repository.branches()
        record = self._read()
        commit = record.commit if record else None
        if record and (branch := self._find_branch_with_work(record, branches)):
            choice = BranchChoice(branch, None)
        else:
            choice = BranchChoice(self._new_name(branches), commit or base)
        self._write(choice.branch, commit)
        return choice

    def note_progress(self) -> str:
        """Record the worktree's current branch and commit, and return the branch."""
        # With no `.git`, git would answer for whatever repository lies around the folder.
        if (self.path / ".git").exists():
            with suppress(StepFailureError, OSError):
                inside = Repository.around(self.path, self.repository.env)
                self._write(inside.current_branch() or self.name, inside.head())
        return self.name

    def forget(self) -> None:
        """Delete the record, once the worktree has been removed for good."""
        self._record_file.unlink(missing_ok=True)
        self._claim_file.unlink(missing_ok=True)

    def _find_branch_with_work(self, record: _BranchRecord, branches: set[str]) -> str | None:
        """Return the branch that has the recorded commit.

        Return None if the branch is gone and no work with it, as after a merge.
        """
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
        """Name a new branch `relay/x`, or `relay-x` if a branch such as `relay` is in the way."""
        folded = {branch.casefold() for branch in branches}  # Some disks ignore case.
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

    def _read(self) -> _BranchRecord | None:
        with suppress(FileNotFoundError, ValidationError):
            record = _BranchRecord.model_validate_json(self._record_file.read_bytes())
            is_of_another_run = self.owner and record.owner and self.owner != record.owner
            return None if is_of_another_run else record
        with suppress(FileNotFoundError):
            if self._claim_file.read_bytes() == os.fsencode(self.path):
                return _BranchRecord(branch=f"relay/{self.path.name}")
        return None

    def _write(self, branch: str, commit: str | None) -> None:
        before = self._read()
        owner = self.owner or (before.owner if before else None)
        record = _BranchRecord(branch=clean(branch), commit=commit, owner=owner)
        if record != before:
            write_atomically(self._record_file, record.encode(), self._record_file.parent)

    @property
    def _record_file(self) -> Path:
        name = sha256(os.fsencode(self.path)).hexdigest()[:24]
        return self.repository.git_dir / "relay" / "worktrees" / name

    @property
    def _claim_file(self) -> Path:
        """The file that release 0.1.0 wrote in place of a record. It names the branch's folder."""
        return self.repository.git_dir / "relay" / "branches" / self.path.name


LOCK_POLL_SECONDS = 0.05
"""The lock is polled, because a wait inside `flock` could be neither cancelled nor timed out."""
MAKING_SUFFIX = "+making"


class EnteredWorktree(NamedTuple):
    """A worktree that is ready to work in."""

    made: CreatedWorktree
    cwd: Path
    """The folder in the worktree that matches the original working directory."""
    branch: WorktreeBranch

    async def leave(self) -> CreatedWorktree:
        """Record where an attempt has left the worktree, whose branch it may have renamed."""
        name = await run_to_completion(self.branch.note_progress)
        return CreatedWorktree(branch=name, path=self.made.path)


@dataclass(frozen=True)
class GitWorktree:
    """The folder of one worktree, which may not exist yet."""

    repository: Repository
    path: Path
    branch: WorktreeBranch

    @property
    def _marker(self) -> Path:
        return self.path.with_name(self.path.name + MAKING_SUFFIX)

    def is_ready(self) -> bool:
        """Return whether git has finished making the worktree."""
        # Check in this order: the marker is made before `.git`, and removed after the last file.
        return (self.path / ".git").exists() and not self._marker.exists()

    def enter(self) -> EnteredWorktree:
        """Return the place to work in. The worktree must be ready."""
        # Git stores no empty folder, and the working directory may hold nothing that is committed.
        cwd = self.path / self.repository.subfolder
        cwd.mkdir(parents=True, exist_ok=True)
        made = CreatedWorktree(branch=self.branch.name, path=clean(str(self.path)))
        return EnteredWorktree(made, cwd, self.branch)

    async def make(self, base: Callable[[], str], launcher: Launcher) -> None:
        """Make the worktree unless it is ready. `base` returns the commit for a new branch."""
        async with _file_lock(self.repository.git_dir / "relay" / "lock") as lock:
            if self.is_ready():
                return
            branch, start = await run_to_completion(lambda: self._prepare(base()))
            git = partial(self._run_git, launcher, lock, branch)
            target = ["-b", branch, str(self.path), start] if start else [str(self.path), branch]
            add = partial(git, self.repository.folder, "worktree", "add", "--quiet")
            if filter_folders := await run_to_completion(self.repository.filter_folders):
                await add("--no-checkout", *target)
                await run_to_completion(lambda: self._prepare_checkout(filter_folders))
                await git(self.path, "checkout", "-qf", "--no-recurse-submodules", branch, "--")
            else:
                await add(*target)
            self._marker.unlink()

    async def _run_git(
        self, launcher: Launcher, lock: int, branch: str, cwd: Path, *args: str
    ) -> None:
        """Run a git command that may take long, through the launcher, so that it can be ended."""
        output = bytearray()
        async with launcher.launch(
            ["git", *args],
            cwd=cwd,
            env=self.repository.env,
            on_stdout=output.extend,
            on_stderr=output.extend,
            # Git holds the lock too, so if this process is killed, nobody starts while git writes.
            pass_fds=[lock],
        ) as git:
            code = await git.wait()
        if code:
            raise StepFailureError(
                f"Git cannot make a worktree on the branch {branch}. Mend this, then "
                f"resume the run:\n{output[-2000:].decode(errors='replace').strip()}"
            )

    def _prepare(self, base: str) -> BranchChoice:
        """Choose the branch, and remove what an earlier try left. A branch keeps its commits."""
        self._clear_folder()
        choice = self.branch.choose(base)
        self._clear_registration()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._marker.touch()
        return choice

    def _prepare_checkout(self, filter_folders: list[Path]) -> None:
        """Link the filters' folders into the worktree's git dir, where git-crypt looks for keys."""
        inside = Repository.around(self.path, self.repository.env)
        for folder in filter_folders:
            with suppress(FileExistsError):
                (inside.own_git_dir / folder.name).symlink_to(folder)
        # From a branch with no commit, `post-checkout` is told what `git worktree add` tells it.
        inside.git("symbolic-ref", "HEAD", f"refs/heads/relay{MAKING_SUFFIX}")

    def _clear_folder(self) -> None:
        if self._marker.exists():
            shutil.rmtree(self.path, ignore_errors=True)
            branch_lock = self.repository.git_dir / "refs" / "heads" / f"{self.branch.name}.lock"
            # In a reftable repository, `refs/heads` is a file.
            with suppress(FileNotFoundError, NotADirectoryError):
                branch_lock.unlink()
        elif self.path.exists() and any(self.path.iterdir()):
            raise StepFailureError(
                f"{self.path} has lost its .git file, so it is no longer a worktree. "
                "Move the folder away, then resume the run."
            )

    def _clear_registration(self) -> None:
        # `git worktree prune` would also forget the user's own, such as one on an unplugged disk.
        for link in list(self.repository.git_dir.glob("worktrees/*/gitdir")):
            with suppress(FileNotFoundError):
                target = link.parent / os.fsdecode(link.read_bytes()).removesuffix("\n")
                if os.path.normpath(target) == str(self.path / ".git"):
                    shutil.rmtree(link.parent)


@asynccontextmanager
async def _file_lock(path: Path) -> AsyncIterator[int]:
    """Hold an exclusive lock on the file, and provide its descriptor."""
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(LOCK_POLL_SECONDS)
        try:
            yield file.fileno()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A daemon that a hook started may still have it open.
