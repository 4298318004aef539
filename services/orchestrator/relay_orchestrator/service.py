"""The orchestrator's process."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from relay_domain.events.decide import TriggerDecider
from relay_domain.runs.decide import RunDecider
from relay_domain.runs.pushed_flows import PushedFlowDecider
from relay_domain.runs.views import QUERIES, answer_query, requested_version
from relay_orchestrator.dispatcher import AttemptDispatcher
from relay_orchestrator.handlers import CommandHandlers, Flows
from relay_orchestrator.rescuer import Rescuer
from relay_orchestrator.subscriber import EventSubscriber, WaitTimeouts
from relay_orchestrator.triggers import TriggerExecutor, TriggerMatcher
from relay_orchestrator.waits import WaitMatcher
from relay_platform.bus import commits
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import EncodedAnswer
from relay_platform.log.subscribers import Subscription
from relay_platform.log.timers import Timers
from relay_platform.postgres.leases import LeaseStore
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform, deferred_work_on_spawners
from relay_platform.service.process import run_service
from relay_platform.service.settings import SecretSettings
from relay_proto.decider import Wake
from relay_proto.events.commands import AddTrigger, ListTriggers, RemoveTrigger
from relay_proto.events.values import TRIGGER
from relay_proto.runs.commands import (
    AnswerStep,
    CancelRun,
    ClaimAttempt,
    PushFlow,
    RemoveFlow,
    ReportAttempt,
    ReportProgress,
    ResumeRun,
    RunCommand,
    StartRun,
)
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
    dispatcher = AttemptDispatcher(bus)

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
        [RunDecider(), TriggerDecider(), PushedFlowDecider()],
        platform.stores,
        after_commit,
        deferred_work_on_spawners(bus),
    )
    firer = TriggerExecutor(platform, runtime, Vault(database, settings.secret_key))
    flows, desk = Flows(platform, runtime), CommandHandlers(platform, runtime)
    listeners = Subscription(
        database,
        EventSubscriber(WaitMatcher(platform, runtime), TriggerMatcher(platform, runtime, firer)),
    )
    timeouts = WaitTimeouts(listeners, runtime)

    async def execute(origin: Origin, command: RunCommand[Any]) -> EncodedAnswer:
        return await runtime.execute(origin, command, run_stream(origin.workspace, command.run_id))

    async def ask(origin: Origin, query: RunCommand[Any]) -> EncodedAnswer:
        stream = run_stream(origin.workspace, query.run_id)
        return await runtime.read(
            stream,
            lambda run: EncodedAnswer.of(answer_query(query, origin.workspace, run)),
            requested_version(query),
            origin=origin,
        )

    await commits.listen(bus, runtime.categories, runtime.on_commit)
    await commits.listen_to_digest(bus, listeners.on_commit)
    for command in COMMANDS:
        await bus.serve(command, execute)
    for query in QUERIES:
        await bus.serve(query, ask)
    await bus.serve(PushFlow, flows.push)
    await bus.serve(RemoveFlow, flows.remove)
    await bus.serve(AddTrigger, desk.add)
    await bus.serve(RemoveTrigger, desk.remove)
    await bus.serve(ListTriggers, desk.list)
    rescuer = Rescuer(LeaseStore(database, settings.lease_seconds), bus, runtime)
    await platform.run(
        Timers(database, runtime, RUN, TRIGGER).run(),
        rescuer.run(),
        listeners.run(),
        timeouts.run(),
    )
