"""`relay resume`, `cancel`, `fork` and `answer`: the commands that act on an existing run."""

from typing import Annotated, Any

from cyclopts import Parameter

from relay.runs.client import open_run_client
from relay.runs.forks import prepare_fork
from relay.runs.preparation import ForkOptions, answers_as_json, resume_warnings
from relay.stack import is_remote
from relay_cli import exit_codes
from relay_cli.commands.runs import follow
from relay_cli.commands.runs.input_flags import read_input_flag
from relay_cli.flag_values import read_env, read_json_flag
from relay_cli.flags import (
    BudgetFlag,
    DetachFlag,
    EnvFlag,
    JsonFlag,
    RunArgument,
    WorkspaceFlag,
)
from relay_cli.ids import id_to_change
from relay_cli.terminal import err, logger
from relay_domain.runs.decide.waits import choose_ask
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.errors import InvalidAnswer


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
    """Follow a live run, or restart a failed or cancelled one from its checkpoints.

    The run keeps its folder, its provider, its billing and its own copy of the flow. After you have
    edited the flow, use `relay fork`.
    """
    variables = read_env(env)
    run = await id_to_change("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        before = await client.get(run)
        for warning in resume_warnings(before, variables, max_budget_usd):
            logger.warning("%s", warning)
        await client.resume(before.run_id, variables, max_budget_usd)
        resumed = await client.get(before.run_id)
        return await follow.follow_or_detach(
            client, resumed, detach=detach, json=json, shown_after=before.version
        )


async def cancel(
    run: RunArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Stop a run, and wait until its processes have ended. Its checkpoints are kept."""
    run = await id_to_change("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        ended = await client.get(await client.cancel(run), wait=True)
        if ended.status != "cancelled":
            err.print("It had already ended, so there was nothing to cancel.")
        follow.report_outcome(await client.with_artifacts_if_writable(ended, logger), json)


async def fork(
    run: RunArgument,
    /,
    *,
    step: Annotated[str, Parameter(name="--from")],
    flow: str | None = None,
    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    provider: str | None = None,
    id: str | None = None,
    max_budget_usd: BudgetFlag = None,
    env: EnvFlag = (),
    detach: DetachFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """Start a new run from a step of another, and keep the results that do not depend on it.

    Parameters
    ----------
    step
        The step to redo. In a loop or a map: fix.review for all passes, 'fix[2].review' for one.
    flow
        The folder of the edited flow. By default, the run's own copy is used.
    input
        Fields to lay over the run's input, as JSON or as @FILE.
    provider
        The provider for the prompt steps from here on. By default, the run's own.
    id
        The new run's id. The same id never starts a second run.
    """
    variables = read_env(env)
    fields = None if input is None else read_input_flag(input)
    options = ForkOptions(flag_provider=provider, max_budget_usd=max_budget_usd, env=variables)
    run = await id_to_change("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        prepared = await prepare_fork(
            client, run, step, flow, fields, options, ProviderRegistry(), is_remote()
        )
        accepted = await client.fork(prepared, id, variables)
        forked = await follow.load_started_run(client, accepted, prepared.warnings)
        return await follow.follow_or_detach(client, forked, detach=detach, json=json)


async def answer(
    run: RunArgument,
    /,
    *,
    step: str | None = None,
    answers: str | None = None,
    detach: DetachFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """Answer a run's questions, and follow it.

    Parameters
    ----------
    step
        The step to answer, such as 'waves[3].gate'. It is needed only if several steps ask.
    answers
        The answers by question id, as JSON or as @FILE. Without this flag, you are prompted.
    """
    given_answers = None if answers is None else _read_answers(answers)
    run = await id_to_change("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        before = await client.get(run)
        if given_answers is not None:
            await client.answer(before.run_id, step, given_answers)
        else:
            asking_steps = [ask.step for ask in before.asks]
            chosen = choose_ask(asking_steps, step or next(iter(asking_steps), None))
            ask = before.asks[asking_steps.index(chosen)]
            if not await follow.prompt_and_answer(client, before.run_id, ask):
                follow.report_outcome(await client.with_artifacts_if_writable(before, logger), json)
                return exit_codes.PAUSED
        answered = await client.get(before.run_id)
        return await follow.follow_or_detach(
            client, answered, detach=detach, json=json, shown_after=before.version
        )


def _read_answers(text: str) -> dict[str, Any]:
    try:
        return answers_as_json(read_json_flag(text))
    except ValueError as error:
        raise InvalidAnswer(f"--answers: {error}") from None
