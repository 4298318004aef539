"""`relay export`, `relay import` and `relay prune`: moving a workspace, and freeing its space."""

import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.filesize import decimal

from relay.arguments import absolute_path
from relay.workspaces.backup import open_backup_client, read_export_header
from relay.workspaces.selection import workspace_name
from relay_cli.flags import JsonFlag, Switch, WorkspaceFlag, YesFlag
from relay_cli.terminal import confirm, err, logger, out, plain_text, print_json
from relay_proto.errors import InvalidRequest
from relay_proto.workspaces.commands import MAX_AGE_SECONDS, PruneRequest
from relay_proto.workspaces.views import ImportReport, PruneReport

FileArgument = Annotated[str, Parameter(name="FILE")]
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


async def export(
    file: FileArgument,
    /,
    *,
    force: Switch = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write a workspace's log, blobs and agent output to one file.

    Parameters
    ----------
    file
        The file to write, such as shop.relay.gz.
    force
        Replace the file if it exists.
    """
    path = _writable_path(absolute_path(file), force)
    async with open_backup_client(workspace, logger) as upkeep:
        exported = await upkeep.export_to(path)
    if not exported.events:
        logger.warning("The workspace %r is empty. Check --workspace.", exported.workspace)
    if json:
        print_json({"file": str(path), **exported.model_dump()})
    else:
        contents = f"{_counted(exported.events, 'event')} and {_counted(exported.blobs, 'blob')}"
        size = decimal(exported.size)
        out.print(plain_text(f"Exported {contents} of {exported.workspace} to {file} ({size})."))


async def import_(
    file: FileArgument, /, *, workspace: str | None = None, json: JsonFlag = False
) -> None:
    """Store an export in an empty workspace. Nothing in it starts by itself.

    Parameters
    ----------
    file
        A file that `relay export` wrote.
    workspace
        The workspace to import into. By default RELAY_WORKSPACE, else the token's workspace, else
        the name of the exported one.
    """
    path = absolute_path(file)
    header = read_export_header(path)
    async with open_backup_client(workspace_name(workspace, header.workspace), logger) as upkeep:
        report = await upkeep.import_from(path)
    if json:
        print_json(report.model_dump(mode="json"))
    else:
        out.print(plain_text("\n".join(_describe_import(report))))


async def prune(
    *,
    older_than: str,
    dry_run: Switch = False,
    yes: YesFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Remove the runs and agents that ended long ago, with their blobs, output and folders.

    Parameters
    ----------
    older_than
        Remove what ended at least this long ago, such as 90d. The units are s, m, h, d and w.
    dry_run
        Only say what would be removed.
    """
    age = _parse_age(older_than)
    async with open_backup_client(workspace, logger) as upkeep:
        report = await upkeep.prune(PruneRequest(older_than_seconds=age, dry_run=True))
        is_empty = not (report.events or report.blobs)
        if not (dry_run or is_empty):
            err.print(f"This will remove {_describe_prune(report)}.")
            confirm("Remove them for good?", yes)
            report = await upkeep.prune(PruneRequest(older_than_seconds=age, as_of=report.as_of))
        if not dry_run and (yes or not is_empty):
            await upkeep.delete_pruned_artifacts(report.workspace)
    if json:
        print_json(report.model_dump(mode="json") | {"dry_run": dry_run})
    elif is_empty:
        out.print(f"Nothing in {report.workspace} ended over {older_than} ago.")
    else:
        out.print(f"{'This would remove' if dry_run else 'Removed'} {_describe_prune(report)}.")


def _writable_path(path: Path, force: bool) -> Path:
    """Return the real path to export to. Refuse to replace a file without `force`."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidRequest(f"{path} is not a regular file. Give a file's name.")
        if path.exists() and not force:
            raise InvalidRequest(f"{path} is there already. Give another name, or add --force.")
        return path.resolve()
    except (OSError, RuntimeError) as error:  # A loop of symbolic links is a RuntimeError.
        raise InvalidRequest(f"Cannot write {path}: {error}. Give another file.") from None


def _describe_import(report: ImportReport) -> list[str]:
    contents = f"{_counted(report.events, 'event')} and {_counted(report.blobs, 'blob')}"
    lines = [f"Imported {contents} into {report.workspace}."]
    if report.runs_under_way:
        more = ", ..." if report.runs_under_way > len(report.run_ids) else ""
        ids = ", ".join(report.run_ids) + more
        lines.append(f"Under way, and standing still until `relay resume` or `relay cancel`: {ids}")
    if report.agents_released:
        lines.append(f"Released {_counted(report.agents_released, 'agent')}: no process travels.")
    if report.schedules_off:
        names = ", ".join(report.schedules_off)
        lines.append(f"Schedules that are off until you remove them and add them again: {names}")
    return lines


def _parse_age(age: str) -> int:
    """Return the seconds in an age such as `90d`."""
    match = re.fullmatch(r"([0-9]{1,12})([smhdw])", age)
    if not match or (seconds := int(match[1]) * _UNIT_SECONDS[match[2]]) > MAX_AGE_SECONDS:
        raise InvalidRequest(
            f"--older-than {age!r}: give a whole number and one of s, m, h, d and w, such as 90d, "
            "up to 100 years."
        )
    return seconds


def _describe_prune(report: PruneReport) -> str:
    return (
        f"{_counted(report.runs, 'run')} and {_counted(report.agents, 'agent')} from "
        f"{report.workspace}, with {_counted(report.events, 'event')} and "
        f"{_counted(report.blobs, 'blob')} ({decimal(report.size)})"
    )


def _counted(number: int, noun: str) -> str:
    """Return the number with its noun, such as "1 run" or "1,200 runs"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
