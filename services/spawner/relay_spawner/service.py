"""The spawner's process."""

import asyncio
import os
from contextlib import closing, suppress
from functools import partial

from relay_host.processes.guardian import Guardian
from relay_platform.bus.commits import listen_for_prunes
from relay_platform.bus.jetstream import WORK, WorkQueue, require_stream
from relay_platform.outages import OUTAGES, every
from relay_platform.postgres.leases import Leases
from relay_platform.postgres.vault import Vault
from relay_platform.service.process import Platform, run_service
from relay_platform.service.trace_settings import without_otel
from relay_platform.tasks import Tasks
from relay_proto import subjects
from relay_proto.runs.commands import ReadOutput, StopAttempt
from relay_proto.runs.validators import RunValidators
from relay_spawner.agents.service import Agents
from relay_spawner.fresh_folders import FreshFolders
from relay_spawner.lease import Lease
from relay_spawner.reporter import Reporter
from relay_spawner.runs.contexts import Benches
from relay_spawner.runs.orchestrator import Orchestrator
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
            await _work(settings, platform, spool, guardian)


async def _work(
    settings: SpawnerSettings, platform: Platform, spool: Spool, guardian: Guardian
) -> None:
    node, pool, bus = settings.spawner_id, settings.spawner_pool, platform.bus
    orchestrator = Orchestrator(bus, node)
    lease = Lease(Leases(platform.database, settings.lease_seconds), node, pool)
    reporter = Reporter(spool, platform.blobs, orchestrator)
    vault = Vault(platform.database, settings.secret_key)
    benches = Benches(settings.work_dir.absolute(), platform.blobs, vault, orchestrator)
    agents = Agents(settings, platform, lease, guardian)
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
    background = Tasks()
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
    folders = FreshFolders(settings.work_dir.absolute(), platform.database)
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
            every(0, partial(worker.pull, queue), "pulling work"),
            every(0, partial(worker.pull_nested, nested), "pulling nested work"),
            every(1, worker.spool_progress, "spooling progress"),
            every(1, worker.drop_unwanted, "confirming claims"),
            every(60, partial(benches.tidy, platform.database), "tidying"),
            every(0, folders.tidy_and_wait, "deleting the folders of pruned runs"),
        )
    finally:
        closings = (worker.close(CLOSING_SECONDS), agents.host.close(CLOSING_SECONDS))
        if all(await asyncio.gather(*closings)):
            heartbeat.cancel()
            with suppress(*OUTAGES):
                await asyncio.wait_for(lease.end(), 1)
