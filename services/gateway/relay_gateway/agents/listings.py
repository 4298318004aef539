"""Queries on the read models of agents."""

from pydantic import TypeAdapter

from relay_gateway.runs.queries import where
from relay_platform.log.blobs import PostgresBlobs
from relay_platform.postgres.database import Database
from relay_proto.agents.views import AgentPage, AgentSummary, TurnPage, TurnView
from relay_proto.content import Content
from relay_proto.spend import Spend, SpendTotal
from relay_proto.streams import Stream

_SPENDS = TypeAdapter(list[Spend])


async def agents(
    database: Database, workspace: str | None, ended: bool, before: int | None, limit: int
) -> AgentPage:
    tests, arguments = where({"workspace =": workspace, "position <": before})
    rows = await database.fetch(
        "SELECT *, (SELECT json_agg(part) FROM turns t, json_array_elements(spend) AS part"
        "           WHERE t.stream = agents.stream) AS spend"
        f" FROM agents WHERE {tests} AND {'true' if ended else 'ended_at IS NULL'}"
        f" ORDER BY position DESC LIMIT {limit + 1}",
        *arguments,
    )
    page = [AgentSummary(**row, **vars(_total(row["spend"]))) for row in rows[:limit]]
    return AgentPage(
        agents=page, next_cursor=str(rows[limit - 1]["position"]) if rows[limit:] else None
    )


async def turns(
    database: Database, blobs: PostgresBlobs, stream: Stream, after: int, limit: int
) -> TurnPage:
    async def text(content: str | None) -> str | None:
        if content is None:
            return None
        return (await blobs.read(stream.workspace, Content.model_validate_json(content))).decode()

    rows = await database.fetch(
        "SELECT * FROM turns WHERE stream = $1 AND version > $2 ORDER BY version LIMIT $3",
        *(stream.key, after, limit + 1),
    )
    page = [
        TurnView(
            **{**row, "input": await text(row["input"]), "reply": await text(row["reply"])},
            **vars(_total(row["spend"])),
        )
        for row in rows[:limit]
    ]
    return TurnPage(
        turns=page, next_cursor=str(rows[limit - 1]["version"]) if rows[limit:] else None
    )


async def turn_versions(database: Database, stream: Stream) -> list[int]:
    """Each turn's place in its agent's stream, which is the cursor of the turns after it."""
    query = "SELECT version FROM turns WHERE stream = $1 ORDER BY version"
    return [version for (version,) in await database.fetch(query, stream.key)]


def _total(spend: str | None) -> SpendTotal:
    return SpendTotal.of(_SPENDS.validate_json(spend or "[]"))
