"""The spawner's process."""

import asyncio
import os
from contextlib import closing, suppress
from functools import partial

from relay_host.processes.guardian import Guardian
from relay_platform.bus.commits import listen_for_prunes
from relay_platform.bus.jetstream import WORK, WorkQueue, require_stream
from relay_platform.outages import OUTAGE_ERRORS, run_every
from relay_platform.postgres.leases import LeaseStore
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform
from relay_platform.service.process import run_service
from relay_platform.service.settings import without_otel
from relay_platform.tasks import BackgroundTasks
from relay_proto import subjects
from relay_proto.runs.commands import ReadOutput, RunValidators, StopAttempt
from relay_spawner.agents.service import AgentService
from relay_spawner.fresh_folders import FreshFolderCleaner
from relay_spawner.lease import SpawnerLease
from relay_spawner.runs.contexts import RunContextCache
from relay_spawner.runs.orchestrator import OrchestratorClient, OutcomeReporter
from relay_spawner.runs.slots import Slots
from relay_spawner.runs.spool import Spool
from relay_spawner.runs.validators import ValidatorRunner
from relay_spawner.runs.worker import Worker
from relay_spawner.settings import SpawnerSettings

CLOSING_SECONDS = 4
"""Two for a child to obey TERM, and the rest to report."""


def serve() -> None:
    # A step may start from this environment, and must not get the collector's credentials.
    for name in os.environ.keys() - without_otel(os.environ):
        del os.environ[name]
    run_service("spawner", SpawnerSettings, _main)


async def _main(settings: SpawnerSettings, platform: Platform) -> None:
    # The spool's lock comes first: a twin with this id must not sweep its children away.
    with closing(Spool(settings.spool_dir)) as spool:
        async with Guardian(settings.spawner_id) as guardian:
            await _run(settings, platform, spool, guardian)


async def _run(
    settings: SpawnerSettings, platform: Platform, spool: Spool, guardian: Guardian
) -> None:
    node, pool, bus = settings.spawner_id, settings.spawner_pool, platform.bus
    orchestrator = OrchestratorClient(bus, node)
    lease = SpawnerLease(LeaseStore(platform.database, settings.lease_seconds), node, pool)
    reporter = OutcomeReporter(spool, platform.blobs, orchestrator)
    vault = Vault(platform.database, settings.secret_key)
    benches = RunContextCache(settings.work_dir.absolute(), platform.blobs, vault, orchestrator)
    agents = AgentService(settings, platform, lease, guardian)
    worker = Worker(
        Slots(settings.spawner_slots),
        lease,
        orchestrator,
        reporter,
        spool,
        benches,
        guardian,
        agents.steps,
    )

    await require_stream(bus, WORK)
    await lease.take()
    background = BackgroundTasks()
    heartbeat = background.start(lease.keep())
    background.start(reporter.keep_synced())
    # What an earlier life finished is reported before the rest of its work is given up.
    await asyncio.gather(*map(reporter.report, spool.pending))
    await lease.end_earlier_lives()

    await bus.serve(StopAttempt, worker.stop, node)
    await bus.serve(ReadOutput, worker.output, node)
    validators = ValidatorRunner(settings.work_dir.absolute(), platform.blobs, vault, guardian)
    await bus.serve(RunValidators, validators.run, pool)
    await agents.serve()
    folders = FreshFolderCleaner(settings.work_dir.absolute(), platform.database)
    await listen_for_prunes(bus, lambda _: folders.prune_announced.set())
    queue = WorkQueue(bus, subjects.queue_of(pool, nested=False), worker.take)
    nested = WorkQueue(bus, subjects.queue_of(pool, nested=True), worker.take)

    async def drain() -> None:
        await asyncio.gather(worker.drain(queue, nested), agents.stop_admitting())
        # Only now, since an attempt may need an agent that is idle, or that it has yet to spawn.
        await agents.host.finish_turns()
        await agents.host.close(CLOSING_SECONDS)

    platform.on_drain.append(drain)
    try:
        await platform.run(
            *agents.duties(),
            run_every(0, partial(worker.pull, queue), "pulling work"),
            run_every(0, partial(worker.pull_nested, nested), "pulling nested work"),
            run_every(1, worker.spool_progress, "spooling progress"),
            run_every(1, worker.drop_unwanted, "confirming claims"),
            run_every(60, partial(benches.tidy, platform.database), "tidying"),
            run_every(0, folders.tidy_and_wait, "deleting the folders of pruned runs"),
        )
    finally:
        closings = (worker.close(CLOSING_SECONDS), agents.host.close(CLOSING_SECONDS))
        if all(await asyncio.gather(*closings)):
            heartbeat.cancel()
            with suppress(*OUTAGE_ERRORS):
                await asyncio.wait_for(lease.end(), 1)
