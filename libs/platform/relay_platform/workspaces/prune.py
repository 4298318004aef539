"""Deletes a workspace's ended runs and agents, and the blobs that no event names any more.

This is the only code that deletes events. The SQL functions `prune_streams` and `sweep_blobs`, in
the migrations, settle the races with appends.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

import asyncpg

from relay_platform.postgres.database import SLOW_QUERY_SECONDS, Database
from relay_proto.agents.values import AGENT
from relay_proto.runs.values import RUN
from relay_proto.streams import Origin
from relay_proto.traces import traceparent_or_new
from relay_proto.workspaces.events import StreamPruned

BLOB_GRACE = timedelta(days=1)
"""A blob is stored before the event that names it, so a younger one may be about to be named."""
STREAMS_AT_ONCE = 200
BLOBS_AT_ONCE = 100
BLOBS_A_ROUND = 100_000

_ENDED = f"""
    SELECT stream, version, position FROM streams JOIN events USING (stream, version)
    WHERE split_part(stream, '/', 1) IN ('{AGENT}', '{RUN}') AND split_part(stream, '/', 3) = $1
      AND closed AND time < $2 AND type <> '{StreamPruned.type}'
"""
# This tests only the key. With another condition, Postgres sorts all that is left for each page.
_NEXT_KEYS = f"""
    SELECT stream FROM streams WHERE stream > $1 AND stream < $2
    ORDER BY stream LIMIT {STREAMS_AT_ONCE}
"""
_ENDED_AMONG = f"""
    SELECT stream, version, position,
           (SELECT sum(length(data)) FROM events e WHERE e.stream = ended.stream)
           + (SELECT coalesce(sum(length(data)), 0) FROM outputs o WHERE o.stream = ended.stream)
    FROM ({_ENDED} AND stream = ANY ($3)) AS ended ORDER BY stream
"""
# Lookups and not joins: Postgres takes each side for one row, and would compare every pair.
_WOULD_BE_UNNAMED = f"""
    SELECT count(*), coalesce(sum(
        (SELECT size FROM blobs b WHERE (b.workspace, b.sha256) = ($1, unnamed.sha256))
    ), 0)::bigint FROM (
        SELECT sha256 FROM blobs WHERE workspace = $1 AND put_at < $3
        EXCEPT
        SELECT sha256 FROM named_blobs($1, 0, (SELECT max(position) FROM events)) AS named
        WHERE (SELECT true FROM ({_ENDED} AND stream = named.stream) AS ended) IS NULL
    ) AS unnamed
"""
_UNNAMED = f"""
    SELECT sha256 FROM blobs WHERE workspace = $1 AND put_at < $2
    EXCEPT SELECT sha256 FROM named_blobs($1, 0, $3) LIMIT {BLOBS_A_ROUND}
"""
# The secrets of pruned streams, and old secrets whose command made no event.
_DELETE_KEPT_SECRETS = f"""
    DELETE FROM kept_secrets k WHERE split_part(stream, '/', 3) = $1 AND (
        EXISTS (SELECT FROM streams s JOIN events USING (stream, version)
                WHERE s.stream = k.stream AND type = '{StreamPruned.type}')
        OR put_at < $2 AND NOT EXISTS (
            SELECT FROM events e WHERE e.stream = k.stream AND e.command_id = k.command_id)
    )
"""


class EndedStream(NamedTuple):
    """A stream that a prune may remove."""

    stream: str
    version: int
    position: int
    """The position of the stream's last event."""
    size: int
    """The bytes of its events' data and of its output."""


class SweepTotals(NamedTuple):
    """How many blobs a sweep deletes, and their size in bytes."""

    blobs: int = 0
    size: int = 0


class Pruner:
    """Prunes one workspace's runs and agents that ended more than `age` before `as_of`."""

    def __init__(self, database: Database, workspace: str, as_of: datetime, age: timedelta) -> None:
        self._database = database
        self._workspace = workspace
        self._ended_before = as_of - age
        self._put_before = as_of - BLOB_GRACE

    async def ended(self, after: str) -> list[EndedStream]:
        """Return the next few streams to prune whose keys follow `after`, in order."""
        fetch = self._database.fetch
        for category in (AGENT, RUN):
            after = max(after, f"{category}/")
            while keys := [key for (key,) in await fetch(_NEXT_KEYS, after, f"{category}/~")]:
                if rows := await fetch(
                    _ENDED_AMONG,
                    self._workspace,
                    self._ended_before,
                    keys,
                    timeout=SLOW_QUERY_SECONDS,
                ):
                    return [EndedStream(*row) for row in rows]
                after = keys[-1]
        return []

    async def remove(self, streams: Sequence[EndedStream], origin: Origin) -> int | None:
        """Replace all these streams with tombstones, and return the last tombstone's position.

        If one of the streams has grown since it was listed, remove none and return None.
        """
        with suppress(asyncpg.SerializationError):
            head: int = await self._database.fetchval(
                "SELECT prune_streams($1, $2, $3, $4, $5)",
                *([ended.stream for ended in streams], [ended.version for ended in streams]),
                origin.id,
                origin.actor,
                traceparent_or_new(origin.traceparent),
                timeout=SLOW_QUERY_SECONDS,
            )
            return head
        return None

    async def would_sweep(self) -> SweepTotals:
        """Count the blobs that a sweep would delete once the ended streams were removed."""
        [row] = await self._database.fetch(
            _WOULD_BE_UNNAMED,
            self._workspace,
            self._ended_before,
            self._put_before,
            timeout=SLOW_QUERY_SECONDS,
        )
        return SweepTotals(*row)

    async def sweep(self) -> SweepTotals:
        """Delete the secrets and the blobs that nothing needs any more."""
        await self._database.execute(
            _DELETE_KEPT_SECRETS, self._workspace, self._put_before, timeout=SLOW_QUERY_SECONDS
        )
        total = SweepTotals()
        while True:
            head = await self._database.fetchval("SELECT coalesce(max(position), 0) FROM events")
            rows = await self._database.fetch(
                _UNNAMED, self._workspace, self._put_before, head, timeout=SLOW_QUERY_SECONDS
            )
            for batch in _in_batches([sha256 for (sha256,) in rows]):
                swept = await self.sweep_among(batch, unnamed_until=head)
                total = SweepTotals(total.blobs + swept.blobs, total.size + swept.size)
            if len(rows) < BLOBS_A_ROUND:
                return total

    async def sweep_among(self, candidates: Sequence[str], unnamed_until: int) -> SweepTotals:
        """Delete those of `candidates` that are old enough, and that no event names.

        The caller has found that no event up to position `unnamed_until` names them.
        """
        while True:
            with suppress(asyncpg.SerializationError):  # The next try spares what was just named.
                [(swept, size)] = await self._database.fetch(
                    "SELECT * FROM sweep_blobs($1, $2, $3, $4)",
                    self._workspace,
                    candidates,
                    self._put_before,
                    unnamed_until,
                    timeout=SLOW_QUERY_SECONDS,
                )
                return SweepTotals(len(swept), size)


def _in_batches(hashes: list[str]) -> Iterator[list[str]]:
    return (hashes[start : start + BLOBS_AT_ONCE] for start in range(0, len(hashes), BLOBS_AT_ONCE))
