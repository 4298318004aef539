"""The workbenches of the runs that this spawner works on."""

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
"""Of the JSON that workbenches hold, which takes several times as much once it is parsed."""
CONTEXT_BYTES = 12 * KIB
ALWAYS_CACHED = 4
KEPT_AFTER_END_SECONDS = 3600


@dataclass(frozen=True)
class _StackRunSource:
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
    def __init__(
        self, work_dir: Path, blobs: PostgresBlobs, vault: Vault, orchestrator: OrchestratorClient
    ) -> None:
        self._runs, self._fresh = work_dir / "runs", work_dir / "folders"
        self._bundles, self._worktrees = work_dir / "bundles", work_dir / "worktrees"
        self._services = (blobs, vault, orchestrator)
        self._open = SizedCache[tuple[Stream, int], RunContext](CACHED_BYTES, ALWAYS_CACHED)

    async def open(self, workspace: str, assignment: Assignment) -> RunContext:
        stream = run_stream(workspace, assignment.run_id)
        key = (stream, assignment.epoch)
        if not (bench := self._open.get(key)):
            name = f"{workspace}.{stream.id}"
            source = _StackRunSource(stream, *self._services)
            lineage = f"{workspace}.{assignment.lineage}"
            places = RunFolders(
                self._runs / name, self._fresh / lineage, self._bundles, self._worktrees / lineage
            )
            opened = await RunContext.open(assignment, source, places)
            bench = self._open.get(key) or opened  # Another attempt may have been quicker.
        self._open.put(key, bench, CONTEXT_BYTES + bench.size_with(assignment))
        return bench

    async def tidy(self, database: Database) -> None:
        """Forget the runs that have ended, with their environments, and clear their old scratch."""
        folders = await asyncio.to_thread(lambda: list(self._runs.glob("*.*")))
        rows = await database.fetch(
            "SELECT s.stream, time FROM streams s JOIN events USING (stream, version)"
            " WHERE closed AND s.stream = ANY($1)",
            [stream.key for stream in {*map(_stream_of, folders), *(s for s, _ in self._open)}],
        )
        ended_at = {stream: at.timestamp() for stream, at in rows}
        for key in [key for key in self._open if key[0].key in ended_at]:
            self._open.pop(key)
        now = time.time()
        for folder in folders:
            if now - ended_at.get(_stream_of(folder).key, now) > KEPT_AFTER_END_SECONDS:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        await asyncio.to_thread(self._clear_unused_bundles, now - KEPT_AFTER_END_SECONDS)

    def _clear_unused_bundles(self, since: float) -> None:
        """One is renamed first, so that no step finds it half gone."""
        for folder in list(self._bundles.glob("*")):
            with suppress(OSError):
                if folder.stat().st_mtime < since:
                    shutil.rmtree(folder.rename(folder.with_suffix(f".{new_id()}")))


def _stream_of(folder: Path) -> Stream:
    workspace, run_id, *_ = folder.name.split(".")
    return run_stream(workspace, run_id)
