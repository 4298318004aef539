"""The spawner's process: it builds the parts, recovers from a restart, serves, and drains."""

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
"""How long work gets to end: two seconds for a child to obey SIGTERM, and the rest to report."""


def serve() -> None:
    """Run a spawner until it is stopped. This is the entry point of `relay serve spawner`."""
    # A step may start from this environment, and must not get the collector's credentials.
    for name in os.environ.keys() - without_otel(os.environ):
        del os.environ[name]
    run_service("spawner", SpawnerSettings, _main)


async def _main(settings: SpawnerSettings, platform: Platform) -> None:
    # Lock the spool first, so that a second spawner with this id cannot kill the first's children.
    with closing(Spool(settings.spool_dir)) as spool:
        async with Guardian(settings.spawner_id) as guardian:
            await _run(settings, platform, spool, guardian)


async def _run(
    settings: SpawnerSettings, platform: Platform, spool: Spool, guardian: Guardian
) -> None:
    """Serve until the process is stopped, and then end all work.

    The lease is given up only if the log has every outcome. Otherwise it is left to expire, so that
    a restarted spawner can still report from its spool.
    """
    node = settings.spawner_id
    pool = settings.spawner_pool
    bus = platform.bus
    orchestrator = OrchestratorClient(bus, node)
    lease = SpawnerLease(LeaseStore(platform.database, settings.lease_seconds), node, pool)
    reporter = OutcomeReporter(spool, platform.blobs, orchestrator)
    vault = Vault(platform.database, settings.secret_key)
    contexts = RunContextCache(settings.work_dir.absolute(), platform.blobs, vault, orchestrator)
    agents = AgentService(settings, platform, lease, guardian)
    worker = Worker(
        Slots(settings.spawner_slots),
        lease,
        orchestrator,
        reporter,
        spool,
        contexts,
        guardian,
        agents.step_runner,
    )

    await require_stream(bus, WORK)
    await lease.take()
    background = BackgroundTasks()
    heartbeat = background.start(lease.renew_forever())
    background.start(reporter.sync_forever())
    # Report what an earlier process finished, before giving up the rest of its work.
    await asyncio.gather(*map(reporter.report, spool.pending))
    await lease.end_earlier_leases()

    await bus.serve(StopAttempt, worker.stop, node)
    await bus.serve(ReadOutput, worker.read_output, node)
    validators = ValidatorRunner(settings.work_dir.absolute(), platform.blobs, vault, guardian)
    await bus.serve(RunValidators, validators.run, pool)
    await agents.serve()
    folders = FreshFolderCleaner(settings.work_dir.absolute(), platform.database)
    await listen_for_prunes(bus, lambda _: folders.prune_announced.set())
    queue = WorkQueue(bus, subjects.queue_of(pool, nested=False), worker.accept_offer)
    nested = WorkQueue(bus, subjects.queue_of(pool, nested=True), worker.accept_offer)

    async def drain() -> None:
        await asyncio.gather(worker.drain(queue, nested), agents.stop_admitting())
        # Agents end last, since an attempt may need one that is idle, or that it has yet to spawn.
        await agents.host.finish_turns()
        await agents.host.close(CLOSING_SECONDS)

    platform.on_drain.append(drain)
    try:
        await platform.run(
            *agents.loops(),
            run_every(0, partial(worker.pull, queue), "pulling work"),
            run_every(0, partial(worker.pull_nested, nested), "pulling nested work"),
            run_every(1, worker.spool_progress, "spooling progress"),
            run_every(1, worker.drop_unwanted, "confirming claims"),
            run_every(60, partial(contexts.clean_up, platform.database), "tidying"),
            run_every(0, folders.clean_and_wait, "deleting the folders of pruned runs"),
        )
    finally:
        closings = (worker.close(CLOSING_SECONDS), agents.host.close(CLOSING_SECONDS))
        if all(await asyncio.gather(*closings)):
            heartbeat.cancel()
            with suppress(*OUTAGE_ERRORS):
                await asyncio.wait_for(lease.end(), 1)
