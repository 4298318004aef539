"""`relay token`, which prints the local stack's own token, and manages a workspace's tokens."""

from typing import Annotated

from cyclopts import App, Parameter

from relay.caller import open_caller, path_segment
from relay.home import Home
from relay.stack import is_remote
from relay_cli.flags import JsonFlag, WorkspaceFlag
from relay_cli.ids import id_to_change
from relay_cli.terminal import err, logger, new_table, one_line, out, print_json
from relay_proto.errors import InvalidRequest
from relay_proto.streams import Done
from relay_proto.workspaces.events import TOKEN, TokenRole
from relay_proto.workspaces.views import NewToken, TokenList


def print_stack_token(*, json: JsonFlag = False) -> None:
    """Print the local stack's own token, or make and revoke narrower ones."""
    home = Home.current()
    if not (endpoint := home.endpoint()):
        if is_remote():
            raise InvalidRequest(
                "RELAY_URL is set, and no local stack is running. For a token of that stack, "
                "use `relay token create`. For the local one's, unset RELAY_URL."
            )
        from relay_cli.stack import control  # Imported late, since it loads server libraries.

        endpoint = control.up(home, logger.info).endpoint
    if json:
        print_json({"token": endpoint.token, "url": endpoint.url})
    else:
        print(endpoint.token)


async def create(
    *,
    role: TokenRole,
    name: str | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Make a token for one workspace, and print it.

    Parameters
    ----------
    role
        An owner can do everything in the workspace, which includes running commands on the
        spawners. A viewer only reads. A publisher only sends events.
    name
        A label that says whom or what the token is for.
    """
    async with open_caller(workspace, logger) as caller:
        created = await caller.call(NewToken, "POST", "/v1/tokens", {"role": role, "name": name})
    if json:
        print_json(created.model_dump(mode="json"))
        return
    print(created.token)
    err.print(f"Token {created.id}: {role} in {created.workspace}. It is shown only now.")


async def list_tokens(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """List a workspace's tokens."""
    async with open_caller(workspace, logger) as caller:
        listed = await caller.call(TokenList, "GET", "/v1/tokens")
    if json:
        print_json(listed.model_dump(mode="json"))
        return
    rows = new_table("TOKEN", "ROLE", "CREATED", "NAME")
    for token in listed.tokens:
        created = f"{token.created_at.astimezone():%F %T}"
        rows.add_row(token.id, token.role, created, one_line(token.name or ""))
    out.print(rows if listed.tokens else "There are no tokens. `relay token create` makes one.")


async def revoke(
    id: Annotated[str, Parameter(name="ID", help="A token's id, or the token itself.")],
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Revoke a token at once. The runs and agents that it started go on."""
    if id.startswith(f"{TOKEN}.") and id.count(".") == 3:
        _, workspace, id, _ = id.split(".")
    else:
        id = await id_to_change("token", id, workspace)
    async with open_caller(workspace, logger) as caller:
        await caller.call(Done, "DELETE", f"/v1/tokens/{path_segment(id, TOKEN)}")
    if json:
        print_json({"revoked": id})
    else:
        out.print(f"Revoked {id}.")


token = App(name="token", default_command=print_stack_token, version_flags=[])
token.command(create)
token.command(list_tokens, name="list")
token.command(revoke)
