"""Caches the context of each run that this spawner works on, and cleans up after runs that end.

A context holds what the attempts of one run share on this host: its folders, its flow's files, its
environment and its handoffs. The worker asks for one before each attempt.
"""

import asyncio
import json
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relay_harness.steps.attempts.run_context import RunContext, RunFolders
from relay_platform.log.blobs import PostgresBlobs
from relay_platform.outages import retry_on_outage
from relay_platform.postgres.database import Database
from relay_platform.postgres.vault import Vault
from relay_proto.caches import SizedCache
from relay_proto.content import Content
from relay_proto.limits import KIB, MIB
from relay_proto.runs.commands import ListHandoffs
from relay_proto.runs.values import Assignment, run_stream
from relay_proto.streams import Stream, new_id
from relay_spawner.runs.orchestrator import OrchestratorClient

CACHED_BYTES = 4 * MIB
"""The limit on the JSON that cached contexts hold. It takes several times as much once parsed."""
CONTEXT_BYTES = 12 * KIB
"""The estimated size of a context, apart from its JSON."""
ALWAYS_CACHED = 4
"""This many contexts stay cached whatever their size."""
KEPT_AFTER_END_SECONDS = 3600
"""How long the scratch folder of an ended run, or an unused bundle, stays on disk."""


@dataclass(frozen=True)
class _StackRunSource:
    """Gives a run's context its blobs, handoffs and environment, and retries through outages."""

    stream: Stream
    blobs: PostgresBlobs
    vault: Vault
    orchestrator: OrchestratorClient

    async def read(self, content: Content) -> bytes:
        return await retry_on_outage(
            lambda: self.blobs.read(self.stream.workspace, content), "reading"
        )

    async def handoffs(self, step: str, after: int) -> Sequence[tuple[str, Content]]:
        query = ListHandoffs(run_id=self.stream.id, step=step, after=after)
        return (await self.orchestrator.ask(query, self.stream.workspace)).written

    async def caller_environment(self) -> Mapping[str, str]:
        sealed = await retry_on_outage(
            lambda: self.vault.open(self.stream.key), "reading an environment"
        )
        environment: dict[str, str] = json.loads(sealed or "{}")
        return environment


class RunContextCache:
    """Opens a run's context once, for all of its attempts on this spawner."""

    def __init__(
        self, work_dir: Path, blobs: PostgresBlobs, vault: Vault, orchestrator: OrchestratorClient
    ) -> None:
        self._runs = work_dir / "runs"
        self._fresh_folders = work_dir / "folders"
        self._bundles = work_dir / "bundles"
        self._worktrees = work_dir / "worktrees"
        self._blobs = blobs
        self._vault = vault
        self._orchestrator = orchestrator
        self._cache = SizedCache[tuple[Stream, int], RunContext](CACHED_BYTES, ALWAYS_CACHED)

    async def open(self, workspace: str, assignment: Assignment) -> RunContext:
        """Return an attempt's context. A resumed run has a new epoch, and so a new context."""
        stream = run_stream(workspace, assignment.run_id)
        key = (stream, assignment.epoch)
        context = self._cache.get(key)
        if not context:
            name = f"{workspace}.{stream.id}"
            source = _StackRunSource(stream, self._blobs, self._vault, self._orchestrator)
            lineage = f"{workspace}.{assignment.lineage}"
            places = RunFolders(
                self._runs / name,
                self._fresh_folders / lineage,
                self._bundles,
                self._worktrees / lineage,
            )
            opened = await RunContext.open(assignment, source, places)
            context = self._cache.get(key) or opened  # Another attempt may have been quicker.
        self._cache.put(key, context, CONTEXT_BYTES + context.size_with(assignment))
        return context

    async def clean_up(self, database: Database) -> None:
        """Forget ended runs, with their environments, and delete their old scratch folders."""
        folders = await asyncio.to_thread(lambda: list(self._runs.glob("*.*")))
        streams = {*map(_stream_of, folders), *(stream for stream, _ in self._cache)}
        rows = await database.fetch(
            "SELECT s.stream, time FROM streams s JOIN events USING (stream, version)"
            " WHERE closed AND s.stream = ANY($1)",
            [stream.key for stream in streams],
        )
        ended_at = {stream: at.timestamp() for stream, at in rows}
        for stream, epoch in list(self._cache):
            if stream.key in ended_at:
                self._cache.pop((stream, epoch))
        now = time.time()
        for folder in folders:
            if now - ended_at.get(_stream_of(folder).key, now) > KEPT_AFTER_END_SECONDS:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        await asyncio.to_thread(self._clear_unused_bundles, now - KEPT_AFTER_END_SECONDS)

    def _clear_unused_bundles(self, unused_since: float) -> None:
        """Delete the unused bundles. Each is renamed first, so that no step finds it half gone."""
        for folder in list(self._bundles.glob("*")):
            with suppress(OSError):
                if folder.stat().st_mtime < unused_since:
                    shutil.rmtree(folder.rename(folder.with_suffix(f".{new_id()}")))


def _stream_of(folder: Path) -> Stream:
    """Return the stream of the run whose scratch folder this is."""
    workspace, run_id, *_ = folder.name.split(".")
    return run_stream(workspace, run_id)
