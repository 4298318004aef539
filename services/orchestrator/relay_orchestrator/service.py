"""The orchestrator's process."""

from itertools import islice
from typing import Any

from relay_flows.run.decider import RunDecider, existing
from relay_flows.run.state import Run
from relay_flows.run.view import view
from relay_orchestrator.dispatch import Dispatcher
from relay_orchestrator.rescuer import Rescuer
from relay_platform import commits
from relay_platform.bus import Answer
from relay_platform.leases import Leases
from relay_platform.runtime import Runtime
from relay_platform.service import Platform, run_service
from relay_platform.settings import ServiceSettings
from relay_platform.timers import Timers
from relay_proto.messages import Origin
from relay_proto.model import Model
from relay_proto.runs.commands import (
    CancelRun,
    ClaimAttempt,
    Confirmation,
    ConfirmAttempt,
    FindOutput,
    GetRun,
    Handoffs,
    ListHandoffs,
    OutputPlace,
    ReportAttempt,
    ResumeRun,
    RunCommand,
    StartRun,
)
from relay_proto.runs.terms import RUN, run_stream

COMMANDS: list[type[RunCommand[Any]]] = [
    StartRun,
    CancelRun,
    ResumeRun,
    ClaimAttempt,
    ReportAttempt,
]
QUERIES: list[type[RunCommand[Any]]] = [GetRun, ConfirmAttempt, ListHandoffs, FindOutput]


def serve() -> None:
    run_service("orchestrator", ServiceSettings, _main)


async def _main(settings: ServiceSettings, platform: Platform) -> None:
    database, bus = platform.database, platform.bus
    runtime = Runtime(
        [RunDecider()], database, platform.log, platform.blobs, Dispatcher(bus).after_commit
    )

    async def execute(origin: Origin, command: RunCommand[Any]) -> Answer:
        return await runtime.execute(origin, command, run_stream(origin.workspace, command.run_id))

    async def ask(origin: Origin, query: RunCommand[Any]) -> Answer:
        stream = run_stream(origin.workspace, query.run_id)
        return await runtime.read(
            stream, lambda run: Answer.of(_answer(existing(run), query, origin.workspace))
        )

    await commits.listen(bus, runtime.hear)
    for command in COMMANDS:
        await bus.serve(command, execute)
    for query in QUERIES:
        await bus.serve(query, ask)
    rescuer = Rescuer(Leases(database, settings.lease_seconds), bus, runtime)
    await platform.run(Timers(database, runtime, RUN).run(), rescuer.run())


def _answer(run: Run, query: RunCommand[Any], workspace: str) -> Model:
    match query:
        case ConfirmAttempt():
            return Confirmation(wanted=run.can_still_succeed(query) and not run.cancelling)
        case ListHandoffs():
            return Handoffs(written=list(islice(run.handoffs.items(), query.after, None)))
        case FindOutput():
            attempt = run.attempt(query)
            if attempt.status == "running":
                return OutputPlace(node=attempt.node)
            return OutputPlace(kept=attempt.report.output if attempt.report else None)
    return view(run, workspace)
