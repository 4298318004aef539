"""Follows a run from the terminal until it ends, and asks its questions when it pauses.

Every command that sets a run going, such as `run`, `resume` or `fork`, ends here.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from relay.runs.client import RunClient
from relay_cli import exit_codes
from relay_cli.commands.runs import progress, questions, results
from relay_cli.terminal import Detached, err, logger, out, plain_text, print_json
from relay_proto.errors import InvalidAnswer, NotAsking, RelayError
from relay_proto.runs.views import OpenAsk, RunResult, StartAnswer

FINAL_READ_SECONDS = 2
"""How long Ctrl-C waits for the run's latest state, which `--json` prints."""


async def load_started_run(
    client: RunClient, answer: StartAnswer, warnings: Iterable[object]
) -> RunResult:
    """Print the caller's and the stack's warnings about a start, and return the new run."""
    for warning in (*warnings, *answer.warnings):
        logger.warning("%s", warning)
    return await client.get(answer.run_id)


async def follow_or_detach(
    client: RunClient, run: RunResult, *, detach: bool, json: bool, shown_after: int = 0
) -> int:
    """Follow the run and print its outcome, or with `detach` print only how to find it again.

    Returns the command's exit code. Events up to version `shown_after` are not printed.
    """
    if not detach:
        return report_outcome(await follow_run(client, run, json, shown_after), json)
    # A quick run may have ended already. A detached command exits with 0 all the same.
    progress.print_run_heading(run)
    _print_detach_hints(run)
    if json:
        print_json(results.as_json(await client.with_artifacts_if_writable(run, logger)))
    else:
        out.print(run.run_id)
    return 0


async def follow_run(
    client: RunClient, run: RunResult, json: bool, shown_after: int = 0
) -> RunResult:
    """Show a run's progress until it ends, or until it pauses with nobody there to answer.

    Returns the run as it then is. Ctrl-C raises `Detached`, and the run goes on.
    """
    try:
        progress.print_run_heading(run)
        display = progress.RunProgress(run, shown_after)
        while True:
            await display.follow(client, through_pause=_follows_through_pause(run))
            run = await client.get(run.run_id)
            if run.status == "running" or run.version > display.version:
                continue
            if _follows_through_pause(run):
                continue
            if not run.asks or not await prompt_and_answer(client, run.run_id, run.asks[0]):
                break
    except (asyncio.CancelledError, KeyboardInterrupt):
        err.print("Detached. The run goes on.")
        _print_detach_hints(run)
        if json:
            with suppress(TimeoutError, RelayError):
                async with asyncio.timeout(FINAL_READ_SECONDS):
                    run = await client.with_artifacts(await client.get(run.run_id))
            print_json(results.as_json(run))
        raise Detached from None
    return await client.with_artifacts_if_writable(run, logger)


def _follows_through_pause(run: RunResult) -> bool:
    """Return whether the run is paused for an event, and should be followed all the same.

    A person at a terminal can watch for the event. A script is told of the pause, and goes on.
    """
    return run.status == "paused" and not run.asks and questions.can_prompt()


async def prompt_and_answer(client: RunClient, run_id: str, ask: OpenAsk) -> bool:
    """Ask the user until the run accepts the answers. Return False if nobody is there to ask."""
    while questions.can_prompt():
        try:
            await client.answer(run_id, ask.step, questions.prompt_for_answers(ask))
        except InvalidAnswer as refusal:
            err.print(plain_text(str(refusal)), style="red")
            continue
        except NotAsking:
            logger.warning("That was answered or closed meanwhile, so your answer was not used.")
        except EOFError:
            break
        return True
    return False


def report_outcome(run: RunResult, json: bool) -> int:
    """Print how the run ended or why it paused, and return the exit code for that."""
    if json:
        print_json(results.as_json(run))
    else:
        results.print_outcome(run)
    return exit_codes.of_run(run)


def _print_detach_hints(run: RunResult) -> None:
    err.print(f"Follow it:  relay resume {run.run_id}\nCancel it:  relay cancel {run.run_id}")
