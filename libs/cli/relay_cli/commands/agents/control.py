"""`relay agents`, `screen`, `wait`, `release` and `result`: the commands for existing agents."""

from datetime import UTC, datetime
from typing import Annotated, Any

from cyclopts import Parameter
from rich.text import Text

from relay.agents.client import AgentClient, require_reached
from relay.caller import open_caller
from relay.runs import narration
from relay_cli.flag_values import read_json_flag
from relay_cli.flags import AgentArgument, AllFlag, JsonFlag, Switch, TimeoutFlag, WorkspaceFlag
from relay_cli.terminal import (
    format_duration,
    logger,
    new_table,
    out,
    plain_text,
    print_json,
    write_stdout,
)
from relay_proto.agents.views import AgentSummary, AgentView, AgentWaitCondition
from relay_proto.errors import InvalidResult

_STATUS_STYLES = {
    "idle": "green",
    "busy": "cyan",
    "blocked": "yellow",
    "exited": "dim",
    "released": "dim",
}


async def agents(
    *,
    ended: Switch = False,
    everywhere: AllFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """List the live agents.

    Parameters
    ----------
    ended
        Also list the agents that have exited, or were released.
    """
    async with open_caller(workspace, logger) as caller:
        listed = await AgentClient(caller).summaries(ended, everywhere)
    if json:
        print_json({"agents": [agent.model_dump(mode="json") for agent in listed]})
        return
    names = {agent.id: agent.name for agent in listed}
    workspace_heading = ["WORKSPACE"] if everywhere else []
    rows = new_table(
        "NAME", *workspace_heading, "STATUS", "CLI", "RUNTIME", "PARENT", "COST", "TIME"
    )
    for agent in listed:
        rows.add_row(
            agent.name,
            *([agent.workspace] if everywhere else []),
            Text(_status_words(agent), _STATUS_STYLES.get(agent.status, "")),
            plain_text(" ".join(filter(None, [agent.cli, agent.model]))),
            agent.runtime,
            names.get(agent.parent or "", agent.parent),
            "" if agent.cost_usd == 0 else narration.format_cost(agent),
            format_duration(
                ((agent.ended_at or datetime.now(UTC)) - agent.spawned_at).total_seconds()
            ),
        )
    out.print(rows if listed else "No agents here. Start one with `relay spawn claude`.")


async def screen(
    name: AgentArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Print an agent's screen as text, also after it has ended."""
    async with open_caller(workspace, logger) as caller:
        text = await AgentClient(caller).screen(name)
    if json:
        print_json({"text": text})
    else:
        write_stdout(f"{plain_text(text)}\n")


async def wait(
    name: AgentArgument,
    /,
    *,
    awaited: Annotated[AgentWaitCondition, Parameter(name="--for")] = "result",
    timeout: TimeoutFlag = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Wait for an agent's result and print it, or until the agent is ready, idle or has ended.

    Parameters
    ----------
    awaited
        What to wait for. If the agent ends first, the command exits with 1.
    """
    async with open_caller(workspace, logger) as caller:
        client = AgentClient(caller)
        agent = await client.wait((await client.get(name)).id, awaited, timeout)
    require_reached(agent, awaited, timeout)
    if json:
        print_json(_as_json(agent))
    elif awaited == "result" and agent.result:
        print_json(agent.result.data)
    else:
        out.print(_status_sentence(agent))


async def release(
    name: AgentArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """End an agent and everything that it started, and wait until all have ended."""
    async with open_caller(workspace, logger) as caller:
        agent = await AgentClient(caller).release(name)
    if json:
        print_json(_as_json(agent))
    else:
        out.print(_status_sentence(agent))


async def result(
    data: Annotated[str, Parameter(name="JSON", allow_leading_hyphen=True)],
    /,
    *,
    partial: Switch = False,
    metadata: str | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Inside an agent: submit its result. A result that does not fit its schema is refused.

    Parameters
    ----------
    data
        The result: JSON, @FILE, or - for stdin.
    partial
        Submit an interim result, which ends no wait.
    metadata
        A JSON object to store with the result.
    """
    value = _read_json_argument("The result", data)
    extra = None if metadata is None else _read_json_argument("--metadata", metadata)
    async with open_caller(workspace, logger) as caller:
        await AgentClient(caller).submit_result(value, not partial, extra)
    if json:
        print_json({"final": not partial})
    else:
        out.print("The result is stored.")


def _read_json_argument(what: str, text: str) -> Any:
    try:
        return read_json_flag("@-" if text == "-" else text)
    except ValueError as error:
        raise InvalidResult(f"{what} cannot be read. {error}") from None


def _as_json(agent: AgentView) -> dict[str, Any]:
    """Return the document that `--json` prints for an agent.

    The result bypasses Pydantic, which refuses the lone surrogates that a result may hold.
    """
    submitted = dict(agent.result) if agent.result else None
    return agent.model_dump(mode="json", exclude={"result"}) | {"result": submitted}


def _status_words(agent: AgentSummary) -> str:
    has_code = agent.status == "exited" and agent.exit_code is not None
    return f"exited with {agent.exit_code}" if has_code else agent.status


def _status_sentence(agent: AgentSummary) -> str:
    verb = {"exited": "has", "released": "was"}.get(agent.status, "is")
    return f"{agent.name} {verb} {_status_words(agent)}."
