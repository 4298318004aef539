"""`relay planrelay run`, `stop` and `implement`: the commands where the stack runs the agents."""

from typing import Annotated

from cyclopts import Parameter

from relay.runs.client import open_run_client
from relay_cli.commands.planrelay.arguments import open_to_change
from relay_cli.commands.planrelay.control import report_relay
from relay_cli.commands.planrelay.queries import follow_relay
from relay_cli.commands.runs.follow import follow_or_detach
from relay_cli.flag_values import read_env
from relay_cli.flags import (
    BillingFlag,
    BudgetFlag,
    DetachFlag,
    EnvFlag,
    JsonFlag,
    RelayArgument,
    Repeated,
    Switch,
    WorkspaceFlag,
)
from relay_cli.terminal import logger

AgentFlag = Annotated[
    str | None,
    Parameter(
        help="The agent, as CLI:FOLDER or CLI/MODEL:FOLDER. By default, the last autopilot's."
    ),
]
FoldersPoolFlag = Annotated[
    str | None, Parameter(help="The pool of spawners that has the folders.")
]


async def run(
    id: RelayArgument,
    /,
    *,
    agent_a: AgentFlag = None,
    agent_b: AgentFlag = None,
    max_budget_usd: float | None = None,
    turn_seconds: float | None = None,
    billing: BillingFlag = None,
    trust_cwd: Switch = False,
    env: Repeated = (),
    pool: FoldersPoolFlag = None,
    detach: Switch = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """Autopilot: spawn the agents read-only, and wake each when it is due. Ctrl-C detaches.

    Parameters
    ----------
    max_budget_usd
        Stop once this Relay's autopilots have cost this many US dollars in all.
    turn_seconds
        Stop if a turn, the contract or a review takes more seconds than this. By default, 900.
    trust_cwd
        Answer yes if an agent's CLI asks whether to trust its folder.
    env
        NAME or NAME=VALUE: a variable for the agents. Repeat it for more.
    detach
        Return as soon as the agents are seated.
    """
    relay = await open_to_change(id, workspace)
    await relay.autopilot(
        agent_a,
        agent_b,
        max_budget_usd=max_budget_usd,
        turn_seconds=turn_seconds,
        billing=billing,
        pool=pool,
        trust_cwd=trust_cwd,
        env=read_env(env),
    )
    if not detach:
        return await follow_relay(relay, json, until_autopilot_stops=True)
    report_relay(relay.view, json)
    return 0


async def stop(
    id: RelayArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Stop the autopilot, and release its agents. The Relay stays as it is."""
    relay = await open_to_change(id, workspace)
    report_relay(await relay.stop_autopilot(), json)


async def implement(
    id: RelayArgument,
    /,
    *,
    agent_a: AgentFlag = None,
    agent_b: AgentFlag = None,
    run_id: str | None = None,
    max_budget_usd: BudgetFlag = None,
    billing: BillingFlag = None,
    env: EnvFlag = (),
    pool: FoldersPoolFlag = None,
    detach: DetachFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """Build the contract's tasks as a run, on a new branch in each repository. Nothing is pushed.

    Parameters
    ----------
    run_id
        The run's id. Give a new id to build the same contract with the same agents again.
    """
    relay = await open_to_change(id, workspace)
    started = await relay.implement(
        agent_a,
        agent_b,
        run_id=run_id,
        max_budget_usd=max_budget_usd,
        billing=billing,
        pool=pool,
        env=read_env(env),
    )
    async with open_run_client(relay.view.workspace, logger) as client:
        build = await client.get(started.run_id)
        return await follow_or_detach(client, build, detach=detach, json=json)
