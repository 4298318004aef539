"""Queries on the read models of Relays."""

from relay_gateway.runs.queries import where
from relay_platform.postgres.database import Database
from relay_proto.planrelay.views import RelayPage, RelaySummary


async def relays(
    database: Database, workspace: str | None, status: str | None, before: int | None, limit: int
) -> RelayPage:
    tests, arguments = where({"workspace =": workspace, "status =": status, "position <": before})
    rows = await database.fetch(
        "SELECT *, (SELECT count(*) FROM relay_turns t WHERE t.stream = relays.stream) AS turns"
        f" FROM relays WHERE {tests} ORDER BY position DESC LIMIT {limit + 1}",
        *arguments,
    )
    return RelayPage(
        relays=[RelaySummary(**row) for row in rows[:limit]],
        next_cursor=str(rows[limit - 1]["position"]) if rows[limit:] else None,
    )
