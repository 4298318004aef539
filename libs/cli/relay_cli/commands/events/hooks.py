"""`relay hook`, for requests that come in as events, and `relay webhook`, for events going out."""

from typing import Annotated

from cyclopts import App, Parameter

from relay.caller import open_caller, path_segment
from relay_cli.flag_values import read_text_flag
from relay_cli.flags import JsonFlag, WorkspaceFlag
from relay_cli.terminal import err, logger, new_table, one_line, out, plain_text, print_json
from relay_proto.events.values import HookKind
from relay_proto.events.views import HookList, NewHook, NewWebhook, WebhookList
from relay_proto.streams import Done

HookArgument = Annotated[
    str, Parameter(name="NAME", help="The hook's name, which is the end of its URL.")
]
TypesFlag = Annotated[list[str], Parameter(negative="", consume_multiple=True)]
_SECRET_NOTICE = "The secret is shown only now."


async def add_hook(
    name: HookArgument,
    /,
    *,
    kind: HookKind,
    secret: str | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Make a URL and a secret with which another system can send events.

    Parameters
    ----------
    kind
        How the sender signs its requests: as GitHub does, or by Standard Webhooks.
    secret
        The secret that the sender issued: @FILE, @- for stdin, or the text itself, which other
        users of this host can see. By default, Relay makes one.
    """
    body = {"name": name, "kind": kind}
    if secret is not None:
        body["secret"] = read_text_flag(secret).strip()
    async with open_caller(workspace, logger) as caller:
        added = await caller.call(NewHook, "POST", "/v1/hooks", body)
    if json:
        print_json(added.model_dump(exclude={"secret"} if secret else None))
    elif secret:
        out.print(plain_text(f"URL:     {added.url}"))
    else:
        out.print(plain_text(f"URL:     {added.url}\nSecret:  {added.secret}"))
        err.print(_SECRET_NOTICE)


async def list_hooks(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """List the hooks."""
    async with open_caller(workspace, logger) as caller:
        listed = await caller.call(HookList, "GET", "/v1/hooks")
    if json:
        print_json(listed.model_dump())
        return
    rows = new_table("HOOK", "KIND", "URL")
    for hook in listed.hooks:
        rows.add_row(hook.name, hook.kind, plain_text(hook.url))
    out.print(rows if listed.hooks else "There are no hooks. `relay hook add` makes one.")


async def remove_hook(
    name: HookArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Remove a hook, and with it its secret."""
    await _remove("hook", name, workspace, json)


async def add_webhook(
    url: Annotated[
        str, Parameter(name="URL", help="The URL that gets each event, in a signed POST.")
    ],
    /,
    *,
    types: TypesFlag,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Send future events to a URL, in order, with retries.

    Parameters
    ----------
    types
        The event types to send, such as relay.run.ended, with spaces or commas between them. A * at
        the end matches any rest.
    """
    body = {"url": url, "types": [part.strip() for word in types for part in word.split(",")]}
    async with open_caller(workspace, logger) as caller:
        added = await caller.call(NewWebhook, "POST", "/v1/webhooks", body)
    if json:
        print_json(added.model_dump(mode="json"))
    else:
        out.print(f"Id:      {added.id}\nSecret:  {added.secret}")
        err.print(_SECRET_NOTICE)


async def list_webhooks(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """List the webhooks, with the deliveries and the last error of each."""
    async with open_caller(workspace, logger) as caller:
        listed = await caller.call(WebhookList, "GET", "/v1/webhooks")
    if json:
        print_json(listed.model_dump(mode="json"))
        return
    rows = new_table("WEBHOOK", "URL", "TYPES", "STATUS", "DELIVERED", "DROPPED", "LAST ERROR")
    for webhook in listed.webhooks:
        counts = map(str, (webhook.delivered, webhook.dropped))
        cells = (
            webhook.id,
            webhook.url,
            " ".join(webhook.types),
            webhook.status,
            *counts,
            webhook.last_error or "",
        )
        rows.add_row(*map(one_line, cells))
    out.print(rows if listed.webhooks else "There are no webhooks. `relay webhook add` makes one.")


async def remove_webhook(
    id: Annotated[str, Parameter(name="ID", help="The id that `relay webhook list` shows.")],
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Remove a webhook. Events that it has not received yet are not sent."""
    await _remove("webhook", id, workspace, json)


async def _remove(kind: str, name: str, workspace: str | None, json: bool) -> None:
    async with open_caller(workspace, logger) as caller:
        await caller.call(Done, "DELETE", f"/v1/{kind}s/{path_segment(name, kind)}")
    if json:
        print_json({"removed": name})
    else:
        out.print(plain_text(f"Removed {name}."))


hook = App(
    name="hook", help="Receive webhooks from GitHub or other systems, as events.", version_flags=[]
)
hook.command(add_hook, name="add")
hook.command(list_hooks, name="list")
hook.command(remove_hook, name="remove")

webhook = App(name="webhook", help="Send events to a URL.", version_flags=[])
webhook.command(add_webhook, name="add")
webhook.command(list_webhooks, name="list")
webhook.command(remove_webhook, name="remove")
