"""Queries on the read models. A `workspace` of None means all of them."""

from datetime import datetime
from typing import Any

from relay_platform.postgres.database import Database
from relay_platform.workspaces.backup import BEING_IMPORTED
from relay_proto.runs.views import (
    Checkpoint,
    CheckpointPage,
    CostGrouping,
    CostReport,
    RunPage,
    RunSummary,
)
from relay_proto.spend import Spend, SpendTotal, Usage
from relay_proto.streams import Stream

MOST_NAMES = 200
_ATTEMPTS = "costs JOIN runs USING (stream)"
_ATTEMPTS_AND_TURNS = f"""(
    SELECT workspace, stream, time, spend, flow, run_id AS run, flow || '/' || step AS step
    FROM {_ATTEMPTS}
    UNION ALL
    SELECT workspace, stream, turns.ended_at, spend, '@' || name, '@' || name, '@' || name
    FROM turns JOIN agents USING (stream) WHERE in_step IS NOT true
) AS spent"""
_STEP_TALLY = """
    SELECT
        count(*) FILTER (WHERE status IN ('succeeded', 'skipped') AND strpos(step, '.') = 0)
            AS steps_done,
        count(*) FILTER (WHERE status = 'failed') AS steps_failed,
        count(*) FILTER (WHERE status = 'skipped') AS steps_skipped,
        coalesce((array_agg(step ORDER BY step COLLATE "C")
            FILTER (WHERE status = 'failed'))[:10], '{}') AS failed_steps,
        coalesce((array_agg(step ORDER BY step COLLATE "C")
            FILTER (WHERE status = 'skipped'))[:10], '{}') AS skipped_steps
    FROM steps WHERE steps.stream = runs.stream
"""
_TOKENS = ", ".join(f"sum((usage->>'{kind}')::bigint)::bigint" for kind in Usage.model_fields)


async def list_runs(
    database: Database,
    workspace: str | None,
    status: str | None,
    flow: str | None,
    before: int | None,
    limit: int,
) -> RunPage:
    tests, arguments = where(
        {"workspace =": workspace, "status =": status, "flow =": flow, "position <": before}
    )
    rows = await database.fetch(
        f"SELECT * FROM (SELECT * FROM runs WHERE {tests} ORDER BY position DESC LIMIT {limit + 1})"
        f" AS runs, LATERAL ({_STEP_TALLY}) AS tally ORDER BY position DESC",
        *arguments,
    )
    page = rows[:limit]
    streams = [row["stream"] for row in page]
    spends = await _spends(database, _ATTEMPTS, "stream", "stream = ANY($1)", [streams])
    return RunPage(
        runs=[
            RunSummary(**row, **vars(SpendTotal.of(spends.get(row["stream"], ())))) for row in page
        ],
        next_cursor=str(page[-1]["position"]) if rows[limit:] else None,
    )


async def checkpoints(database: Database, stream: str, after: int, limit: int) -> CheckpointPage:
    rows = await database.fetch(
        "SELECT * FROM checkpoints WHERE stream = $1 AND version > $2 ORDER BY version LIMIT $3",
        *(stream, after, limit + 1),
    )
    page = [Checkpoint(**row) for row in rows[:limit]]
    next_cursor = str(page[-1].version) if rows[limit:] else None
    return CheckpointPage(checkpoints=page, next_cursor=next_cursor)


async def cost_report(
    database: Database,
    by: CostGrouping,
    workspace: str | None,
    stream: str | None,
    since: datetime | None,
) -> CostReport:
    chosen = where({"workspace =": workspace, "stream =": stream, "time >=": since})
    spends = await _spends(database, _ATTEMPTS_AND_TURNS, by, *chosen)
    return CostReport(
        total=SpendTotal.of(spend for group in spends.values() for spend in group),
        by=by,
        groups={name: SpendTotal.of(group) for name, group in spends.items()},
    )


async def hourly_costs(
    database: Database, workspace: str, since: datetime
) -> dict[datetime, float]:
    """In dollars, as far as they are known."""
    query = "SELECT hour, nano_usd FROM hourly_costs WHERE workspace = $1 AND hour >= $2"
    return {hour: nano / 1e9 for hour, nano in await database.fetch(query, workspace, since)}


async def flow_names(database: Database, workspace: str) -> list[str]:
    """Of those that have run. It hops through the index, from each name to the next."""
    rows = await database.fetch(
        "WITH RECURSIVE names (flow) AS (SELECT min(flow) FROM runs WHERE workspace = $1 UNION ALL"
        " SELECT (SELECT min(r.flow) FROM runs r WHERE workspace = $1 AND r.flow > names.flow)"
        " FROM names WHERE flow IS NOT NULL)"
        f" SELECT flow FROM names WHERE flow IS NOT NULL LIMIT {MOST_NAMES}",
        workspace,
    )
    return [flow for (flow,) in rows]


async def workspaces(database: Database) -> list[str]:
    rows = await database.fetch(
        "SELECT stream FROM streams WHERE stream > 'workspace/' AND stream < 'workspace/~'"
        f" ORDER BY stream LIMIT {MOST_NAMES}"
    )
    return [Stream.of(key).id for (key,) in rows]


def where(filters: dict[str, Any]) -> tuple[str, list[Any]]:
    """Build a condition from the filters that have a value. It leaves out unfinished imports."""
    given = {test: value for test, value in filters.items() if value is not None}
    tests = [f"{test} ${number}" for number, test in enumerate(given, start=1)]
    if "workspace =" not in given:
        tests.append(f"workspace NOT IN ({BEING_IMPORTED})")
    return " AND ".join(tests), list(given.values())


async def _spends(
    database: Database, source: str, by: str, tests: str, arguments: list[Any]
) -> dict[str, list[Spend]]:
    """Known and unknown costs are summed apart, so that an unknown one never reads as zero."""
    rows = await database.fetch(
        f"SELECT {by}, model, sum(cost_usd), bool_or(estimated), {_TOKENS}"
        f" FROM {source},"
        " json_to_recordset(spend) AS s (model text, usage json, cost_usd float8, estimated bool)"
        f" WHERE {tests} GROUP BY 1, 2, cost_usd IS NULL ORDER BY 1",
        *arguments,
    )
    spends: dict[str, list[Spend]] = {}
    for group, model, cost, estimated, *tokens in rows:
        usage = Usage(**dict(zip(Usage.model_fields, tokens, strict=True)))
        spend = Spend(model=model, usage=usage, cost_usd=cost, estimated=estimated)
        spends.setdefault(group, []).append(spend)
    return spends
