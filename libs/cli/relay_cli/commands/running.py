"""`relay run`, `resume` and `cancel`."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from relay.client import Client, open_client
from relay.loading import load_flow
from relay.preparing import PreparedRun, StartOptions, prepare
from relay_cli import exit_codes, progress, results
from relay_cli.flags import (
    BudgetFlag,
    DetachFlag,
    EnvFlag,
    JsonFlag,
    RunArgument,
    Switch,
    WorkspaceFlag,
)
from relay_cli.input_flags import flag_of, kinds_of, options_of, read_input
from relay_cli.main import create_app
from relay_cli.terminal import Detached, err, logger, out, plain, print_json, table
from relay_flows.define import Flow
from relay_harness.providers.registry import ProviderRegistry
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest, RelayError
from relay_proto.flow import Billing
from relay_proto.runs.views import RunResult

LAST_LOOK_SECONDS = 2


async def run(
    flow: str | None = None,
    /,
    *fields: Annotated[str, Parameter(allow_leading_hyphen=True)],
    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    provider: str | None = None,
    billing: Billing | None = None,
    cwd: str | None = None,
    id: str | None = None,
    pool: str | None = None,
    parallelism: int | None = None,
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
        The flow's input, as --FIELD VALUE.
    input
        The input as JSON, or as @FILE. Field flags are laid over it.
    provider
        Who answers the prompts, such as claude or scripted.
    billing
        Only api lets an agent see API keys, and so pay by the token.
    cwd
        Where the steps run. By default, here.
    id
        The run's id. The same id never starts a second run.
    pool
        The spawners that run the steps which name no pool.
    parallelism
        How many steps may run at once.
    help
        Show this, and the input fields of FLOW.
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
        pool=pool,
        parallelism=parallelism,
        max_budget_usd=max_budget_usd,
    )
    run_input = read_input(input, fields, loaded.input_type)
    prepared, variables = prepare(loaded, run_input, options, ProviderRegistry()), read_env(env)
    async with open_client(workspace, logger) as client:
        started = await start(client, prepared, id, variables)
        if detach:
            return await leave(client, started, json)
        return finish(await attend(client, started, json), json)


async def resume(
    run: RunArgument,
    /,
    *,
    max_budget_usd: BudgetFlag = None,
    env: EnvFlag = (),
    detach: DetachFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """Follow a live run, or restart a failed or cancelled one from its checkpoints."""
    async with open_client(workspace, logger) as client:
        before = await client.get(run)
        await client.resume(before.run_id, read_env(env), max_budget_usd)
        resumed = await client.get(before.run_id)
        if detach:
            return await leave(client, resumed, json)
        return finish(await attend(client, resumed, json, before.version), json)


async def cancel(
    run: RunArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Stop a run, and wait until its processes have ended. Its checkpoints are kept."""
    async with open_client(workspace, logger) as client:
        ended = await client.get(await client.cancel(run), wait=True)
        if ended.status != "cancelled":
            err.print("It had already ended, so there was nothing to cancel.")
        finish(await client.with_artifacts_if_writable(ended, logger), json)


async def start(
    client: Client, prepared: PreparedRun, run_id: str | None, env: dict[str, str]
) -> RunResult:
    answer = await client.start(prepared, run_id, env)
    for warning in (*prepared.warnings, *answer.warnings):
        logger.warning("%s", warning)
    return await client.get(answer.run_id)


async def attend(client: Client, run: RunResult, json: bool, shown_after: int = 0) -> RunResult:
    """Follow a run until it stops running, or until Ctrl-C."""
    try:
        progress.introduce(run)
        await progress.follow(client, run, shown_after)
        run = await client.get(run.run_id, wait=True)
    except asyncio.CancelledError:
        err.print("Detached. The run goes on.")
        _print_ways_back(run)
        if json:
            with suppress(TimeoutError, RelayError):
                async with asyncio.timeout(LAST_LOOK_SECONDS):
                    run = await client.with_artifacts(await client.get(run.run_id))
            print_json(results.as_json(run))
        raise Detached from None
    return await client.with_artifacts_if_writable(run, logger)


async def leave(client: Client, run: RunResult, json: bool) -> int:
    """`--detach`. A quick run may have ended already, and that changes nothing here."""
    progress.introduce(run)
    _print_ways_back(run)
    if json:
        print_json(results.as_json(await client.with_artifacts_if_writable(run, logger)))
    else:
        out.print(run.run_id)
    return 0


def finish(run: RunResult, json: bool) -> int:
    if json:
        print_json(results.as_json(run))
    else:
        results.print_outcome(run)
    return exit_codes.of_run(run)


def read_env(given: Sequence[str]) -> dict[str, str]:
    env = {}
    for name, equals, value in (entry.partition("=") for entry in given):
        if not name:
            raise InvalidRequest("--env takes NAME or NAME=VALUE, and the name is missing.")
        if not equals and name not in os.environ:
            raise InvalidRequest(f"--env {name}: it is not set here. Set it, or give {name}=VALUE.")
        env[name] = value if equals else os.environ[name]
    return env


def _print_ways_back(run: RunResult) -> None:
    err.print(f"Follow it:  relay resume {run.run_id}\nCancel it:  relay cancel {run.run_id}")


def _print_help(flow: Flow | None) -> None:
    create_app("run").help_print(["run"])
    if flow is None:
        return
    out.print(plain(f"\n{flow.name} {flow.spec.version}. {flow.spec.description}"), style="bold")
    root = flow.input_type.schema
    rows = table("INPUT", "TYPE", "DEFAULT", "")
    for name, field in flow.input_type.fields.items():
        choices = [str(one) for option in options_of(field, root) for one in option.get("enum", ())]
        default = jsontext.dump(field["default"]) if "default" in field else ""
        cells = (
            "in --input: " + name if name in (run.__kwdefaults__ or ()) else flag_of(name),
            " | ".join(choices or kinds_of(field, root)),
            "required" if name in root.get("required", ()) else default,
            str(field.get("description", "")),
        )
        rows.add_row(*map(plain, cells))
    out.print(rows if rows.row_count else "It has no input fields.")
