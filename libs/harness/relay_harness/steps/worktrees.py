"""The git worktrees of a run and its forks. The first step that needs one makes it.

    <worktrees>/<repository>/<name>          the worktree, on the branch relay/<name>
    <worktrees>/<repository>/<name>+making   there from before git starts until it has finished
    <git dir>/relay/lock                     held meanwhile: git trips over a half-added worktree
    <git dir>/relay/branches/<name>          the folder that the branch was made for

No step enters a folder that is marked `+making`, so only such a folder is ever deleted.
"""

import asyncio
import fcntl
import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from relay_flows import ids
from relay_flows.run.bodies import checkout
from relay_harness.processes.launcher import Launcher
from relay_harness.processes.threads import to_the_end
from relay_harness.steps.repositories import Repository
from relay_proto.failures import StepFailureError
from relay_proto.flow import WorkStep
from relay_proto.jsontext import clean
from relay_proto.runs.terms import Assignment, Checkout, MadeWorktree

LOCK_POLL_SECONDS = 0.05
"""A wait inside `flock` could be neither cancelled nor timed out."""
_PLAIN_KEY = re.compile(r"(?=.{1,64}\Z)[a-z0-9_]+([.-][a-z0-9_]+)*(?<!\.lock)")


def name_for(lineage: str, key: str | None) -> str:
    """Valid in a ref and as a folder, and distinct for each key, even on a disk that folds case.

    Only a key that had to be changed has `--` in it, before a hash of the original.
    """
    if key is None:
        return lineage
    if not _PLAIN_KEY.fullmatch(key):
        words = "-".join(re.findall(r"[A-Za-z0-9_]+", key))[:48].rstrip("-")
        key = f"{words}--{_digest(key.encode(errors='surrogatepass'))}"
    return f"{lineage}-{key}"


def checkout_for(
    step: WorkStep, assignment: Assignment, values: Mapping[str, Any]
) -> Checkout | None:
    """The step's own, or else that of the item which it is part of."""
    of_item, id = assignment.worktree, assignment.step
    if not step.worktree:
        return of_item
    own = checkout(step.worktree, values, "-".join([ids.path_of(id), *ids.indexes_of(id)]))
    return Checkout(repo=own.repo or (of_item and of_item.repo), key=own.key)


class Entered(NamedTuple):
    made: MadeWorktree
    cwd: Path


class Worktrees:
    def __init__(self, folder: Path, cwd: Path, env: Mapping[str, str]) -> None:
        self._folder, self._cwd, self._env = folder, cwd, env
        self._repositories: dict[Path, Repository] = {}

    async def enter(
        self, assignment: Assignment, wanted: Checkout | None, launcher: Launcher
    ) -> Entered:
        """The worktree that is `wanted`, or else the run's own."""
        repository = await self._repository(wanted.repo if wanted else None)
        tree = self._tree(repository, name_for(assignment.lineage, wanted.key if wanted else None))
        if not tree.is_ready():
            base = repository
            if wanted and assignment.options.worktree:
                base = await self._base_within_run(repository, assignment, launcher)
            await tree.make(base, launcher)
        return tree.enter()

    async def enter_named(self, name: str, repo: str | None, launcher: Launcher) -> Entered:
        """One that belongs to no run."""
        tree = self._tree(await self._repository(repo), name)
        await tree.make(tree.repository, launcher)
        return tree.enter()

    async def _base_within_run(
        self, repository: Repository, assignment: Assignment, launcher: Launcher
    ) -> Repository:
        """The run's own worktree stands in for the run's repository, and for no other."""
        if repository.git_dir != (await self._repository(None)).git_dir:
            return repository
        own = await self.enter(assignment, None, launcher)
        return await asyncio.to_thread(Repository.around, own.cwd, self._env)

    async def _repository(self, repo: str | None) -> Repository:
        folder = self._cwd / os.path.expanduser(repo or "")  # noqa: PTH111 (never raises)
        if folder not in self._repositories:
            found = await asyncio.to_thread(Repository.around, folder, self._env)
            self._repositories[folder] = found
        return self._repositories[folder]

    def _tree(self, repository: Repository, name: str) -> "_Tree":
        parent = self._folder.resolve() / _digest(os.fsencode(repository.git_dir))
        return _Tree(repository, parent / name)


