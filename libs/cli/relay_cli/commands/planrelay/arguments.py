"""Turns the arguments that the PlanRelay commands share into a Relay's handle or an agent."""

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
    """Return the SDK's client for the Relays of a workspace."""
    return PlanRelay(workspace=workspace, logger=logger)


async def open_to_change(relay_id: str, workspace: str | None) -> RelayHandle:
    """Return the handle of a Relay to act on. A prefix of its id matches only in this workspace."""
    return await planrelay_client(workspace).get(await id_to_change("relay", relay_id, workspace))


async def open_to_read(relay_id: str, workspace: str | None) -> RelayHandle:
    """Return the handle of a Relay to read. A prefix of its id may match in any workspace."""
    return await planrelay_client(workspace).get(await id_to_read("relay", relay_id, workspace))


def agent_fields(name_and_repo: str | None, client: str | None) -> dict[str, str]:
    """Parse `NAME:REPO`. A part that is missing is left out, for a template or a preset to fill."""
    name, _, repo = (name_and_repo or "").partition(":")
    typed = {"name": name or None, "repo": repo or None, "client": client}
    return {field: value for field, value in typed.items() if value is not None}
