"""`relay mcp-config`, which admits a guest: an agent whose process Relay does not run."""

from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from relay.agents.client import AgentClient
from relay.caller import open_caller
from relay_cli.flags import ChannelsFlag, JsonFlag, WorkspaceFlag
from relay_cli.terminal import err, logger, print_json, write_stdout
from relay_harness.providers.registry import mcp_clients

_CLIENTS = {client.name: client for client in mcp_clients()}
if TYPE_CHECKING:
    ClientName = str
else:
    ClientName = Literal[tuple(_CLIENTS)]  # Gives the choices for help, completion and refusals.


async def mcp_config(
    client: Annotated[ClientName, Parameter(name="CLIENT")],
    /,
    *,
    name: str | None = None,
    channel: ChannelsFlag = (),
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Let an agent that you start yourself join as a guest, and print its MCP settings.

    Parameters
    ----------
    client
        The program that the agent runs in.
    name
        The guest's name. By default it comes from CLIENT: Claude, then Claude-2.
    """
    async with open_caller(workspace, logger) as caller:
        guest = await AgentClient(caller).invite(client, name, channel)
    url = f"{caller.connection.url}/mcp"
    name = guest.agent.name
    config = _CLIENTS[client].config(url, guest.token)
    file = _CLIENTS[client].file
    if json:
        settings = {"url": url, "token": guest.token, "file": file, "config": config}
        print_json({"agent": guest.agent.model_dump(mode="json"), **settings})
        return
    err.print(f"{name} has joined as a guest. Add this to {file}:")
    write_stdout(config)
    err.print(f"It holds the token of {name}: do not commit it. `relay release {name}` ends both.")
