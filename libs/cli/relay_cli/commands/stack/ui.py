"""`relay ui`, which opens the stack's web console."""

import webbrowser
from typing import Annotated

from cyclopts import Parameter

from relay.runs.client import open_run_client
from relay_cli.flags import JsonFlag, Switch, WorkspaceFlag
from relay_cli.terminal import err, logger, out, print_json

NoOpenFlag = Annotated[Switch, Parameter(help="Only print the link, and open no browser.")]


async def ui(
    *, no_open: NoOpenFlag = False, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Open the console in a browser, signed in by a link that works once."""
    async with open_run_client(workspace, logger) as client:
        link = await client.console_link()
    if json:
        print_json(link.model_dump(mode="json"))
        return
    out.print(link.url)
    if no_open or not webbrowser.open(link.url):
        err.print(f"Open this link by {link.expires_at.astimezone():%H:%M}. It works once.")
