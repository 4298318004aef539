"""`relay run`, which starts a flow. It prints its own help, to add the flow's input fields."""

import sys
from typing import Annotated

from cyclopts import Parameter

from relay.runs.client import open_run_client
from relay.runs.loader import load_flow
from relay.runs.preparation import StartOptions, prepare_run
from relay.stack import is_remote
from relay_cli.commands.runs import follow
from relay_cli.commands.runs.input_flags import (
    flag_for,
    json_types,
    read_input,
    schema_alternatives,
)
from relay_cli.flag_values import read_env
from relay_cli.flags import (
    BillingFlag,
    BudgetFlag,
    DetachFlag,
    EnvFlag,
    JsonFlag,
    ParallelismFlag,
    PoolFlag,
    ProviderFlag,
    Switch,
    WorkspaceFlag,
)
from relay_cli.main import create_app
from relay_cli.terminal import logger, new_table, out, plain_text, print_json
from relay_flows.definition import Flow
from relay_harness.providers.registry import ProviderRegistry
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest


async def run(
    flow: str | None = None,
    /,
    *fields: Annotated[str, Parameter(allow_leading_hyphen=True)],
    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    provider: ProviderFlag = None,
    billing: BillingFlag = None,
    cwd: str | None = None,
    worktree: Switch = False,
    id: str | None = None,
    pool: PoolFlag = None,
    parallelism: ParallelismFlag = None,
    max_budget_usd: BudgetFlag = None,
    env: EnvFlag = (),
    detach: DetachFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
    help: Switch = False,  # noqa: A002
) -> int:
    """Run a flow, and show its progress. Ctrl-C detaches, and the run goes on.

    Parameters
    ----------
    flow
        A folder with a flow.py.
    fields
        The flow's input, as --FIELD VALUE. Repeat a flag for a list, and give JSON for an object.
    input
        The whole input, as JSON or as @FILE. Field flags override its fields.
    cwd
        Where the steps run. By default here, or on a remote stack in a fresh folder.
    worktree
        Run in a git worktree, on a new branch. Both are kept after the run.
    id
        The run's id. The same id never starts a second run.
    help
        Show this help, and the input fields of FLOW.
    """
    if help and json and flow:
        print_json({"input": load_flow(flow).input_type.schema})
        return 0
    if help:
        _print_help(load_flow(flow) if flow else None)
        return 0
    if flow is None:
        raise InvalidRequest("Name the flow to run: relay run FLOW. `relay demo` runs a sample.")
    loaded = load_flow(flow)
    options = StartOptions(
        flow_path=flow,
        flag_provider=provider,
        billing=billing,
        cwd=cwd,
        worktree=worktree,
        env=read_env(env),
        pool=pool,
        parallelism=parallelism,
        max_budget_usd=max_budget_usd,
    )
    for warning in loaded.warnings():
        logger.warning("%s", warning)
    run_input = read_input(input, fields, loaded.input_type)
    _refuse_ambiguous_flags(loaded, run_input)
    prepared = prepare_run(loaded, run_input, options, ProviderRegistry(), is_remote())
    async with open_run_client(workspace, logger) as client:
        accepted = await client.start(prepared, id, options["env"])
        started = await follow.load_started_run(client, accepted, prepared.warnings)
        return await follow.follow_or_detach(client, started, detach=detach, json=json)


def _is_own_flag(field: str) -> bool:
    """Return whether an input field has the name of one of `relay run`'s own flags."""
    return field.replace("-", "_") in (run.__kwdefaults__ or ())


def _refuse_ambiguous_flags(flow: Flow, run_input: object) -> None:
    """Refuse a flag of Relay's that may be meant for a field, which would then get its default."""
    typed = {word.partition("=")[0] for word in sys.argv} - {"--input"}
    given = run_input if isinstance(run_input, dict) else {}
    for field in flow.input_type.fields:
        if _is_own_flag(field) and flag_for(field) in typed and field not in given:
            flag = flag_for(field)
            raise InvalidRequest(
                f"{flag} is Relay's own flag. Give the flow's field {field!r} in --input."
            )


def _print_help(flow: Flow | None) -> None:
    """Print the command's help and, if a flow is named, a table of its input fields."""
    create_app("run").help_print(["run"])
    if flow is None:
        return
    out.print(
        plain_text(f"\n{flow.name} {flow.spec.version}. {flow.spec.description}"), style="bold"
    )
    root = flow.input_type.schema
    rows = new_table("INPUT", "TYPE", "DEFAULT", "")
    for name, field in flow.input_type.fields.items():
        choices = [
            str(choice)
            for option in schema_alternatives(field, root)
            for choice in option.get("enum", ())
        ]
        default = jsontext.dump(field["default"]) if "default" in field else ""
        cells = (
            "in --input: " + name if _is_own_flag(name) else flag_for(name),
            " | ".join(choices or json_types(field, root)),
            "required" if name in root.get("required", ()) else default,
            str(field.get("description", "")),
        )
        rows.add_row(*map(plain_text, cells))
    out.print(rows if rows.row_count else "It has no input fields.")
