"""Printing a run."""

import shlex
from typing import Any

from rich.text import Text

from relay import narration
from relay_cli import questions
from relay_cli.progress import MARKS
from relay_cli.terminal import one_line, out, plain, seconds, table
from relay_cli.ways_on import ways_on
from relay_proto import jsontext
from relay_proto.runs.views import RunResult, StepView
from relay_proto.spend import Total

PREVIEW_CHARACTERS, SHOWN_WORKTREES, SHOWN_WAITS = 100, 20, 10


def as_json(run: RunResult) -> dict[str, Any]:
    """Handoffs go round Pydantic, which refuses the lone surrogates that one may hold."""
    return run.model_dump(mode="json", exclude={"handoffs"}) | {"handoffs": run.handoffs}


def status_text(status: str) -> Text:
    return Text(status, MARKS.get(status, ("", ""))[1])


def tokens(total: Total) -> str:
    usage = total.usage
    read = usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens
    return f"{read:,} in, {usage.output_tokens:,} out" if read or usage.output_tokens else ""


def print_outcome(run: RunResult, past: bool = False) -> None:
    figures = [seconds(run.duration), f"cost {narration.cost(run)}", tokens(run)]
    if any(step.provider == "scripted" for step in run.steps.values()):
        figures.append("scripted replies")
    summary = f" ({', '.join(filter(None, figures))})"
    out.print(Text.assemble(f"Run {run.run_id} ", status_text(run.status), summary))
    if run.error and run.error.step:
        out.print(plain(f"{run.error.step}: {run.error.message}"))
    elif run.message:
        out.print(plain(run.message))
    for name, path in run.artifacts.items():
        out.print(plain(f"{name}: {path}"))
    for path, branch in list(run.worktrees.items())[:SHOWN_WORKTREES]:
        out.print(plain(f"branch {branch}: {path}"))
    if len(run.worktrees) > SHOWN_WORKTREES:
        out.print(f"It has {len(run.worktrees)} worktrees. `git worktree list` shows them all.")
    if not past:
        questions.show_open(run, out)
        for wait in run.waits[:SHOWN_WAITS]:
            wanted = ", ".join(f"{path}={value}" for path, value in wait.match.items())
            wanted = f"{wait.event}, with {wanted}" if wanted else wait.event
            out.print(one_line(f"{wait.step} waits for the event {wanted}"))
        if run.waits:
            out.print(
                plain(f"Publish it:  relay emit {shlex.quote(run.waits[0].event)} --data JSON")
            )
        for way in ways_on(run):
            out.print(way, style="dim")


def print_details(run: RunResult, past: bool = False) -> None:
    out.print(plain(f"{run.flow} {run.flow_version}, in workspace {run.workspace}"), style="bold")
    out.print(plain(f"Started {run.started_at.astimezone():%F %T} in {run.cwd or 'a new folder'}"))
    if run.forked_from:
        out.print(f"Forked from run {run.forked_from}")
    for sentence in narration.reruns(run):
        out.print(plain(sentence))
    if run.trigger:
        out.print(f"Started by the trigger {run.trigger}")
    if past:
        out.print(f"As it was at version {run.version}")
    for sentence in narration.billing(run):
        out.print(sentence)
    steps = table("STEP", "KIND", "STATUS", "ATTEMPTS", "TIME", "COST", "TOKENS")
    # A step's name may be long enough to squeeze out every other column.
    steps.columns[0].no_wrap, steps.columns[0].overflow = False, "fold"
    for name, step in run.steps.items():
        ended = [a.ended_at - a.started_at for a in step.history if a.ended_at]
        steps.add_row(
            name,
            step.kind,
            status_text(step.status).append(_remark(step), "dim"),
            str(step.attempts or ""),
            seconds(sum(took.total_seconds() for took in ended)) if ended else "",
            narration.cost(step) if step.provider and step.attempts else "",
            tokens(step),
        )
    out.print()
    out.print(steps)
    out.print()
    for name, value in run.handoffs.items():
        text = jsontext.dump(value)
        cut = "…" * (len(text) > PREVIEW_CHARACTERS)
        out.print(plain(f"handoff {name}: {text[:PREVIEW_CHARACTERS]}{cut}"))
    print_outcome(run, past)


def _remark(step: StepView) -> str:
    if step.queued_for:
        return f" (for a spawner of pool {step.queued_for!r})"
    return " (kept)" if step.kept_from else ""
