"""What can be asked of a run without changing it."""

from typing import Any

from relay_domain.runs import values
from relay_domain.runs.decide import existing
from relay_domain.runs.fork_plan import plan_fork
from relay_domain.runs.state import Run
from relay_domain.runs.view import view
from relay_proto.errors import NotFound
from relay_proto.model import Model
from relay_proto.runs.commands import (
    Confirmation,
    ConfirmAttempt,
    FindOutput,
    GetRun,
    Handoffs,
    ListHandoffs,
    OutputPlace,
    PlanFork,
    RunCommand,
)

QUERIES: list[type[RunCommand[Any]]] = [GetRun, ConfirmAttempt, ListHandoffs, FindOutput, PlanFork]


def answer(query: RunCommand[Any], workspace: str, state: Run | None) -> Model:
    run = existing(state)
    match query:
        case ConfirmAttempt():
            return Confirmation(wanted=run.can_still_succeed(query) and not run.cancelling)
        case ListHandoffs():
            return Handoffs(written=values.written(run, query.step, query.after))
        case FindOutput():
            attempt = run.attempt(query)
            if attempt.status == "running":
                return OutputPlace(node=attempt.node)
            return OutputPlace(kept=attempt.report.output if attempt.report else None)
        case PlanFork():
            return plan_fork(run, query)
        case GetRun(at=int(at)) if at > run.version:
            raise NotFound(f"The run has {run.version} events, so there is no version {at}.")
    return view(run, workspace)


def version_wanted(query: RunCommand[Any]) -> int | None:
    """None for the run as it is now."""
    return query.at if isinstance(query, GetRun) else None
