"""Staying with a run: following it, answering at its pauses, and saying how it stands."""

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


async def load_started_run(
    client: RunClient, answer: StartAnswer, warnings: Iterable[object]
) -> RunResult:
    for warning in (*warnings, *answer.warnings):
        logger.warning("%s", warning)
    return await client.get(answer.run_id)


async def follow_or_detach(
    client: RunClient, run: RunResult, *, detach: bool, json: bool, shown_after: int = 0
) -> int:
    """How every command that sets a run going ends."""
    if not detach:
        return report_outcome(await follow_run(client, run, json, shown_after), json)
    # A quick run may have ended already, and that changes nothing here.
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
    """Follow a run until it ends, until it pauses with nobody to answer, or until Ctrl-C."""
    try:
        progress.print_run_heading(run)
        shown = progress.RunProgress(run, shown_after)
        while True:
            await shown.follow(
                client, past_a_pause=run.status == "paused" and _follows_through_pause(run)
            )
            run = await client.get(run.run_id)
            if run.status == "running" or run.version > shown.version:
                continue
            if run.status == "paused" and _follows_through_pause(run):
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


def _follows_through_pause(paused: RunResult) -> bool:
    """A person at a terminal watches for the event. A script is told, and goes on."""
    return not paused.asks and questions.can_prompt()


async def prompt_and_answer(client: RunClient, run_id: str, ask: OpenAsk) -> bool:
    """False if nobody is there to answer."""
    while questions.can_prompt():
        try:
            await client.answer(run_id, ask.step, questions.prompt_for_answers(ask))
        except InvalidAnswer as refused:
            err.print(plain_text(str(refused)), style="red")
            continue
        except NotAsking:
            logger.warning("That was answered or closed meanwhile, so your answer was not used.")
        except EOFError:
            break
        return True
    return False


def report_outcome(run: RunResult, json: bool) -> int:
    if json:
        print_json(results.as_json(run))
    else:
        results.print_outcome(run)
    return exit_codes.of_run(run)


def _print_detach_hints(run: RunResult) -> None:
    err.print(f"Follow it:  relay resume {run.run_id}\nCancel it:  relay cancel {run.run_id}")
