"""`relay channels`, `join` and `leave`."""

from typing import Annotated

from cyclopts import Parameter

from relay.caller import open_caller
from relay.messages.client import MessageClient
from relay_cli.flags import JsonFlag, WorkspaceFlag
from relay_cli.terminal import logger, new_table, out, plain_text, print_json

ChannelArgument = Annotated[str, Parameter(name="CHANNEL", help="With or without its #.")]
MemberArgument = Annotated[
    str | None, Parameter(name="NAME", help="An agent or a person. By default, you.")
]


async def channels(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """List the channels, and who is in each."""
    async with open_caller(workspace, logger) as caller:
        listed = await MessageClient(caller).channels()
    if json:
        print_json({"channels": [channel.model_dump() for channel in listed]})
        return
    rows = new_table("CHANNEL", "MEMBERS")
    for channel in listed:
        rows.add_row(f"#{channel.name}", ", ".join(channel.members))
    out.print(rows)


async def join(
    channel: ChannelArgument,
    name: MemberArgument = None,
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Join a channel, and make it if it is new."""
    await _set_membership(channel, name, True, workspace, json)


async def leave(
    channel: ChannelArgument,
    name: MemberArgument = None,
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Leave a channel."""
    await _set_membership(channel, name, False, workspace, json)


async def _set_membership(
    channel: str, name: str | None, joined: bool, workspace: str | None, json: bool
) -> None:
    async with open_caller(workspace, logger) as caller:
        await MessageClient(caller).set_membership(channel, name, joined)
    channel = channel.removeprefix("#").lower()
    if json:
        print_json({"channel": channel, "member": name or caller.address, "joined": joined})
    else:
        out.print(plain_text(f"{name or 'You'} {'joined' if joined else 'left'} #{channel}."))