@dataclass(frozen=True)
class _Tree:
    repository: Repository
    path: Path

    @property
    def branch(self) -> str:
        return f"relay/{self.path.name}"

    @property
    def _making(self) -> Path:
        return self.path.with_name(f"{self.path.name}+making")

    def is_ready(self) -> bool:
        # In this order: the mark comes before `.git` does, and goes after the last file.
        return (self.path / ".git").exists() and not self._making.exists()

    def enter(self) -> Entered:
        # Git has no empty folders, and the run's may hold nothing that is committed.
        (cwd := self.path / self.repository.subfolder).mkdir(parents=True, exist_ok=True)
        return Entered(MadeWorktree(branch=self.branch, path=clean(str(self.path))), cwd)

    async def make(self, base: Repository, launcher: Launcher) -> None:
        async with _locked(self.repository.git_dir / "relay" / "lock") as lock:
            if self.is_ready():
                return
            arguments = await to_the_end(lambda: self._prepare(base))
            said = bytearray()
            async with launcher.launch(
                ["git", "worktree", "add", "--quiet", *arguments],
                cwd=self.repository.folder,
                env=self.repository.env,
                on_stdout=said.extend,
                on_stderr=said.extend,
                # Should we be killed, nobody starts again while our git still writes.
                pass_fds=[lock],
            ) as git:
                code = await git.wait()
            if code:
                raise StepFailureError(
                    f"Git cannot make a worktree on the branch {self.branch}. Mend this, then "
                    f"resume the run:\n{said[-2000:].decode(errors='replace').strip()}"
                )
            self._making.unlink()

    def _prepare(self, base: Repository) -> list[str]:
        """Clear the way, and give git's arguments. A branch that is there keeps its commits."""
        if self.repository.has_branch(self.branch):
            self._require_own_branch()
            arguments = [str(self.path), self.branch]
        else:
            arguments = ["-b", self.branch, str(self.path), base.head()]
            self._claim.parent.mkdir(exist_ok=True)
            self._claim.write_bytes(os.fsencode(self.path))
        self._clear()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._making.touch()
        return arguments

    @property
    def _claim(self) -> Path:
        return self.repository.git_dir / "relay" / "branches" / self.path.name

    def _require_own_branch(self) -> None:
        """People choose ids, so another workspace's run, or a person, may have used the name."""
        if not self._claim.exists() or self._claim.read_bytes() != os.fsencode(self.path):
            raise StepFailureError(
                f"The branch {self.branch} exists, and this run did not make it. "
                "Rename it and resume the run, or start a run with another id."
            )

    def _clear(self) -> None:
        git_dir = self.repository.git_dir
        if self._making.exists():
            shutil.rmtree(self.path, ignore_errors=True)
            (git_dir / "refs" / "heads" / f"{self.branch}.lock").unlink(missing_ok=True)
        elif self.path.exists() and any(self.path.iterdir()):
            raise StepFailureError(
                f"{self.path} has lost its .git file, so it is no longer a worktree. "
                "Move the folder away, then resume the run."
            )
        # `git worktree prune` would also forget the user's own, such as one on an unplugged disk.
        for link in list(git_dir.glob("worktrees/*/gitdir")):
            with suppress(FileNotFoundError):
                target = link.parent / os.fsdecode(link.read_bytes()).removesuffix("\n")
                if os.path.normpath(target) == str(self.path / ".git"):
                    shutil.rmtree(link.parent)


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[int]:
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


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:12]
