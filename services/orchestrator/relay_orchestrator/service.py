"""The orchestrator's process."""

from typing import Any

from relay_flows.run import queries
from relay_flows.run.decider import RunDecider
from relay_orchestrator.dispatch import Dispatcher
from relay_orchestrator.rescuer import Rescuer
from relay_platform import commits
from relay_platform.leases import Leases
from relay_platform.runtime import Runtime
from relay_platform.service import Platform, run_service
from relay_platform.settings import ServiceSettings
from relay_platform.stores import Answer
from relay_platform.timers import Timers
from relay_proto.messages import Origin
from relay_proto.runs.commands import (
    AnswerStep,
    CancelRun,
    ClaimAttempt,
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
    AnswerStep,
    ClaimAttempt,
    ReportAttempt,
]


def serve() -> None:
    run_service("orchestrator", ServiceSettings, _main)


async def _main(settings: ServiceSettings, platform: Platform) -> None:
    database, bus = platform.database, platform.bus
    runtime = Runtime([RunDecider()], platform.stores, Dispatcher(bus).after_commit)

    async def execute(origin: Origin, command: RunCommand[Any]) -> Answer:
        return await runtime.execute(origin, command, run_stream(origin.workspace, command.run_id))

    async def ask(origin: Origin, query: RunCommand[Any]) -> Answer:
        stream = run_stream(origin.workspace, query.run_id)
        return await runtime.read(
            stream,
            lambda run: Answer.of(queries.answer(query, origin.workspace, run)),
            queries.version_wanted(query),
        )

    await commits.listen(bus, runtime.hear)
    for command in COMMANDS:
        await bus.serve(command, execute)
    for query in queries.QUERIES:
        await bus.serve(query, ask)
    rescuer = Rescuer(Leases(database, settings.lease_seconds), bus, runtime)
    await platform.run(Timers(database, runtime, RUN).run(), rescuer.run())
