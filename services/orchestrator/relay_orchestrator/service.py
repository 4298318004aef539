"""The orchestrator's process: it connects the handlers and the loops, and runs them.

Each command goes to one replica. If two replicas decide on one stream at once, the log takes one
append, and the other replica decides again.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from relay_domain.events.decide import TriggerDecider
from relay_domain.runs.decide import RunDecider
from relay_domain.runs.pushed_flows import PushedFlowDecider
from relay_domain.runs.views import QUERIES
from relay_orchestrator.dispatcher import AttemptDispatcher
from relay_orchestrator.handlers import CommandHandlers
from relay_orchestrator.rescuer import Rescuer
from relay_orchestrator.subscriber import EventSubscriber, WaitTimeouts
from relay_orchestrator.triggers import TriggerExecutor, TriggerMatcher
from relay_orchestrator.waits import WaitMatcher
from relay_platform.bus import commits
from relay_platform.log.runtime import Runtime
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
from relay_proto.runs.values import RUN
from relay_proto.streams import Command, Event, Stream

RUN_COMMANDS: list[type[RunCommand[Any]]] = [
    StartRun,
    CancelRun,
    ResumeRun,
    AnswerStep,
    ClaimAttempt,
    ReportProgress,
    ReportAttempt,
]


def serve() -> None:
    """Run the orchestrator until it is told to stop."""
    run_service("orchestrator", SecretSettings, _main)


async def _main(settings: SecretSettings, platform: Platform) -> None:
    database = platform.database
    bus = platform.bus
    dispatcher = AttemptDispatcher(bus)

    async def after_commit(
        stream: Stream, state: Any, command: Command[Any], events: Sequence[Event]
    ) -> None:
        if stream.category == RUN:
            await dispatcher.after_commit(stream, state, command, events)
            if isinstance(command, Wake) and state.has_overdue_waits(datetime.now(UTC)):
                timeouts.close_soon(stream)
        elif stream.category == TRIGGER and state.waiting:
            executor.fire_soon(stream)

    runtime = Runtime(
        [RunDecider(), TriggerDecider(), PushedFlowDecider()],
        platform.stores,
        after_commit,
        deferred_work_on_spawners(bus),
    )
    executor = TriggerExecutor(platform, runtime, Vault(database, settings.secret_key))
    handlers = CommandHandlers(platform, runtime)
    subscription = Subscription(
        database,
        EventSubscriber(
            WaitMatcher(platform, runtime), TriggerMatcher(platform, runtime, executor)
        ),
    )
    timeouts = WaitTimeouts(subscription, runtime)

    await commits.listen(bus, runtime.categories, runtime.on_commit)
    await commits.listen_to_digest(bus, subscription.on_commit)
    for command in RUN_COMMANDS:
        await bus.serve(command, handlers.execute_on_run)
    for query in QUERIES:
        await bus.serve(query, handlers.query_run)
    await bus.serve(PushFlow, handlers.push_flow)
    await bus.serve(RemoveFlow, handlers.remove_flow)
    await bus.serve(AddTrigger, handlers.add_trigger)
    await bus.serve(RemoveTrigger, handlers.remove_trigger)
    await bus.serve(ListTriggers, handlers.list_triggers)
    rescuer = Rescuer(LeaseStore(database, settings.lease_seconds), bus, runtime)
    await platform.run(
        Timers(database, runtime, RUN, TRIGGER).run(),
        rescuer.run(),
        subscription.run(),
        timeouts.run(),
    )
