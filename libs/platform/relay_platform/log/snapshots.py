"""Snapshots of stream states in Postgres, which spare the runtime a long replay.

Snapshots are disposable. Each is stored with a hash of the release and of the state's JSON Schema,
and one with another hash is never read.
"""

from contextlib import suppress
from hashlib import sha256
from typing import Generic

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage
from relay_platform.postgres.database import Database
from relay_platform.tasks import BackgroundTasks
from relay_proto import __version__
from relay_proto.decider import StateT

MIN_EVENTS_BETWEEN = 500


def is_due(version: int, last_saved: int) -> bool:
    """Return whether a stream has grown enough since its last snapshot for another.

    A state grows with its stream, so the gaps grow too, and the cost per event stays level.
    """
    return version - last_saved >= max(MIN_EVENTS_BETWEEN, last_saved // 4)


class PostgresSnapshots(Generic[StateT]):
    """The Postgres implementation of `SnapshotStore`, for one type of state."""

    def __init__(self, database: Database, state_type: type[StateT]) -> None:
        self._database = database
        self._adapter = TypeAdapter(state_type)
        self._shape = sha256(to_json([__version__, self._adapter.json_schema()])).hexdigest()
        self._tasks = BackgroundTasks()

    def offer(self, stream: str, state: StateT, version: int, last_saved: int) -> int:
        """Save the state in the background if that is due. Return the version saved last."""
        if not is_due(version, last_saved):
            return last_saved
        try:
            data = self._adapter.dump_json(state, by_alias=True, exclude_defaults=True)
        except ValueError:
            logger.exception("a state cannot be saved as a snapshot", stream=stream)
        else:
            self._tasks.start(
                retry_on_outage(lambda: self._save(stream, version, data), "saving a snapshot")
            )
        return version

    async def _save(self, stream: str, version: int, state: bytes) -> None:
        await self._database.execute(
            "INSERT INTO snapshots VALUES ($1, $2, $3, $4) ON CONFLICT (stream)"
            " DO UPDATE SET version = $2, shape = $3, state = $4",
            stream,
            version,
            self._shape,
            state,
        )

    async def load(self, stream: str) -> tuple[StateT | None, int, int]:
        """Return the state, its version and its stored size in bytes; or None, 0 and 0."""
        query = "SELECT state, version FROM snapshots WHERE stream = $1 AND shape = $2"
        row = await self._database.fetchrow(query, stream, self._shape)
        if row:
            with suppress(ValidationError):
                return self._adapter.validate_json(row["state"]), row["version"], len(row["state"])
        return None, 0, 0
