"""`relay trigger`. A trigger starts a run or sends a message, on an event or on a schedule."""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, Parameter

from relay.arguments import absolute_path, existing_folder
from relay.caller import open_caller, path_segment
from relay.runs import narration
from relay.stack import is_remote
from relay_cli.flag_values import read_env, read_json_flag, read_text_flag
from relay_cli.flags import (
    BillingFlag,
    BudgetFlag,
    EnvFlag,
    JsonFlag,
    PoolFlag,
    ProviderFlag,
    Repeated,
    TextFlag,
    WorkspaceFlag,
)
from relay_cli.terminal import logger, new_table, one_line, out, plain_text, print_json
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.errors import InvalidRequest
from relay_proto.events.patterns import path_warning
from relay_proto.events.views import TriggerFiring, TriggerList, TriggerView
from relay_proto.streams import Done

TriggerArgument = Annotated[str, Parameter(name="NAME", help="The trigger's name.")]


async def add(
    name: TriggerArgument,
    /,
    *,
    on: str | None = None,
    match: Repeated = (),
    cron: str | None = None,
    tz: str | None = None,
    run: str | None = None,
    input: Repeated = (),
    values: str | None = None,
    max_concurrent: int | None = None,
    send: str | None = None,
    text: TextFlag = None,
    cwd: str | None = None,
    provider: ProviderFlag = None,
    billing: BillingFlag = None,
    pool: PoolFlag = None,
    max_budget_usd: BudgetFlag = None,
    env: EnvFlag = (),
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Start a pushed flow, or send a message, on an event or on a schedule.

    Parameters
    ----------
    on
        Fire on events of this type. A * at its end matches any rest.
    match
        PATH=VALUE: fire only on events with that value, as in data.ref=main. Repeat it for more.
    cron
        Fire on this schedule, such as '30 9 * * mon-fri'.
    tz
        The schedule's time zone, such as Europe/Paris. By default, UTC.
    run
        Start the pushed flow of this name.
    input
        FIELD=PATH: fill a field of the flow's input from the event. Repeat it for more.
    values
        The fields of the input that are always the same, as JSON or as @FILE.
    max_concurrent
        While this many of the trigger's runs have not ended, further firings wait in order.
    send
        Send a message: to an agent or a person by name, to a #channel, or to * for every agent.
    text
        The message: a template such as 'Build {{data.id}} failed', or @FILE.
    cwd
        Where the steps run. By default this, the provider, the billing and the pool are as pushed.
    """
    if provider and not is_remote():
        ProviderRegistry().get(provider)
    folder = cwd and str(absolute_path(cwd) if is_remote() else existing_folder(cwd, "--cwd"))
    options = _without_none(
        {
            "cwd": folder,
            "provider": provider,
            "pool": pool,
            "billing": billing,
            "max_budget_usd": max_budget_usd,
        }
    )
    body = {
        "name": name,
        "on": on,
        "match": _read_pairs("--match", "PATH=VALUE", match),
        "cron": cron,
        "tz": tz,
        "run": run,
        "input": _read_pairs("--input", "FIELD=PATH", input),
        "values": values and _read_values(values),
        "max_concurrent": max_concurrent,
        "send": send,
        "text": text and read_text_flag(text),
        "options": options or None,
        "env": read_env(env),
    }
    async with open_caller(workspace, logger) as caller:
        added = await caller.call(TriggerView, "POST", "/v1/triggers", _without_none(body))
    for path in sorted({*added.match, *added.input.values()}):
        if warning := path_warning(path):
            logger.warning(warning)
    if json:
        print_json(added.model_dump(mode="json"))
        return
    out.print(
        plain_text(f"Added {added.name}: {_describe_cause(added)}, {_describe_action(added)}.")
    )


async def list_triggers(
    name: Annotated[
        str | None, Parameter(name="NAME", help="Show only this trigger, with its latest firings.")
    ] = None,
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """List the triggers, and what each did last."""
    async with open_caller(workspace, logger) as caller:
        listed = (await caller.call(TriggerList, "GET", "/v1/triggers")).triggers
    if name is not None:
        listed = [trigger for trigger in listed if trigger.name == name]
        if not listed:
            raise InvalidRequest(f"There is no trigger {name!r}. See `relay trigger list`.")
    if json:
        print_json({"triggers": [trigger.model_dump(mode="json") for trigger in listed]})
        return
    rows = new_table("TRIGGER", "WHEN", "DOES", "FIRED", "FAILED", "WAITING", "LAST")
    for trigger in listed:
        counts = map(str, (trigger.fired, trigger.failed, trigger.waiting))
        last = _describe_firing(trigger.recent[0]) if trigger.recent else ""
        rows.add_row(
            *map(
                one_line,
                (trigger.name, _describe_cause(trigger), _describe_action(trigger), *counts, last),
            )
        )
    out.print(rows if listed else "There are no triggers. `relay trigger add` makes one.")
    if name:
        for firing in listed[0].recent:
            event = f"{narration.format_time(firing.time)}  {firing.event_type} {firing.event_id}"
            out.print(one_line(event), one_line(_describe_firing(firing)), sep="  ")


async def remove(
    name: TriggerArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Remove a trigger. Its runs go on, and its waiting firings are dropped."""
    async with open_caller(workspace, logger) as caller:
        await caller.call(Done, "DELETE", f"/v1/triggers/{path_segment(name, 'trigger')}")
    if json:
        print_json({"removed": name})
    else:
        out.print(plain_text(f"Removed {name}."))


def _read_pairs(flag: str, shape: str, entries: Sequence[str]) -> dict[str, str]:
    """Parse a repeated KEY=VALUE flag. `shape` is how the refusal spells the expected form."""
    pairs: dict[str, str] = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not equals:
            raise InvalidRequest(f"{flag} takes {shape}, and {key!r} has no '='.")
        if pairs.setdefault(key, value) != value:
            raise InvalidRequest(f"{flag} has {key!r} twice. Give it once.")
    return pairs


def _read_values(text: str) -> object:
    try:
        return read_json_flag(text)
    except ValueError as error:
        raise InvalidRequest(f"--values: {error}") from None


def _without_none(fields: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _describe_cause(trigger: TriggerView) -> str:
    if trigger.on:
        conditions = [f"{path}={value}" for path, value in trigger.match.items()]
        return " ".join(["on", trigger.on, *conditions])
    due = f", next at {narration.format_time(trigger.next_at)}" if trigger.next_at else ""
    return f"at '{trigger.cron}' {trigger.tz or 'UTC'}{due}"


def _describe_action(trigger: TriggerView) -> str:
    return f"run {trigger.run}" if trigger.run else f"send to {trigger.send}"


def _describe_firing(firing: TriggerFiring) -> str:
    if firing.error:
        return f"failed: {firing.error}"
    return f"run {firing.run_id}" if firing.run_id else f"message {firing.message_id}"


trigger = App(name="trigger", help="Act on events, or on a schedule.", version_flags=[])
trigger.command(add)
trigger.command(list_triggers, name="list")
trigger.command(remove)
