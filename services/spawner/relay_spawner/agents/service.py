"""Builds the parts that host agents, and connects them to the bus, for the spawner's process."""

from collections.abc import Coroutine, Sequence
from typing import Any

from relay_domain.agents.decide import AgentDecider
from relay_domain.agents.roster import RosterDecider
from relay_domain.messages.directory import DirectoryDecider
from relay_host.processes.guardian import Guardian
from relay_platform.bus import commits
from relay_platform.log.runtime import Runtime
from relay_platform.log.timers import Timers
from relay_platform.outages import run_every
from relay_platform.postgres.leases import LeaseStore
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform, deferred_work_on_spawners
from relay_proto.agents import commands
from relay_proto.agents.commands import ReviewResult, TakeReview
from relay_proto.agents.values import AGENT, ROSTER
from relay_proto.messages.values import MAILBOX
from relay_spawner.agents.handlers import CommandHandlers, ProcessHandlers
from relay_spawner.agents.host import AgentHost, OrphanRecovery
from relay_spawner.agents.launcher import AgentLauncher
from relay_spawner.agents.reviews import ReviewHandlers
from relay_spawner.agents.steps import AgentStepRunner
from relay_spawner.agents.store import AgentStore
from relay_spawner.lease import SpawnerLease
from relay_spawner.settings import SpawnerSettings


class AgentService:
    """Everything that one spawner does for agents."""

    def __init__(
        self, settings: SpawnerSettings, platform: Platform, lease: SpawnerLease, guardian: Guardian
    ) -> None:
        self._settings = settings
        self._platform = platform
        vault = Vault(platform.database, settings.secret_key)
        runtime = Runtime(
            [AgentDecider(), RosterDecider(), DirectoryDecider()],
            platform.stores,
            # The handlers need the runtime, so they are looked up only when it commits.
            lambda *commit: self.handlers.after_commit(*commit),
            deferred_work_on_spawners(platform.bus),
        )
        self._launcher = AgentLauncher(
            settings.work_dir.absolute(), settings.gateway_url.rstrip("/"), guardian
        )
        self.store = AgentStore(platform, runtime, settings.spawner_id)
        self.host = AgentHost(self.store, self._launcher, lease, vault, platform.log)
        self.handlers: CommandHandlers = CommandHandlers(
            self.store, self.host, self._launcher, lease, vault, platform.bus
        )
        self.step_runner = AgentStepRunner(self.handlers, self.store, lease, vault, platform.blobs)

    async def serve(self) -> None:
        """Subscribe to commits and to the commands for agents.

        Spawns and restarts go to a pool, and commands for a live process go to the spawner that has
        it. Any spawner may handle the rest.
        """
        bus = self._platform.bus
        node = self._settings.spawner_id
        pool = self._settings.spawner_pool
        processes = ProcessHandlers(self.host)
        await commits.listen(bus, [AGENT, ROSTER], self.store.runtime.on_commit)
        await commits.listen(bus, [MAILBOX], self.host.on_commit)
        self._admitting = [
            await bus.serve(commands.SpawnAgent, self.handlers.spawn, pool),
            await bus.serve(commands.RestartAgent, self.handlers.restart, pool),
        ]
        await bus.serve(commands.ReleaseAgent, self.handlers.release)
        await bus.serve(commands.SubmitResult, self.handlers.submit_result)
        reviews = ReviewHandlers()
        await bus.serve(ReviewResult, reviews.review, node)
        await bus.serve(TakeReview, reviews.take, node)
        await bus.serve(commands.StopAgent, processes.stop, node)
        await bus.serve(commands.WriteKeys, processes.write, node)
        await bus.serve(commands.ResizeTerminal, processes.resize, node)
        await bus.serve(commands.InterruptAgent, processes.interrupt, node)
        await bus.serve(commands.ReportToolsListed, processes.note_tools, node)
        await bus.serve(commands.ReadScreen, processes.screen, node)
        await bus.serve(commands.ReadTerminal, processes.terminal, node)
        await bus.serve(commands.SaveOutput, processes.save_output, node)

    async def stop_admitting(self) -> None:
        """Begin a drain: new agents go to the rest of the pool, and those here get no new work."""
        self.host.pause_delivery()
        await self._platform.bus.leave(*self._admitting)
        await self._platform.bus.wait_for_answers()

    def loops(self) -> Sequence[Coroutine[Any, Any, object]]:
        """Return the background loops, for the spawner's process to run."""
        database = self._platform.database
        leases = LeaseStore(database, self._settings.lease_seconds)
        recovery = OrphanRecovery(leases, self.store, self.host, self._launcher)
        return (
            Timers(database, self.store.runtime, AGENT, ROSTER).run(),
            run_every(1, recovery.recover_all, "looking for lost agents"),
            run_every(1, self.host.save_output, "saving agents' output"),
            run_every(2, self.host.poll_mailboxes, "looking for messages"),
        )
