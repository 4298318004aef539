"""`relay planrelay list`, `show`, `watch` and `export`: the commands that only read Relays."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from relay.arguments import absolute_path
from relay.planrelay.handle import RelayHandle, is_on_autopilot
from relay_cli import exit_codes
from relay_cli.commands.planrelay.arguments import open_to_read, planrelay_client
from relay_cli.commands.planrelay.discussion import DiscussionPrinter, print_summary, status_text
from relay_cli.flags import AllFlag, JsonFlag, RelayArgument, WorkspaceFlag
from relay_cli.terminal import (
    Detached,
    err,
    new_table,
    one_line,
    out,
    plain_json,
    plain_text,
    print_json,
    write_stdout,
)
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest
from relay_proto.planrelay.values import RelayStatus
from relay_proto.planrelay.views import ExportFormat


async def list_relays(
    *,
    status: RelayStatus | None = None,
    limit: int = 50,
    everywhere: AllFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """List Relays, the newest first.

    Parameters
    ----------
    status
        Only the Relays with this status.
    limit
        How many Relays to list.
    """
    listed = await planrelay_client(workspace).relays(status, everywhere=everywhere, limit=limit)
    if json:
        print_json({"relays": [relay.model_dump(mode="json") for relay in listed]})
        return
    workspace_heading = ["WORKSPACE"] if everywhere else []
    rows = new_table("ID", *workspace_heading, "STATUS", "TURNS", "AGENTS", "CREATED", "TASK")
    for relay in listed:
        rows.add_row(
            relay.id,
            *([relay.workspace] if everywhere else []),
            status_text(relay.status, relay.stalled),
            f"{relay.turns}/{relay.round_limit * 2}",
            one_line(f"{relay.agent_a}, {relay.agent_b}"),
            f"{relay.created_at.astimezone():%F %H:%M}",
            one_line(relay.title),
        )
    out.print(rows if listed else "No Relays here. Start one with `relay planrelay create`.")


async def show(
    id: RelayArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Print a Relay's discussion so far, and how it stands."""
    relay = await open_to_read(id, workspace)
    turns = (await relay.turns())[: relay.view.turns]
    if json:
        transcript = [turn.model_dump(mode="json") for turn in turns]
        print_json(relay.view.model_dump(mode="json") | {"transcript": transcript})
        return
    DiscussionPrinter(out).show(relay.view, turns)
    print_summary(relay.view)


async def watch(
    id: RelayArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> int:
    """Follow a Relay until it has an outcome, or its autopilot stops."""
    return await follow_relay(await open_to_read(id, workspace), json, until_autopilot_stops=False)


async def follow_relay(relay: RelayHandle, json: bool, until_autopilot_stops: bool) -> int:
    """Print a Relay as it goes on, until it has an outcome or its autopilot stops.

    Returns the exit code. With `until_autopilot_stops`, an autopilot has just been started, so the
    wait also ends if it has stopped already. Ctrl-C raises `Detached`.
    """
    discussion = DiscussionPrinter(err if json else out)
    try:
        async with aclosing(relay.watch()) as updates:
            async for view, turns in updates:
                discussion.show(view, turns)
                discussion.show_transient_states(view)
                if until_autopilot_stops and not is_on_autopilot(view):
                    break
                until_autopilot_stops = is_on_autopilot(view)
    except (asyncio.CancelledError, KeyboardInterrupt):
        err.print(f"Detached. The Relay goes on. Follow it:  relay planrelay watch {relay.id}")
        if json:
            print_json(relay.view.model_dump(mode="json"))
        raise Detached from None
    if json:
        print_json(relay.view.model_dump(mode="json"))
    else:
        print_summary(relay.view)
    return exit_codes.of_relay(relay.view)


async def export(
    id: RelayArgument,
    /,
    *,
    format: ExportFormat = "markdown",
    repo: str | None = None,
    file: Annotated[Path | None, Parameter(name="--out")] = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Print the latest revision of the contract, and whether it is agreed.

    Parameters
    ----------
    format
        The format to print the contract in.
    repo
        Only this repository's tasks, with everything that both repositories share.
    file
        Write the contract to this file.
    """
    is_json = json or format == "json"
    relay = await open_to_read(id, workspace)
    text = await relay.export("json" if is_json else "markdown", repo)
    if file:
        saved = plain_json(jsontext.DECODER.decode(text)) + "\n" if is_json else plain_text(text)
        try:
            absolute_path(file).write_text(saved, encoding="utf-8")
        except OSError as error:
            raise InvalidRequest(f"Cannot write {file}: {error.strerror}. Correct --out.") from None
    if json or (is_json and not file):
        print_json(jsontext.DECODER.decode(text))
    elif not file:
        write_stdout(plain_text(text))
