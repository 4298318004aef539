"""Pins the commit that a run's worktrees start from, for each checkout that the run uses.

All worktrees of a run then start alike, even if the user commits while it runs. A caller on the
spawner's host finds the commits before the run starts, and they travel in the run's options. For
any other run, and for a repository that only a handoff names, the spawner records them as soon as
it can tell.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

from relay_flows.graph import Graph
from relay_flows.references import INPUT, ITEM, look_up, resolve_text
from relay_host.git.repository import Repository
from relay_proto.jsontext import clean
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import MapStep
from relay_proto.runs.values import MAX_BASE_COMMITS, RunOptions


def repository_folder(cwd: Path, repo: str | None) -> Path:
    """Return the folder that a `worktree.repo` names. With none, that is `cwd` itself."""
    return cwd / os.path.expanduser(repo or "")  # noqa: PTH111 (never raises)


def has_worktrees(graph: Graph) -> bool:
    """Return whether any step, at any depth, has a `worktree`."""
    return any(vars(step).get("worktree") for _, _, step in graph.walk())


def find_base_commits(
    graph: Graph, run_input: Any, options: RunOptions, cwd: Path, env: Mapping[str, str]
) -> dict[str, str]:
    """Return, by git dir, the `HEAD` of each checkout that the run is known to need.

    A folder that is no repository yet is left out: a step may make it, or else fails with the
    cause.
    """
    repos = [""] if options.worktree else []
    repos += _repos_named(graph, {INPUT: run_input})
    commits = {}
    for repo in islice(dict.fromkeys(repos), MAX_BASE_COMMITS):
        with suppress(StepFailureError):
            repository = Repository.around(repository_folder(cwd, repo), env)
            commits[_checkout_key(repository)] = repository.head()
    return commits


def _repos_named(graph: Graph, values: Mapping[str, Any]) -> Iterator[str]:
    """Yield each `worktree.repo` that the flow or its input gives, and "" for the run's own."""
    for name, step in graph.steps.items():
        body = graph.bodies.get(name)
        worktree = vars(step).get("worktree")
        if not (worktree or (body and has_worktrees(body))):
            continue
        scopes = _values_by_item(step, values) if isinstance(step, MapStep) else [values]
        for visible in scopes:
            if worktree:
                with suppress(StepFailureError):
                    yield resolve_text("worktree.repo", worktree.repo, visible) or ""
            if body:
                yield from _repos_named(body, visible)


def _values_by_item(step: MapStep, values: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the values for each item, or once with no item if the list is not known yet."""
    with suppress(StepFailureError):
        if isinstance(items := look_up("over", step.over, values), list):
            return [{**values, ITEM: item} for item in items]
    return [{INPUT: values[INPUT]}]


class BaseCommits:
    """The base commits of one run and its forks, on the spawner's host."""

    def __init__(self, folder: Path, from_caller: Mapping[str, str]) -> None:
        self._folder = folder
        self._from_caller = from_caller

    def of(self, repository: Repository) -> str:
        """Return the checkout's base commit. If it has none yet, pin its current `HEAD`."""
        key = _checkout_key(repository)
        return self._from_caller.get(key) or self.pin(key, repository.head())

    def pin(self, key: str, commit: str) -> str:
        """Store a checkout's commit unless one is stored already, and return the stored one."""
        file = self._folder / sha256(key.encode()).hexdigest()[:12]
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self._folder) as draft:
            draft.write(commit)
            draft.flush()
            with suppress(FileExistsError):
                os.link(draft.name, file)
        return file.read_text()


def _checkout_key(repository: Repository) -> str:
    return clean(str(repository.own_git_dir))
