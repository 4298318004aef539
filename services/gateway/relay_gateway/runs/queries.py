"""Queries on the read models of runs and costs, for the routes and the console.

A `workspace` of None means all workspaces.
"""

from datetime import datetime
from typing import Any

from relay_gateway.sql import next_cursor, where_clause
from relay_platform.postgres.database import Database
from relay_proto.runs.views import (
    Checkpoint,
    CheckpointPage,
    CostGrouping,
    CostReport,
    RunPage,
    RunSummary,
)
from relay_proto.spend import Spend, SpendTotal, Usage

MAX_FLOW_NAMES = 200

_ATTEMPT_COSTS = "costs JOIN runs USING (stream)"
# An agent that a step started is left out, since that step's attempt has its cost already.
_ATTEMPT_AND_TURN_COSTS = f"""(
    SELECT workspace, stream, time, spend, flow, run_id AS run, flow || '/' || step AS step
    FROM {_ATTEMPT_COSTS}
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
_TOKEN_SUMS = ", ".join(f"sum((usage->>'{kind}')::bigint)::bigint" for kind in Usage.model_fields)


async def list_runs(
    database: Database,
    workspace: str | None,
    status: str | None,
    flow: str | None,
    before: int | None,
    limit: int,
) -> RunPage:
    """Return a page of runs, newest first, each with its cost and a tally of its steps."""
    condition, arguments = where_clause(
        {"workspace =": workspace, "status =": status, "flow =": flow, "position <": before}
    )
    rows = await database.fetch(
        "SELECT * FROM"
        f" (SELECT * FROM runs WHERE {condition} ORDER BY position DESC LIMIT {limit + 1}) AS runs,"
        f" LATERAL ({_STEP_TALLY}) AS tally ORDER BY position DESC",
        *arguments,
    )
    page = rows[:limit]
    streams = [row["stream"] for row in page]
    spends = await _sum_spends(database, _ATTEMPT_COSTS, "stream", "stream = ANY($1)", [streams])
    return RunPage(
        runs=[
            RunSummary(**row, **vars(SpendTotal.of(spends.get(row["stream"], ())))) for row in page
        ],
        next_cursor=next_cursor(rows, limit, "position"),
    )


async def list_checkpoints(
    database: Database, stream: str, after: int, limit: int
) -> CheckpointPage:
    """Return a page of a run's checkpoints after a version, oldest first."""
    rows = await database.fetch(
        "SELECT * FROM checkpoints WHERE stream = $1 AND version > $2 ORDER BY version LIMIT $3",
        stream,
        after,
        limit + 1,
    )
    return CheckpointPage(
        checkpoints=[Checkpoint(**row) for row in rows[:limit]],
        next_cursor=next_cursor(rows, limit, "version"),
    )


async def cost_report(
    database: Database,
    by: CostGrouping,
    workspace: str | None,
    stream: str | None,
    since: datetime | None,
) -> CostReport:
    """Sum the costs of attempts and of agents' turns. An agent is listed as `@name`."""
    condition, arguments = where_clause(
        {"workspace =": workspace, "stream =": stream, "time >=": since}
    )
    spends = await _sum_spends(database, _ATTEMPT_AND_TURN_COSTS, by, condition, arguments)
    return CostReport(
        total=SpendTotal.of(spend for group in spends.values() for spend in group),
        by=by,
        groups={name: SpendTotal.of(group) for name, group in spends.items()},
    )


async def hourly_costs(
    database: Database, workspace: str, since: datetime
) -> dict[datetime, float]:
    """Return the known cost of each hour, in dollars."""
    query = "SELECT hour, nano_usd FROM hourly_costs WHERE workspace = $1 AND hour >= $2"
    rows = await database.fetch(query, workspace, since)
    return {hour: nano_usd / 1e9 for hour, nano_usd in rows}


async def flow_names(database: Database, workspace: str) -> list[str]:
    """Return the names of the flows that have run.

    The query skips through the index from each name to the next, so it does not read every run.
    """
    rows = await database.fetch(
        "WITH RECURSIVE names (flow) AS (SELECT min(flow) FROM runs WHERE workspace = $1 UNION ALL"
        " SELECT (SELECT min(r.flow) FROM runs r WHERE workspace = $1 AND r.flow > names.flow)"
        " FROM names WHERE flow IS NOT NULL)"
        f" SELECT flow FROM names WHERE flow IS NOT NULL LIMIT {MAX_FLOW_NAMES}",
        workspace,
    )
    return [flow for (flow,) in rows]


async def _sum_spends(
    database: Database, source: str, group_by: str, condition: str, arguments: list[Any]
) -> dict[str, list[Spend]]:
    """Sum spends by group and model. Unknown costs are summed apart, so none reads as zero."""
    rows = await database.fetch(
        f"SELECT {group_by}, model, sum(cost_usd), bool_or(estimated), {_TOKEN_SUMS}"
        f" FROM {source},"
        " json_to_recordset(spend) AS s (model text, usage json, cost_usd float8, estimated bool)"
        f" WHERE {condition} GROUP BY 1, 2, cost_usd IS NULL ORDER BY 1",
        *arguments,
    )
    spends: dict[str, list[Spend]] = {}
    for group, model, cost, estimated, *tokens in rows:
        usage = Usage(**dict(zip(Usage.model_fields, tokens, strict=True)))
        spend = Spend(model=model, usage=usage, cost_usd=cost, estimated=estimated)
        spends.setdefault(group, []).append(spend)
    return spends
