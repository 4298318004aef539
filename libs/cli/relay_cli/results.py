"""Printing a run."""

from typing import Any

from rich.text import Text

from relay import narration
from relay_cli.progress import MARKS
from relay_cli.terminal import out, plain, seconds, table
from relay_proto import jsontext
from relay_proto.runs.views import RunResult
from relay_proto.spend import Total

PREVIEW_CHARACTERS = 100


def as_json(run: RunResult) -> dict[str, Any]:
    """Handoffs go round Pydantic, which refuses the lone surrogates that one may hold."""
    return run.model_dump(mode="json", exclude={"handoffs"}) | {"handoffs": run.handoffs}


def status_text(status: str) -> Text:
    return Text(status, MARKS.get(status, ("", ""))[1])


def tokens(total: Total) -> str:
    usage = total.usage
    read = usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens
    return f"{read:,} in, {usage.output_tokens:,} out" if read or usage.output_tokens else ""


def print_outcome(run: RunResult) -> None:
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
    if run.error and run.error.step and run.steps[run.error.step].attempts:
        out.print(f"See its output:     relay logs {run.run_id} {run.error.step}", style="dim")
    if run.error and run.exit_code is None:
        out.print(f"Go on from there:   relay resume {run.run_id}", style="dim")


def print_details(run: RunResult) -> None:
    out.print(plain(f"{run.flow} {run.flow_version}, in workspace {run.workspace}"), style="bold")
    out.print(plain(f"Started {run.started_at.astimezone():%F %T} in {run.cwd or 'a new folder'}"))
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
            status_text(step.status),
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
    print_outcome(run)
