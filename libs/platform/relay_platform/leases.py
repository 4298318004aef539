"""The heartbeat table. A spawner has one lease for all its work, timed by Postgres's clock."""

from datetime import datetime, timedelta

from relay_platform.database import Database


class Leases:
    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self.seconds = seconds

    async def take(self, holder: str, node: str) -> None:
        await self._database.execute(
            "INSERT INTO leases VALUES ($1, $2, now() + $3) ON CONFLICT DO NOTHING",
            *(holder, node, timedelta(seconds=self.seconds)),
        )

    async def renew(self, node: str) -> set[str]:
        """Renews those of the node's earlier lives too, until it has reported for them."""
        rows = await self._database.fetch(
            "UPDATE leases SET expires_at = now() + $2 WHERE node = $1 RETURNING holder",
            *(node, timedelta(seconds=self.seconds)),
            timeout=self.seconds,
        )
        return {row["holder"] for row in rows}

    async def give_up(self, node: str, but: str = "") -> None:
        await self._database.execute(
            "DELETE FROM leases WHERE node = $1 AND holder <> $2", node, but
        )

    async def now(self) -> datetime:
        now: datetime = await self._database.fetchval("SELECT now()")
        return now

    async def expire(self, as_of: datetime) -> list[str]:
        """An ended lease is gone for good: its holder cannot renew it."""
        query = "DELETE FROM leases WHERE expires_at < $1 RETURNING holder"
        return [row["holder"] for row in await self._database.fetch(query, as_of)]

    async def orphaned(self, category: str) -> dict[str, frozenset[str]]:
        """The streams that have work under leases that have ended, with those leases."""
        rows = await self._database.fetch(
            "SELECT stream, array_agg(holder) FROM streams, unnest(holders) AS holder"
            " WHERE NOT resting AND starts_with(stream, $1)"
            " AND holder NOT IN (SELECT holder FROM leases) GROUP BY stream",
            f"{category}/",
        )
        return {stream: frozenset(holders) for stream, holders in rows}
