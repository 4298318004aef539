"""What the commands share: the way to a Relay, and how an agent is typed."""

from typing import Annotated

from cyclopts import Parameter

from relay.planrelay.handle import RelayHandle
from relay.planrelay.owner import PlanRelay
from relay_cli.ids import id_to_change, id_to_read
from relay_cli.terminal import logger

TextArgument = Annotated[
    str, Parameter(name="TEXT", allow_leading_hyphen=True, help="The text, or @FILE.")
]


def planrelay_client(workspace: str | None) -> PlanRelay:
    return PlanRelay(workspace=workspace, logger=logger)


async def open_to_change(relay_id: str, workspace: str | None) -> RelayHandle:
    """Open a Relay in order to change it."""
    return await planrelay_client(workspace).get(await id_to_change("relay", relay_id, workspace))


async def open_to_read(relay_id: str, workspace: str | None) -> RelayHandle:
    return await planrelay_client(workspace).get(await id_to_read("relay", relay_id, workspace))


def agent_fields(name_and_repo: str | None, client: str | None) -> dict[str, str]:
    """From `NAME:REPO`. A part that is left out may come from a template or a preset."""
    name, _, repo = (name_and_repo or "").partition(":")
    typed = {"name": name or None, "repo": repo or None, "client": client}
    return {field: value for field, value in typed.items() if value is not None}
