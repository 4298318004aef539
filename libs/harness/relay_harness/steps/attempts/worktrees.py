"""The git worktrees of a run and its forks. The first step that needs one makes it.

    <worktrees>/bases/                       the commits that they start from
    <worktrees>/<repository>/<name>          the worktree, on the branch relay/<name>
    <worktrees>/<repository>/<name>+making   there from before git starts until it has finished
    <git dir>/relay/lock                     held meanwhile: git trips over a half-added worktree
    <git dir>/relay/worktrees/               the branch and the last commit of each

No step enters a folder that is marked `+making`, so only such a folder is ever deleted.
"""

import asyncio
import fcntl
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from relay_domain.runs.decide.bodies import checkout
from relay_flows import ids
from relay_flows.graph import Graph
from relay_harness.steps.attempts.base_commits import (
    BaseCommits,
    find_base_commits,
    has_worktrees,
    repository_folder,
)
from relay_host.git.repository import Repository
from relay_host.git.worktree import Choice, WorktreeBranch
from relay_host.processes.launcher import Launcher
from relay_host.processes.threads import to_the_end
from relay_proto.jsontext import clean
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import WorkStep
from relay_proto.runs.values import Assignment, Checkout, MadeWorktree, RunOptions

LOCK_POLL_SECONDS = 0.05
"""A wait inside `flock` could be neither cancelled nor timed out."""
MAKING_SUFFIX = "+making"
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
    branch: WorktreeBranch

    async def leave(self) -> MadeWorktree:
        """Note where an attempt has left the worktree. It may have renamed the branch."""
        name = await to_the_end(self.branch.note_progress)
        return MadeWorktree(branch=name, path=self.made.path)


class Worktrees:
    def __init__(self, folder: Path, cwd: Path, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._cwd = cwd
        self._env = env
        self._repositories: dict[Path, Repository] = {}

    async def fix_bases(self, graph: Graph, run_input: Any, options: RunOptions) -> None:
        """Fix the commits that a run's worktrees will start from, unless its caller has."""

        def fix() -> None:
            found = find_base_commits(graph, run_input, options, self._cwd, self._env)
            for key, commit in found.items():
                self._bases(options).fix(key, commit)

        if not options.base_commits and (options.worktree or has_worktrees(graph)):
            await asyncio.to_thread(fix)

    async def enter(
        self, assignment: Assignment, wanted: Checkout | None, launcher: Launcher
    ) -> Entered:
        """Enter the worktree that is `wanted`, or else the run's own."""
        repository = await self._repository(wanted.repo if wanted else None)
        path = self._path(repository, name_for(assignment.lineage, wanted.key if wanted else None))
        owner = assignment.traceparent if assignment.run_id == assignment.lineage else None
        tree = _Tree(repository, path, WorktreeBranch(repository, path, owner))
        if not tree.is_ready():
            base: Callable[[], str] = partial(self._bases(assignment.options).of, repository)
            # The run's own worktree stands in for the run's repository, and for no other.
            if wanted and assignment.options.worktree and await self._is_the_runs(repository):
                own = await self.enter(assignment, None, launcher)
                base = (await asyncio.to_thread(Repository.around, own.cwd, self._env)).head
            await tree.make(base, launcher)
        return tree.enter()

    async def enter_named(self, name: str, repo: str | None, launcher: Launcher) -> Entered:
        """Enter a worktree that belongs to no run. It starts from the present `HEAD`."""
        repository = await self._repository(repo)
        path = self._path(repository, name)
        tree = _Tree(repository, path, WorktreeBranch(repository, path, follows_renames=False))
        await tree.make(repository.head, launcher)
        return tree.enter()

    def _bases(self, options: RunOptions) -> BaseCommits:
        return BaseCommits(self._folder / "bases", options.base_commits)

    async def _is_the_runs(self, repository: Repository) -> bool:
        return repository.git_dir == (await self._repository(None)).git_dir

    async def _repository(self, repo: str | None) -> Repository:
        folder = repository_folder(self._cwd, repo)
        if folder not in self._repositories:
            found = await asyncio.to_thread(Repository.around, folder, self._env)
            self._repositories[folder] = found
        return self._repositories[folder]

    def _path(self, repository: Repository, name: str) -> Path:
        return self._folder.resolve() / _digest(os.fsencode(repository.git_dir)) / name


@dataclass(frozen=True)
class _Tree:
    repository: Repository
    path: Path
    branch: WorktreeBranch

    @property
    def _making(self) -> Path:
        return self.path.with_name(self.path.name + MAKING_SUFFIX)

    def is_ready(self) -> bool:
        # In this order: the mark comes before `.git` does, and goes after the last file.
        return (self.path / ".git").exists() and not self._making.exists()

    def enter(self) -> Entered:
        # Git has no empty folders, and the run's may hold nothing that is committed.
        (cwd := self.path / self.repository.subfolder).mkdir(parents=True, exist_ok=True)
        made = MadeWorktree(branch=self.branch.name, path=clean(str(self.path)))
        return Entered(made, cwd, self.branch)

    async def make(self, base: Callable[[], str], launcher: Launcher) -> None:
        """Make the worktree unless it is there. `base` gives the commit for a new branch."""
        async with _locked(self.repository.git_dir / "relay" / "lock") as lock:
            if self.is_ready():
                return
            branch, start = await to_the_end(lambda: self._prepare(base()))
            git = partial(self._run_git, launcher, lock, branch)
            where = ["-b", branch, str(self.path), start] if start else [str(self.path), branch]
            add = partial(git, self.repository.folder, "worktree", "add", "--quiet")
            if filter_folders := await to_the_end(self.repository.filter_folders):
                await add("--no-checkout", *where)
                await to_the_end(lambda: self._prepare_checkout(filter_folders))
                await git(self.path, "checkout", "-qf", "--no-recurse-submodules", branch, "--")
            else:
                await add(*where)
            self._making.unlink()

    async def _run_git(
        self, launcher: Launcher, lock: int, branch: str, cwd: Path, *words: str
    ) -> None:
        """Run a git command that may take long, as a process of the step's."""
        said = bytearray()
        async with launcher.launch(
            ["git", *words],
            cwd=cwd,
            env=self.repository.env,
            on_stdout=said.extend,
            on_stderr=said.extend,
            # Should we be killed, nobody starts again while our git still writes.
            pass_fds=[lock],
        ) as git:
            code = await git.wait()
        if code:
            raise StepFailureError(
                f"Git cannot make a worktree on the branch {branch}. Mend this, then "
                f"resume the run:\n{said[-2000:].decode(errors='replace').strip()}"
            )

    def _prepare(self, base: str) -> Choice:
        """Choose the branch, and clear the way. A branch that is there keeps its commits."""
        self._clear_folder()
        choice = self.branch.choose(base)
        self._clear_registration()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._making.touch()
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
        if self._making.exists():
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
