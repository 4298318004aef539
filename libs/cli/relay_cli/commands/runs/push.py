"""`relay push` and `relay flows`: flows that the stack keeps by name, to run with no caller."""

from urllib.parse import quote

from relay.caller import open_caller
from relay.runs.client import open_run_client
from relay.runs.loader import load_flow
from relay.runs.preparation import StartOptions, prepare_push
from relay.stack import is_remote
from relay_cli.flag_values import read_env
from relay_cli.flags import (
    BillingFlag,
    BudgetFlag,
    EnvFlag,
    FlowArgument,
    JsonFlag,
    ParallelismFlag,
    PoolFlag,
    ProviderFlag,
    Switch,
    WorkspaceFlag,
)
from relay_cli.terminal import logger, new_table, one_line, out, plain_text, print_json
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.jsontext import clean
from relay_proto.runs.views import FlowList
from relay_proto.streams import Done


async def push(
    flow: FlowArgument,
    /,
    *,
    name: str | None = None,
    provider: ProviderFlag = None,
    billing: BillingFlag = None,
    cwd: str | None = None,
    worktree: Switch = False,
    pool: PoolFlag = None,
    parallelism: ParallelismFlag = None,
    max_budget_usd: BudgetFlag = None,
    env: EnvFlag = (),
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Store a flow under a name, for triggers, HTTP and the console. It replaces an earlier push.

    Parameters
    ----------
    name
        The name to store the flow under. By default, the flow's own.
    cwd
        Where the steps run. By default, in a fresh folder.
    worktree
        Run in a git worktree of --cwd, on a new branch.
    """
    loaded = load_flow(flow)
    variables = read_env(env)
    options = StartOptions(
        flow_path=flow,
        flag_provider=provider,
        billing=billing,
        cwd=cwd,
        worktree=worktree,
        pool=pool,
        parallelism=parallelism,
        max_budget_usd=max_budget_usd,
    )
    prepared = prepare_push(loaded, options, ProviderRegistry(), is_remote())
    for warning in (*loaded.warnings(), *prepared.warnings):
        logger.warning("%s", warning)
    async with open_run_client(workspace, logger) as client:
        pushed = await client.push(prepared, name, variables)
    if json:
        print_json(pushed.model_dump(mode="json"))
    else:
        where = pushed.options.cwd or "a fresh folder"
        out.print(plain_text(f"Pushed {pushed.name} {pushed.version}. Its runs work in {where}."))


async def flows(
    *, remove: str | None = None, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """List the pushed flows.

    Parameters
    ----------
    remove
        Remove the flow of this name before listing the rest. Its runs go on.
    """
    async with open_caller(workspace, logger) as caller:
        if remove is not None:
            await caller.call(Done, "DELETE", f"/v1/flows/{quote(clean(remove), safe='')}")
        listed = await caller.call(FlowList, "GET", "/v1/flows")
    if json:
        print_json(listed.model_dump(mode="json"))
        return
    rows = new_table("FLOW", "VERSION", "PUSHED", "PROVIDER", "FOLDER")
    for pushed in listed.flows:
        cells = (
            pushed.name,
            pushed.version,
            f"{pushed.pushed_at.astimezone():%F %T}",
            pushed.options.provider or "",
            pushed.options.cwd or "fresh",
        )
        rows.add_row(*map(one_line, cells))
    out.print(rows if listed.flows else "No flow is pushed. `relay push FLOW` pushes one.")
