"""Prints a run: its outcome, its table of steps, and the commands that can get it going again."""

import shlex
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from relay.runs import narration
from relay_cli.commands.runs import questions
from relay_cli.commands.runs.progress import MARKS
from relay_cli.terminal import format_duration, new_table, one_line, out, plain_text, truncate
from relay_proto import jsontext
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.views import RunDetails, RunResult, RunSummary, StepView
from relay_proto.spend import SpendTotal

PREVIEW_CHARACTERS = 100
SHOWN_WORKTREES = 20
SHOWN_WAITS = 10
SHOWN_STEPS = 10


def as_json(run: RunResult) -> dict[str, Any]:
    """Return the document that `--json` prints for a run.

    The handoffs bypass Pydantic, which refuses the lone surrogates that a handoff may hold.
    """
    return run.model_dump(mode="json", exclude={"handoffs"}) | {"handoffs": run.handoffs}


def status_text(status: str) -> Text:
    """Return the status of a step or a run, in its colour."""
    _, style = MARKS.get(status, ("", ""))
    return Text(status, style)


def run_status_text(run: RunDetails | RunSummary) -> Text:
    """Return a run's status in its colour. A success with a failed step is yellow, not green."""
    if run.status == "succeeded" and run.steps_failed:
        return Text(run.status, "yellow")
    return status_text(run.status)


def format_tokens(total: SpendTotal) -> str:
    """Format the tokens that were read and written, or return "" if there were none."""
    usage = total.usage
    read = usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens
    return f"{read:,} in, {usage.output_tokens:,} out" if read or usage.output_tokens else ""


def print_outcome(run: RunResult, past: bool = False) -> None:
    """Print how a run ended or why it waits, and its artifacts and worktrees.

    Unless the run is shown as it was in the `past`, also print what the user can do next.
    """
    figures = [
        format_duration(run.duration),
        f"cost {narration.format_cost(run)}",
        format_tokens(run),
    ]
    if any(step.provider == "scripted" for step in run.steps.values()):
        figures.append("scripted replies")
    summary = f" ({', '.join(filter(None, figures))})"
    out.print(Text.assemble(f"Run {run.run_id} ", run_status_text(run), summary))
    if run.error and run.error.step:
        out.print(plain_text(f"{run.error.step}: {run.error.message}"))
    elif run.message:
        out.print(plain_text(run.message))
    _print_failed(run)
    _print_skipped(run)
    _print_waiting(run)
    for name, path in run.artifacts.items():
        out.print(plain_text(f"{name}: {path}"))
    for path, branch in list(run.worktrees.items())[:SHOWN_WORKTREES]:
        out.print(plain_text(f"branch {branch}: {path}"))
    if len(run.worktrees) > SHOWN_WORKTREES:
        out.print(f"It has {len(run.worktrees)} worktrees. `git worktree list` shows them all.")
    if not past:
        questions.print_open_asks(run, out)
        _print_awaited_events(run)
        for hint in recovery_hints(run):
            out.print(hint, style="dim")


def _print_awaited_events(run: RunDetails) -> None:
    """Name the events that `wait` steps are waiting for, and show how to publish the first."""
    for wait in run.waits[:SHOWN_WAITS]:
        conditions = ", ".join(f"{path}={value}" for path, value in wait.match.items())
        wanted = f"{wait.event}, with {conditions}" if conditions else wait.event
        out.print(one_line(f"{wait.step} waits for the event {wanted}"))
    if run.waits:
        event_type = shlex.quote(run.waits[0].event)
        out.print(plain_text(f"Publish it:  relay emit {event_type} --data JSON"))


def _print_failed(run: RunDetails) -> None:
    """Name the failed steps, with the cause of each, unless the run's own error has said it."""
    if not run.failed_steps or (run.error and run.failed_steps == (run.error.step,)):
        return
    names = narration.list_steps(run.failed_steps, run.steps_failed, SHOWN_STEPS)
    out.print(plain_text(f"{run.steps_failed:,} failed: {names}"), style="red")
    for name in run.failed_steps[:SHOWN_STEPS]:
        error = run.steps[name].error
        if error and error.step == name and error != run.error:
            out.print(plain_text(f"  {name}: {narration.first_line(error)}"))


