"""What can be asked of a run without changing it."""

from typing import Any

from relay_flows.run import values
from relay_flows.run.decider import existing
from relay_flows.run.forking import plan_fork
from relay_flows.run.state import Run
from relay_flows.run.view import view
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
