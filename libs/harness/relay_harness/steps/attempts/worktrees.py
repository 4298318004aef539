"""Decides which git worktree an attempt works in, and makes it when the first step needs it.

A run and its forks share one folder of worktrees. Each worktree is `<repository hash>/<name>` in
that folder, on the branch `relay/<name>`, and `bases/` holds the commits that they start from.
`relay_host.git.worktree` does the work with git.

A key of up to 64 lower-case letters, digits and `_`, with single `-` or `.` between them, names the
branch as it is. Any other key gets a hash, so keys that differ only in case stay apart. Steps do
not inherit `GIT_DIR`, `GIT_INDEX_FILE` and their like, so a run that a git hook started cannot
commit to the caller's checkout by mistake.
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
    """Return the name of the worktree with this key, for a run and its forks (a lineage).

    The name is valid in a ref and as a folder, and differs for each key even on a disk that ignores
    case. Only a key that had to be changed gets `--`, followed by a hash of the original.
    """
    if key is None:
        return lineage
    if not _PLAIN_KEY.fullmatch(key):
        words = "-".join(re.findall(r"[A-Za-z0-9_]+", key))[:48].rstrip("-")
        key = f"{words}--{_short_hash(key.encode(errors='surrogatepass'))}"
    return f"{lineage}-{key}"


def worktree_for(
    step: WorkStep, assignment: Assignment, values: Mapping[str, Any]
) -> WorktreeRef | None:
    """Return the step's own worktree, or else that of the map item which it belongs to."""
    of_item = assignment.worktree
    if not step.worktree:
        return of_item
    default_key = "-".join([ids.path_of(assignment.step), *ids.indexes_of(assignment.step)])
    own = resolve_checkout(step.worktree, values, default_key)
    return WorktreeRef(repo=own.repo or (of_item and of_item.repo), key=own.key)


class Worktrees:
    """The worktrees in one folder: those of a run and its forks, or those of agents."""

    def __init__(self, folder: Path, cwd: Path, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._cwd = cwd
        self._env = env
        self._repositories: dict[Path, Repository] = {}

    async def pin_base_commits(self, graph: Graph, run_input: Any, options: RunOptions) -> None:
        """Pin the commits that a run's worktrees will start from, unless its caller has."""

        def pin() -> None:
            found = find_base_commits(graph, run_input, options, self._cwd, self._env)
            for key, commit in found.items():
                self._base_commits(options).pin(key, commit)

        if not options.base_commits and (options.worktree or has_worktrees(graph)):
            await asyncio.to_thread(pin)

    async def enter(
        self, assignment: Assignment, wanted: WorktreeRef | None, launcher: Launcher
    ) -> EnteredWorktree:
        """Enter the worktree that is `wanted`, or else the run's own. Make it if need be."""
        repository = await self._repository(wanted.repo if wanted else None)
        path = self._path(
            repository, worktree_name(assignment.lineage, wanted.key if wanted else None)
        )
        owner = assignment.traceparent if assignment.run_id == assignment.lineage else None
        worktree = GitWorktree(repository, path, WorktreeBranch(repository, path, owner))
        if not worktree.is_ready():
            base: Callable[[], str] = partial(self._base_commits(assignment.options).of, repository)
            # If the whole run is in a worktree, others of the same repository branch off from it.
            if (
                wanted
                and assignment.options.worktree
                and await self._is_runs_repository(repository)
            ):
                own = await self.enter(assignment, None, launcher)
                base = (await asyncio.to_thread(Repository.around, own.cwd, self._env)).head
            await worktree.make(base, launcher)
        return worktree.enter()

    async def enter_named(self, name: str, repo: str | None, launcher: Launcher) -> EnteredWorktree:
        """Enter a worktree that belongs to no run. A new one starts from the current `HEAD`."""
        repository = await self._repository(repo)
        path = self._path(repository, name)
        worktree = GitWorktree(
            repository, path, WorktreeBranch(repository, path, follows_renames=False)
        )
        await worktree.make(repository.head, launcher)
        return worktree.enter()

    def _base_commits(self, options: RunOptions) -> BaseCommits:
        return BaseCommits(self._folder / "bases", options.base_commits)

    async def _is_runs_repository(self, repository: Repository) -> bool:
        return repository.git_dir == (await self._repository(None)).git_dir

    async def _repository(self, repo: str | None) -> Repository:
        folder = repository_folder(self._cwd, repo)
        if folder not in self._repositories:
            found = await asyncio.to_thread(Repository.around, folder, self._env)
            self._repositories[folder] = found
        return self._repositories[folder]

    def _path(self, repository: Repository, name: str) -> Path:
        return self._folder.resolve() / _short_hash(os.fsencode(repository.git_dir)) / name


def _short_hash(data: bytes) -> str:
    return sha256(data).hexdigest()[:12]
