"""`relay runs`, `show`, `events`, `artifacts` and `cost`: the commands that only read runs."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from relay.arguments import absolute_path
from relay.runs import narration
from relay.runs.client import open_run_client
from relay_cli.commands.runs import results
from relay_cli.flags import AllFlag, FollowFlag, JsonFlag, RunArgument, WorkspaceFlag
from relay_cli.ids import id_to_read
from relay_cli.terminal import (
    err,
    format_duration,
    logger,
    new_table,
    out,
    plain_text,
    print_json,
    truncate,
)
from relay_proto import jsontext
from relay_proto.runs.values import RunStatus
from relay_proto.runs.views import CostGrouping

EVENT_CHARACTERS = 160
"""How much of an event's data `relay events` prints."""
NAMED_STEPS = 3
"""How many failed or skipped steps `relay runs` names for each run."""


async def runs(
    *,
    status: RunStatus | None = None,
    flow: str | None = None,
    limit: int = 20,
    cursor: str | None = None,
    everywhere: AllFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """List runs, the newest first.

    Parameters
    ----------
    status
        Only the runs with this status.
    flow
        Only the runs of the flow with this name.
    limit
        How many runs to list, up to 1000.
    cursor
        List the next page. The previous page ends with its cursor.
    """
    async with open_run_client(workspace, logger) as client:
        page = await client.runs(
            all=everywhere, status=status, flow=flow, limit=limit, cursor=cursor
        )
    if json:
        print_json(page.model_dump(mode="json"))
        return
    workspace_heading = ["WORKSPACE"] if everywhere else []
    rows = new_table(
        "RUN", *workspace_heading, "FLOW", "STATUS", "STEPS", "COST", "STARTED", "TOOK", "NOTES"
    )
    for run in page.runs:
        duration = ""
        if run.ended_at:
            duration = format_duration((run.ended_at - run.started_at).total_seconds())
        rows.add_row(
            run.run_id,
            *([run.workspace] if everywhere else []),
            plain_text(run.flow),
            results.run_status_text(run),
            f"{run.steps_done}/{run.steps_total}",
            "scripted"
            if run.provider == "scripted" and run.cost_usd == 0
            else narration.format_cost(run),
            f"{run.started_at.astimezone():%F %R}",
            duration,
            plain_text(narration.describe_failed_and_skipped(run, NAMED_STEPS)),
        )
    out.print(rows if page.runs else "No runs here. Try --all, or start one with `relay demo`.")
    if page.next_cursor:
        out.print(f"For older ones, add --cursor {page.next_cursor}", style="dim")


async def show(
    run: RunArgument,
    /,
    *,
    at: int | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Show a run: its steps, their cost, its handoffs and its artifacts.

    Parameters
    ----------
    at
        Show the run as it was after this many events. `relay events` numbers them.
    """
    run = await id_to_read("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        found = await client.get(run, at=at)
        if at is None:
            found = await client.with_artifacts_if_writable(found, logger)
    if json:
        print_json(results.as_json(found))
    else:
        results.print_details(found, past=at is not None)


async def events(
    run: RunArgument,
    /,
    *,
    follow: FollowFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """List the events of a run. With --json, they are CloudEvents."""
    listed = []
    run = await id_to_read("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        async for event in client.events(run, follow=follow):
            shown = truncate(jsontext.dump(event.data), EVENT_CHARACTERS)
            line = (
                f"{event.relayversion:>4}  {event.time.astimezone():%T}  {event.type:<21}  {shown}"
            )
            if json:
                listed.append(event.model_dump(mode="json"))
            if follow or not json:
                console = err if json else out
                console.print(plain_text(line))
    if json:
        print_json({"events": listed})


async def artifacts(
    run: RunArgument,
    /,
    *,
    folder: Annotated[
        Path | None,
        Parameter(name="--out", help="The folder to write to. By default, one in RELAY_HOME."),
    ] = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write a run's artifacts to disk, and print their paths."""
    run = await id_to_read("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        destination = absolute_path(folder) if folder else None
        found = await client.with_artifacts(await client.get(run), destination)
    if json:
        print_json({"run_id": found.run_id, "artifacts": found.artifacts})
    elif found.artifacts:
        out.print(plain_text("\n".join(found.artifacts.values())))
    else:
        err.print(f"Run {found.run_id} has no artifacts.")


async def cost(
    run: str | None = None,
    /,
    *,
    by: CostGrouping | None = None,
    since: datetime | None = None,
    everywhere: AllFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Add up the tokens and cost of runs, failed attempts included, and of agents (@NAME).

    Parameters
    ----------
    run
        Only this run: its id, or a unique prefix of it.
    by
        What to group by. By default flow, or step for one run.
    since
        Only from this date or time on, such as 2026-01-31.
    """
    if run:
        run = await id_to_read("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        report = await client.costs(
            by=by or ("step" if run else "flow"),
            all=everywhere,
            run=run,
            since=since.astimezone().isoformat() if since else None,
        )
    if json:
        print_json(report.model_dump(mode="json"))
        return
    rows = new_table(report.by.upper(), "COST", "TOKENS")
    for name, total in (*report.groups.items(), ("total", report.total)):
        rows.add_row(plain_text(name), narration.format_cost(total), results.format_tokens(total))
    out.print(rows)
    if report.total.cost_estimated:
        out.print("~ Estimated, from a price list.", style="dim")
    if report.total.cost_incomplete:
        out.print("+ Some of the cost is unknown.", style="dim")
