"""The git worktrees of a run and its forks. The first step that needs one makes it.

    <worktrees>/bases/                       the commits that they start from
    <worktrees>/<repository>/<name>          the worktree, on the branch relay/<name>
    <worktrees>/<repository>/<name>+making   there from before git starts until it has finished
    <git dir>/relay/lock                     held meanwhile: git trips over a half-added worktree
    <git dir>/relay/worktrees/               the branch and the last commit of each

No step enters a folder that is marked `+making`, so only such a folder is ever deleted.
"""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from relay_domain.runs.decide.bodies import resolve_checkout
from relay_flows import ids
from relay_flows.graph import Graph
from relay_harness.steps.attempts.base_commits import (
    BaseCommits,
    find_base_commits,
    has_worktrees,
    repository_folder,
)
from relay_host.git.repository import Repository
from relay_host.git.worktree import EnteredWorktree, GitWorktree, WorktreeBranch
from relay_host.processes.launcher import Launcher
from relay_proto.runs.flow import WorkStep
from relay_proto.runs.values import Assignment, RunOptions, WorktreeRef

_PLAIN_KEY = re.compile(r"(?=.{1,64}\Z)[a-z0-9_]+([.-][a-z0-9_]+)*(?<!\.lock)")


def worktree_name(lineage: str, key: str | None) -> str:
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
) -> WorktreeRef | None:
    """The step's own, or else that of the item which it is part of."""
    of_item, id = assignment.worktree, assignment.step
    if not step.worktree:
        return of_item
    own = resolve_checkout(step.worktree, values, "-".join([ids.path_of(id), *ids.indexes_of(id)]))
    return WorktreeRef(repo=own.repo or (of_item and of_item.repo), key=own.key)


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
        self, assignment: Assignment, wanted: WorktreeRef | None, launcher: Launcher
    ) -> EnteredWorktree:
        """Enter the worktree that is `wanted`, or else the run's own."""
        repository = await self._repository(wanted.repo if wanted else None)
        path = self._path(
            repository, worktree_name(assignment.lineage, wanted.key if wanted else None)
        )
        owner = assignment.traceparent if assignment.run_id == assignment.lineage else None
        tree = GitWorktree(repository, path, WorktreeBranch(repository, path, owner))
        if not tree.is_ready():
            base: Callable[[], str] = partial(self._bases(assignment.options).of, repository)
            # The run's own worktree stands in for the run's repository, and for no other.
            if wanted and assignment.options.worktree and await self._is_the_runs(repository):
                own = await self.enter(assignment, None, launcher)
                base = (await asyncio.to_thread(Repository.around, own.cwd, self._env)).head
            await tree.make(base, launcher)
        return tree.enter()

    async def enter_named(self, name: str, repo: str | None, launcher: Launcher) -> EnteredWorktree:
        """Enter a worktree that belongs to no run. It starts from the present `HEAD`."""
        repository = await self._repository(repo)
        path = self._path(repository, name)
        tree = GitWorktree(
            repository, path, WorktreeBranch(repository, path, follows_renames=False)
        )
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


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:12]