def _print_skipped(run: RunDetails) -> None:
    """Name the skipped steps, grouped by the failures that skipped them."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in run.skipped_steps:
        groups.setdefault(run.steps[name].blocked_by, []).append(name)
    if len(groups) > SHOWN_STEPS:
        groups = {(): list(run.skipped_steps)}
    for causes, steps in groups.items():
        because = f" because of {narration.list_steps(causes, len(causes), 3)}" if causes else ""
        names = narration.list_steps(steps, len(steps), SHOWN_STEPS)
        out.print(
            plain_text(f"{len(steps):,} skipped{because}: {names}"),
            style="yellow" if causes else "",
        )


def _print_waiting(run: RunDetails) -> None:
    """Say why steps wait. Those that wait for a time come first, as the rest often wait on them."""
    waits = [(name, step.waiting) for name, step in run.steps.items() if step.waiting]
    waits.sort(key=lambda pair: pair[1].until is None)
    for name, wait in waits[:SHOWN_WAITS]:
        out.print(one_line(f"{name} {narration.describe_wait(wait)}"), style="yellow")
    if len(waits) > SHOWN_WAITS:
        out.print(f"{len(waits) - SHOWN_WAITS:,} more are waiting. --json has each one's reason.")


def print_details(run: RunResult, past: bool = False) -> None:
    """Print all that `relay show` says of a run: its origin, steps, handoffs and outcome."""
    out.print(
        plain_text(f"{run.flow} {run.flow_version}, in workspace {run.workspace}"), style="bold"
    )
    out.print(
        plain_text(f"Started {run.started_at.astimezone():%F %T} in {run.cwd or 'a new folder'}")
    )
    if run.forked_from:
        out.print(f"Forked from run {run.forked_from}")
    for sentence in narration.describe_reruns(run):
        out.print(plain_text(sentence))
    if run.trigger:
        out.print(f"Started by the trigger {run.trigger}")
    if past:
        out.print(f"As it was at version {run.version}")
    for sentence in narration.describe_billing(run):
        out.print(sentence)
    steps = new_table("STEP", "KIND", "STATUS", "ATTEMPTS", "TIME", "COST", "TOKENS")
    # A step's name may be long enough to squeeze out every other column.
    steps.columns[0].no_wrap = False
    steps.columns[0].overflow = "fold"
    for name, step in run.steps.items():
        durations = [
            attempt.ended_at - attempt.started_at for attempt in step.history if attempt.ended_at
        ]
        steps.add_row(
            name,
            step.kind,
            status_text(step.status).append(_status_note(step), "dim"),
            str(step.attempts or ""),
            format_duration(sum(took.total_seconds() for took in durations)) if durations else "",
            narration.format_cost(step) if step.provider and step.attempts else "",
            format_tokens(step),
        )
    out.print()
    out.print(steps)
    out.print()
    for name, value in run.handoffs.items():
        preview = truncate(jsontext.dump(value), PREVIEW_CHARACTERS)
        out.print(plain_text(f"handoff {name}: {preview}"))
    print_outcome(run, past)


def _status_note(step: StepView) -> str:
    """Return what to print after a step's status: why it waits, or that a fork kept it."""
    if step.queued_for:
        return f" (for a spawner of pool {step.queued_for!r})"
    if step.waiting:
        return f" ({step.waiting.reason.replace('_', ' ')})"
    return " (kept)" if step.kept_from else ""


def recovery_hints(run: RunDetails) -> Iterator[str]:
    """Yield the commands that can help with a run's failure, each on a line with its purpose.

    A resume runs the run's own copy of the flow on the same values, so it cannot mend everything.
    It is offered only where it can help.
    """
    error = run.error
    if not error:
        yield from _hints_for_handled_failure(run)
        return
    remedies = ["resume"] if run.exit_code is None else []
    if error.step:
        step = run.steps[error.step]
        remedies = _remedies_for(error, step) or remedies
        if step.attempts:
            remedies = ["logs", *remedies]
    quoted = shlex.quote(error.step or "")
    lines = {
        "logs": f"See its output:       relay logs {run.run_id} {quoted}",
        "resume": f"Go on from there:     relay resume {run.run_id}",
        "pay": f"Go on from there:     relay resume {run.run_id} --max-budget-usd MORE",
        "edit": f"With an edited flow:  relay fork {run.run_id} --from {quoted} --flow FLOW",
        "input": f"With another input:   relay fork {run.run_id} --from {quoted} --input JSON",
    }
    yield from (lines[remedy] for remedy in remedies)


def _hints_for_handled_failure(run: RunDetails) -> Iterator[str]:
    """Offer a fork for a failed step of a run that succeeded, since that run cannot be resumed."""
    if run.status != "succeeded" or not run.failed_steps:
        return
    attempted = [name for name in run.failed_steps if run.steps[name].attempts]
    if attempted:
        yield f"See its output:       relay logs {run.run_id} {shlex.quote(attempted[0])}"
    error = run.steps[run.failed_steps[0]].error
    if error and error.step:
        yield f"Try it again:         relay fork {run.run_id} --from {shlex.quote(error.step)}"


def _remedies_for(error: Failure, step: StepView) -> list[str]:
    """Return the remedies for a failure that a plain resume may meet again, or else none."""
    match error.code, error.reason:
        case FailureCode.BUDGET, "unknown-cost":
            return ["resume"]
        case FailureCode.BUDGET, "step":
            return ["resume" if step.status == "succeeded" else "edit"]
        case FailureCode.BUDGET, _:
            return ["pay"]
        case FailureCode.STEP_FAILED | FailureCode.HANDOFF_SCHEMA | FailureCode.TIMEOUT, _:
            return ["resume", "edit"]
        case FailureCode.PERMISSION_DENIED, _:
            return ["edit"]
        case FailureCode.AGENTS_RESOLUTION, "extends-not-found" | "frontmatter-parse-error":
            return ["resume", "edit"]
        case (
            FailureCode.AGENTS_RESOLUTION | FailureCode.MISSING_VALUE | FailureCode.INVALID_VALUE,
            _,
        ):
            return ["edit", "input"]
        case FailureCode.LIMIT_EXCEEDED, "map-output":
            return ["resume"]
        case FailureCode.LIMIT_EXCEEDED, _ if not step.attempts:
            return ["edit", "input"]
    return []
