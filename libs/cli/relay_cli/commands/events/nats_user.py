"""`relay nats-user`, which manages the NATS credentials of other systems.

It edits the local stack's NATS configuration itself, and not through the gateway. For any other
NATS server, it prints the entry for an operator to add.
"""

import asyncio
from json import dumps
from typing import Annotated

from cyclopts import App, Parameter

from relay.home import Home
from relay.stack import TargetStack
from relay.workspaces.selection import workspace_name
from relay_cli.flags import JsonFlag, WorkspaceFlag
from relay_cli.stack.nats_users import NatsUser, read_users, set_users
from relay_cli.stack.plan import NATS
from relay_cli.stack.state import Stack, without_credentials
from relay_cli.terminal import err, logger, new_table, out, print_json
from relay_proto import subjects
from relay_proto.errors import NotFound, StackError

RELOAD_SECONDS = 10


async def create(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """Make credentials that can publish to one workspace, and read its events."""
    target = TargetStack.of()
    user = NatsUser.new(workspace_name(workspace))
    stack = None
    if not target.is_remote:
        await target.find(logger)  # This starts the local stack, if it is not running.
        stack = Stack.of(target.home)
    url = None
    if stack and NATS in stack.plan.servers:
        with stack.layout.explaining_os_errors(), stack.layout.locked():
            set_users(stack, [*read_users(stack.layout), user])
        url = without_credentials(stack.nats_url).replace("://", f"://{user.user}:{user.password}@")
        await _wait_until_accepted(url)
    facts = {
        "url": url,
        **user.model_dump(),
        "inbox_prefix": user.inbox_prefix,
        "publish": subjects.inbound(user.workspace),
        "subscribe": subjects.events_of(user.workspace),
    }
    if json:
        print_json(facts | {"config": user.config_entry()})
        return
    for name, value in facts.items():
        if value:
            label = "URL" if name == "url" else name.replace("_", " ").capitalize()
            out.print(f"{label + ':':<14}{value}")
    if not url:
        err.print("Relay does not run this NATS. Add this to its `users`, and reload it:")
        out.print(dumps(user.config_entry()))


def list_users(*, json: JsonFlag = False) -> None:
    """List the users of the local stack's NATS, in every workspace."""
    users = read_users(Stack.of(Home.current()).layout)
    if json:
        print_json({"users": [user.model_dump(exclude={"password"}) for user in users]})
        return
    rows = new_table("USER", "WORKSPACE")
    for user in users:
        rows.add_row(user.user, user.workspace)
    out.print(rows if users else "There are no users. `relay nats-user create` makes one.")


def remove(
    user: Annotated[
        str, Parameter(name="USER", help="The name that `relay nats-user list` shows.")
    ],
    /,
    *,
    json: JsonFlag = False,
) -> None:
    """Remove a user of the local stack's NATS, and end its connections."""
    stack = Stack.of(Home.current())
    with stack.layout.explaining_os_errors(), stack.layout.locked():
        users = read_users(stack.layout)
        if all(known.user != user for known in users):
            raise NotFound(f"There is no user {user!r}. See `relay nats-user list`.")
        set_users(stack, [known for known in users if known.user != user])
    if json:
        print_json({"removed": user})
    else:
        out.print(f"Removed {user}.")


async def _wait_until_accepted(url: str) -> None:
    """Wait until NATS accepts the new user. The server reloads a moment after it is told to."""
    import nats  # Imported here, so that `relay --help` loads no server library.

    async def ignore(error: Exception) -> None:
        pass

    try:
        async with asyncio.timeout(RELOAD_SECONDS):
            client = await nats.connect(
                url, max_reconnect_attempts=-1, reconnect_time_wait=0.05, error_cb=ignore
            )
            await client.close()
    except TimeoutError:
        raise StackError("NATS has not taken the new user. See `relay status`.") from None


nats_user = App(name="nats-user", help="Let another system publish over NATS.", version_flags=[])
nats_user.command(create)
nats_user.command(list_users, name="list")
nats_user.command(remove)
