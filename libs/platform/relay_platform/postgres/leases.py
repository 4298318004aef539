"""Leases: the heartbeat table that tells which spawners and client programs are alive.

A spawner holds one lease for all its work, and that work is given up when the lease expires. A
client lease is held by a program whose agents end with it. Postgres's clock times both kinds.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from relay_platform.postgres.database import Database
from relay_proto.agents.values import CLIENT_LEASE_PREFIX

ABANDONED_AFTER = timedelta(minutes=10)
"""How long after its expiry any gateway may end a client lease.

The gateway that renewed the lease may be gone for good.
"""


@dataclass
class LeaseGracePeriod:
    """Tracks whether this process has been awake and connected for a whole lease.

    Until it has, it must not expire a lease: a late heartbeat may be the fault of an outage, or of
    a laptop's sleep.
    """

    lease_seconds: float
    since: float = 0
    last: float = float("-inf")

    def note_contact(self, now: float) -> bool:
        """Note that the servers answer at `now`, and return whether the grace period is over.

        A gap of a third of a lease between two calls starts the period again.
        """
        if not 0 <= now - self.last <= self.lease_seconds / 3:
            self.since = now
        self.last = now
        return now - self.since >= self.lease_seconds


class LeaseStore:
    """The `leases` table. A `holder` names one lease, and a `node` the process that renews it."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self.seconds = seconds

    async def take(self, holder: str, node: str) -> None:
        """Take a new lease for a spawner."""
        await self._database.execute(
            "INSERT INTO leases VALUES ($1, $2, now() + $3) ON CONFLICT DO NOTHING",
            holder,
            node,
            timedelta(seconds=self.seconds),
        )

    async def renew(self, node: str) -> set[str]:
        """Renew all the leases of a spawner, and return their holders.

        That includes the leases of its earlier processes, until it has reported their work.
        """
        rows = await self._database.fetch(
            "UPDATE leases SET expires_at = now() + $2 WHERE node = $1 RETURNING holder",
            node,
            timedelta(seconds=self.seconds),
            timeout=self.seconds,
        )
        return {row["holder"] for row in rows}

    async def give_up(self, node: str, but: str = "") -> None:
        """End all the leases of a spawner, except the one whose holder is `but`."""
        await self._database.execute(
            "DELETE FROM leases WHERE node = $1 AND holder <> $2", node, but
        )

    async def now(self) -> datetime:
        """Return the time by Postgres's clock."""
        now: datetime = await self._database.fetchval("SELECT now()")
        return now

    async def expire(self, as_of: datetime) -> list[str]:
        """End the spawners' leases that had expired by `as_of`, and return their holders.

        An ended lease is gone for good: its holder cannot renew it.
        """
        rows = await self._database.fetch(
            "DELETE FROM leases WHERE expires_at < $1 AND NOT starts_with(holder, $2)"
            " RETURNING holder",
            as_of,
            CLIENT_LEASE_PREFIX,
        )
        return [row["holder"] for row in rows]

    async def renew_client_lease(self, holder: str, gateway: str) -> None:
        """Take or renew a client lease, and note the gateway that did so."""
        await self._database.execute(
            "INSERT INTO leases VALUES ($1, $2, now() + $3)"
            " ON CONFLICT (holder) DO UPDATE SET node = $2, expires_at = excluded.expires_at",
            holder,
            gateway,
            timedelta(seconds=self.seconds),
        )

    async def end(self, holder: str) -> None:
        """End one lease."""
        await self._database.execute("DELETE FROM leases WHERE holder = $1", holder)

    async def expire_client_leases(self, gateway: str, as_of: datetime) -> None:
        """End this gateway's expired client leases, and those that any gateway has abandoned.

        Only the gateway that a program talks to knows that it was there to be reached.
        """
        await self._database.execute(
            "DELETE FROM leases WHERE starts_with(holder, $1)"
            " AND expires_at < CASE node WHEN $2 THEN $3::timestamptz ELSE $4 END",
            CLIENT_LEASE_PREFIX,
            gateway,
            as_of,
            as_of - ABANDONED_AFTER,
        )

    async def orphaned(self, category: str) -> dict[str, frozenset[str]]:
        """Return the streams that have work under ended leases, each with those leases' holders."""
        rows = await self._database.fetch(
            "SELECT stream, array_agg(holder) FROM streams, unnest(holders) AS holder"
            " WHERE NOT resting AND starts_with(stream, $1)"
            " AND holder NOT IN (SELECT holder FROM leases) GROUP BY stream",
            f"{category}/",
        )
        return {stream: frozenset(holders) for stream, holders in rows}
