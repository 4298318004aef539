"""Listing and deleting templates, and keeping presets."""

from typing import Annotated

from cyclopts import Parameter

from relay_cli.commands.planrelay.arguments import agent_fields, plans_in
from relay_cli.flags import JsonFlag, WorkspaceFlag
from relay_cli.terminal import one_line, out, plain, print_json, table

NameArgument = Annotated[str, Parameter(name="NAME")]


async def templates(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """List what `create --from` takes: the built-in starting points, and your templates."""
    plans = plans_in(workspace)
    built_in = await plans.starting_points()
    saved = await plans.templates() if (await plans.plan()).plan == "developer" else []
    if json:
        points, own = ([one.model_dump() for one in listed] for listed in (built_in, saved))
        print_json({"starting_points": points, "templates": own})
        return
    rows = table("FROM", "KIND", "FOR")
    for point in built_in:
        rows.add_row(point.id, "built-in", point.name)
    for template in saved:
        rows.add_row(one_line(template.name), "template", one_line(template.title))
    out.print(rows)


async def delete_template(
    name: NameArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Delete a template."""
    await plans_in(workspace).delete_template(name)
    _report("Deleted the template", name, json)


async def presets(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """List the presets, from which `create --preset-a` fills an agent."""
    saved = await plans_in(workspace).presets()
    if json:
        print_json({"presets": [preset.model_dump() for preset in saved]})
        return
    rows = table("PRESET", "NAME", "REPO", "CLIENT")
    for preset in saved:
        rows.add_row(*map(one_line, (preset.name, *dict(preset.agent).values())))
    out.print(rows if saved else "No presets here. Save one with `relay planrelay save-preset`.")


async def save_preset(
    name: NameArgument,
    /,
    *,
    agent: str,
    client: str | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Save an agent under a name.

    Parameters
    ----------
    agent
        NAME:REPO, such as Backend:shop-api.
    client
        Such as "Claude Code" or Cursor.
    """
    await plans_in(workspace).save_preset(name, agent_fields(agent, client))
    _report("Saved the preset", name, json)


async def delete_preset(
    name: NameArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Delete a preset."""
    await plans_in(workspace).delete_preset(name)
    _report("Deleted the preset", name, json)


def _report(done: str, name: str, json: bool) -> None:
    if json:
        print_json({"name": name})
    else:
        out.print(plain(f"{done} {name!r}."))
