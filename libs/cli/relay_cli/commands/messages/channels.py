"""`relay channels`, `join` and `leave`: the commands for channels and their members."""

from typing import Annotated

from cyclopts import Parameter

from relay.caller import open_caller
from relay.messages.client import MessageClient
from relay_cli.flags import JsonFlag, WorkspaceFlag
from relay_cli.terminal import logger, new_table, out, plain_text, print_json

ChannelArgument = Annotated[
    str, Parameter(name="CHANNEL", help="The channel's name, with or without its #.")
]
MemberArgument = Annotated[
    str | None,
    Parameter(name="NAME", help="The agent or person who joins or leaves. By default, you."),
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
    """Join a channel, and create it if it is new."""
    await _set_membership(channel, name, workspace, json, joined=True)


async def leave(
    channel: ChannelArgument,
    name: MemberArgument = None,
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Leave a channel."""
    await _set_membership(channel, name, workspace, json, joined=False)


async def _set_membership(
    channel: str, name: str | None, workspace: str | None, json: bool, *, joined: bool
) -> None:
    async with open_caller(workspace, logger) as caller:
        await MessageClient(caller).set_membership(channel, name, joined)
    channel = channel.removeprefix("#").lower()
    if json:
        print_json({"channel": channel, "member": name or caller.address, "joined": joined})
    else:
        out.print(plain_text(f"{name or 'You'} {'joined' if joined else 'left'} #{channel}."))
