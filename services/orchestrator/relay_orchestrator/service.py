"""The orchestrator's process."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from relay_domain.events.decide import TriggerDecider
from relay_domain.runs import queries
from relay_domain.runs.decide import RunDecider
from relay_orchestrator.dispatcher import Dispatcher
from relay_orchestrator.firing import Firer
from relay_orchestrator.flows import FlowDecider, Flows
from relay_orchestrator.handlers import Desk
from relay_orchestrator.matching import Matcher
from relay_orchestrator.rescuer import Rescuer
from relay_orchestrator.subscriber import Listeners, Timeouts
from relay_orchestrator.waits import Waits
from relay_platform.bus import commits
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import Answer
from relay_platform.log.subscribers import Subscription
from relay_platform.log.timers import Timers
from relay_platform.postgres.leases import Leases
from relay_platform.postgres.vault import Vault
from relay_platform.service.process import Platform, run_service
from relay_platform.service.settings import SecretSettings
from relay_platform.service.spawner_work import sent_to_spawners
from relay_proto.decider import Wake
from relay_proto.events.triggers import TRIGGER, AddTrigger, ListTriggers, RemoveTrigger
from relay_proto.runs.commands import (
    AnswerStep,
    CancelRun,
    ClaimAttempt,
    ReportAttempt,
    ReportProgress,
    ResumeRun,
    RunCommand,
    StartRun,
)
from relay_proto.runs.pushed import PushFlow, RemoveFlow
from relay_proto.runs.values import RUN, run_stream
from relay_proto.streams import Command, Event, Origin, Stream

COMMANDS: list[type[RunCommand[Any]]] = [
    StartRun,
    CancelRun,
    ResumeRun,
    AnswerStep,
    ClaimAttempt,
    ReportProgress,
    ReportAttempt,
]


def serve() -> None:
    run_service("orchestrator", SecretSettings, _main)


async def _main(settings: SecretSettings, platform: Platform) -> None:
    database, bus = platform.database, platform.bus
    dispatcher = Dispatcher(bus)

    async def after_commit(
        stream: Stream, state: Any, command: Command[Any], events: Sequence[Event]
    ) -> None:
        if stream.category == RUN:
            await dispatcher.after_commit(stream, state, command, events)
            if isinstance(command, Wake) and state.has_overdue_waits(datetime.now(UTC)):
                timeouts.close_soon(stream)
        elif stream.category == TRIGGER and state.waiting:
            firer.fire_soon(stream)

    runtime = Runtime(
        [RunDecider(), TriggerDecider(), FlowDecider()],
        platform.stores,
        after_commit,
        sent_to_spawners(bus),
    )
    firer = Firer(platform, runtime, Vault(database, settings.secret_key))
    flows, desk = Flows(platform, runtime), Desk(platform, runtime)
    listeners = Subscription(
        database, Listeners(Waits(platform, runtime), Matcher(platform, runtime, firer))
    )
    timeouts = Timeouts(listeners, runtime)

    async def execute(origin: Origin, command: RunCommand[Any]) -> Answer:
        return await runtime.execute(origin, command, run_stream(origin.workspace, command.run_id))

    async def ask(origin: Origin, query: RunCommand[Any]) -> Answer:
        stream = run_stream(origin.workspace, query.run_id)
        return await runtime.read(
            stream,
            lambda run: Answer.of(queries.answer(query, origin.workspace, run)),
            queries.version_wanted(query),
            origin=origin,
        )

    await commits.listen(bus, runtime.categories, runtime.hear)
    await commits.listen_to_digest(bus, listeners.hear)
    for command in COMMANDS:
        await bus.serve(command, execute)
    for query in queries.QUERIES:
        await bus.serve(query, ask)
    await bus.serve(PushFlow, flows.push)
    await bus.serve(RemoveFlow, flows.remove)
    await bus.serve(AddTrigger, desk.add)
    await bus.serve(RemoveTrigger, desk.remove)
    await bus.serve(ListTriggers, desk.list)
    rescuer = Rescuer(Leases(database, settings.lease_seconds), bus, runtime)
    await platform.run(
        Timers(database, runtime, RUN, TRIGGER).run(),
        rescuer.run(),
        listeners.run(),
        timeouts.run(),
    )
