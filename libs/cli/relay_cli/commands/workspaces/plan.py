"""`relay workspace`, which shows and sets the plan that limits a workspace's Relays."""

from cyclopts import App

from relay.planrelay.owner import PlanRelay
from relay_cli.flags import JsonFlag, WorkspaceFlag
from relay_cli.terminal import logger, out, print_json
from relay_proto.planrelay.values import Plan
from relay_proto.planrelay.views import PlanView


async def show(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """Show the workspace's plan, and what is left of its allowance."""
    _print_plan(await PlanRelay(workspace=workspace, logger=logger).plan(), json)


async def set_plan(
    *,
    plan: Plan,
    allowance: int | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Set the workspace's plan. There is no payment.

    Parameters
    ----------
    plan
        The Starter plan has a monthly allowance of Relays, and no moderator, templates or presets.
    allowance
        How many Relays the Starter plan allows each month. At first it is 3.
    """
    _print_plan(await PlanRelay(workspace=workspace, logger=logger).set_plan(plan, allowance), json)


def _print_plan(view: PlanView, json: bool) -> None:
    if json:
        print_json(view.model_dump())
    elif view.plan == "starter":
        out.print(f"Starter plan: {view.used} of {view.allowance} Relays used this month (UTC).")
    else:
        out.print("Developer plan: any number of Relays, with moderators, templates and presets.")


workspace = App(name="workspace", help="Show or set a workspace's plan.", version_flags=[])
workspace.command(show)
workspace.command(set_plan, name="set")
