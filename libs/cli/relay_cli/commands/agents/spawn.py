"""`relay spawn`, which starts an agent, and waits until it is ready or blocked by a dialog."""

import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from relay.agents.client import AgentClient, require_reached
from relay.agents.options import result_type, spawn_request
from relay.arguments import absolute_path
from relay.caller import open_caller
from relay_cli import exit_codes
from relay_cli.flag_values import read_env, read_text_flag
from relay_cli.flags import ChannelsFlag, JsonFlag, Repeated, Switch, TextFlag, WorkspaceFlag
from relay_cli.terminal import err, logger, out, plain_text, print_json
from relay_host.files import read_json
from relay_proto.agents.views import AgentView
from relay_proto.errors import InvalidRequest
from relay_proto.fields import Billing, JsonSchema, PermissionMode

POLL_SECONDS = 1
"""A dialog does not end a wait for readiness, so each wait is this short, to check for one."""
_CLI_HELP = "A vendor such as claude or codex, a harness from settings.json, or any executable."


async def spawn(
    cli: Annotated[str, Parameter(name="CLI", help=_CLI_HELP)],
    /,
    *args: Annotated[str, Parameter(name="ARGS")],
    name: str | None = None,
    task: TextFlag = None,
    headless: Switch = False,
    channel: ChannelsFlag = (),
    result_schema: Path | None = None,
    model: str | None = None,
    cwd: Path | None = None,
    env: Repeated = (),
    billing: Billing | None = None,
    permission_mode: PermissionMode | None = None,
    trust_cwd: Switch = False,
    restart: int | None = None,
    worktree: Switch = False,
    pool: str | None = None,
    skip_relay_prompt: Switch = False,
    detached: Switch = False,
    timeout: float = 60,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """Start an agent, and return once it is ready. The agent outlives this command.

    If the agent stops at a dialog, the command shows its screen, and exits with 75.

    Parameters
    ----------
    args
        The program's own arguments, after --.
    name
        The agent's name. By default it comes from CLI: Claude, then Claude-2.
    task
        The agent's first prompt, or @FILE.
    headless
        Drive the program through its protocol, and not through a terminal.
    result_schema
        A file with the JSON Schema that the agent's result must fit.
    model
        The model, by the name that the CLI uses for it.
    cwd
        The folder that the agent works in. By default, the current one.
    env
        NAME or NAME=VALUE: a variable for the agent. Repeat it for more.
    billing
        With api, the agent gets your API keys, and you pay by the token.
    permission_mode
        What the agent may do without asking. By default, the vendor's own settings apply.
    trust_cwd
        Answer yes if the CLI asks whether to trust its folder.
    restart
        How many times to restart the agent after a crash.
    worktree
        Give the agent a git worktree of its own, on a new branch.
    pool
        The pool of spawners that runs the agent.
    skip_relay_prompt
        Leave out Relay's instructions and its MCP server.
    detached
        Inside an agent: let the new agent outlive the one that spawns it.
    timeout
        How many seconds to wait for the agent to be ready.
    """
    switches = {
        "trust_cwd": trust_cwd,
        "worktree": worktree,
        "skip_relay_prompt": skip_relay_prompt,
        "detached": detached,
    }
    options: dict[str, Any] = {
        **{option: True for option, is_on in switches.items() if is_on},
        "name": name,
        "task": task and read_text_flag(task),
        "runtime": "headless" if headless else None,
        "channels": channel or None,
        "args": args or None,
        "model": model,
        "cwd": cwd,
        "env": read_env(env) or None,
        "billing": billing,
        "permission_mode": permission_mode,
        "restart": None if restart is None else {"max": restart},
        "pool": pool,
    }
    schema = _read_schema(result_schema) if result_schema else None
    async with open_caller(workspace, logger) as caller:
        client = AgentClient(caller)
        spawned = await client.spawn(spawn_request(caller, cli, options, schema=schema))
        agent = await _wait_until_ready_or_blocked(client, spawned.id, timeout)
    if json:
        print_json(agent.model_dump(mode="json"))
    if agent.status == "blocked":
        _print_dialog(agent)
        return exit_codes.PAUSED
    if not json:
        branch = f", on the branch {agent.branch} in {agent.cwd}" if agent.branch else ""
        out.print(plain_text(f"{agent.name} is ready{branch}."))
    return 0


def _read_schema(file: Path) -> JsonSchema:
    try:
        schema = read_json(absolute_path(str(file).removeprefix("@")))
    except ValueError as error:
        raise InvalidRequest(f"--result-schema: {error}") from None
    return result_type(schema).schema


async def _wait_until_ready_or_blocked(
    client: AgentClient, agent_id: str, timeout: float
) -> AgentView:
    """Return the agent once it is ready or blocked. Raise if it ends, or if the time runs out."""
    deadline = time.monotonic() + timeout
    while True:
        remaining = deadline - time.monotonic()
        agent = await client.long_poll(agent_id, "ready", max(min(remaining, POLL_SECONDS), 0))
        if agent.reached or agent.status == "blocked":
            return agent
        if agent.ended_at:
            require_reached(agent, "ready", timeout)
        if remaining <= POLL_SECONDS:
            screen = await client.screen(agent_id)
            raise TimeoutError(
                f"{agent.name} is not ready after {timeout:g} s, and still runs. "
                f"`relay release {agent.name}` ends it. Its screen:\n{screen}"
            )


def _print_dialog(agent: AgentView) -> None:
    err.print(plain_text(f"{agent.name} is blocked. {agent.reason}"), style="yellow")
    err.print(plain_text(f"\n{agent.screen}\n"))
    err.print(f"To answer, run `relay attach {agent.name}`. Its task and messages wait until then.")
