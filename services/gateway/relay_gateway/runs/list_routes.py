"""Lists, from the read models. Send `Relay-Position` to be sure of seeing your own writes."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AwareDatetime

from relay_gateway.calls import Called
from relay_gateway.openapi import READS_OWN_WRITES
from relay_gateway.parameters import Everywhere, Limit, Position, Version
from relay_gateway.runs import queries as listings
from relay_proto.fields import Label
from relay_proto.model import Slug
from relay_proto.runs.values import RUN, RunStatus
from relay_proto.runs.views import CheckpointPage, CostGrouping, CostReport, RunPage
from relay_proto.stack import IdKind, IdMatch, IdMatches
from relay_proto.streams import Stream

router = APIRouter(prefix="/v1", tags=["lists"])

# Further out, a time may have no form in UTC.
_EARLIEST, _LATEST = datetime(2, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


@router.get("/runs", openapi_extra=READS_OWN_WRITES)
async def list_runs(
    call: Called,
    everywhere: Everywhere = False,
    status: RunStatus | None = None,
    flow: Label | None = None,
    cursor: Position = None,
    limit: Limit = 50,
) -> RunPage:
    """The newest first."""
    await call.read_own_writes()
    workspace = call.scope(everywhere)
    return await listings.list_runs(call.platform.database, workspace, status, flow, cursor, limit)


@router.get("/runs/{run_id}/checkpoints", openapi_extra=READS_OWN_WRITES)
async def list_checkpoints(
    run_id: str, call: Called, cursor: Version = 0, limit: Limit = 200
) -> CheckpointPage:
    """One for each step that has ended, the oldest first."""
    stream = (await call.find(RUN, run_id)).stream
    await call.read_own_writes()
    return await listings.checkpoints(call.platform.database, stream.key, cursor, limit)


@router.get("/ids")
async def list_ids(call: Called, kind: IdKind, prefix: Slug) -> IdMatches:
    """The ids that start with `prefix`. They come from the log, so no lag shows."""
    rows = await call.platform.database.fetch(
        "SELECT stream FROM streams WHERE stream >= $1 AND stream < $1 || '~'"
        " AND ($3 OR split_part(stream, '/', 3) = $2)"
        " ORDER BY starts_with(stream, $1 || '/') DESC, split_part(stream, '/', 3) = $2 DESC,"
        " stream LIMIT 5",
        f"{kind}/{prefix}",
        call.workspace,
        call.owns_the_stack,
    )
    streams = [Stream.of(row["stream"]) for row in rows]
    matches = [IdMatch(id=one.id, workspace=one.workspace) for one in streams]
    return IdMatches(workspace=call.workspace, matches=matches)


@router.get("/costs", openapi_extra=READS_OWN_WRITES)
async def get_costs(
    call: Called,
    by: CostGrouping = "flow",
    everywhere: Everywhere = False,
    run: str | None = None,
    since: Annotated[AwareDatetime | None, Query(ge=_EARLIEST, le=_LATEST)] = None,
) -> CostReport:
    stream = (await call.find(RUN, run)).stream.key if run else None
    await call.read_own_writes()
    workspace = call.scope(everywhere or bool(run))
    return await listings.cost_report(call.platform.database, by, workspace, stream, since)
