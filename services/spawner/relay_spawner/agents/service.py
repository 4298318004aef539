"""The parts that host agents, put together."""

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
    def __init__(
        self, settings: SpawnerSettings, platform: Platform, lease: SpawnerLease, guardian: Guardian
    ) -> None:
        self._settings, self._platform = settings, platform
        vault = Vault(platform.database, settings.secret_key)
        runtime = Runtime(
            [AgentDecider(), RosterDecider(), DirectoryDecider()],
            platform.stores,
            lambda *commit: self.admissions.after_commit(*commit),
            deferred_work_on_spawners(platform.bus),
        )
        self._launches = launches = AgentLauncher(
            settings.work_dir.absolute(), settings.gateway_url.rstrip("/"), guardian
        )
        self.ledger = AgentStore(platform, runtime, settings.spawner_id)
        self.host = AgentHost(self.ledger, launches, lease, vault, platform.log)
        self.admissions: CommandHandlers = CommandHandlers(
            self.ledger, self.host, launches, lease, vault, platform.bus
        )
        self.steps = AgentStepRunner(self.admissions, self.ledger, lease, vault, platform.blobs)

    async def serve(self) -> None:
        bus, admissions, controls = self._platform.bus, self.admissions, ProcessHandlers(self.host)
        node, pool = self._settings.spawner_id, self._settings.spawner_pool
        await commits.listen(bus, [AGENT, ROSTER], self.ledger.runtime.on_commit)
        await commits.listen(bus, [MAILBOX], self.host.on_commit)
        self._admitting = [
            await bus.serve(commands.SpawnAgent, admissions.spawn, pool),
            await bus.serve(commands.RestartAgent, admissions.restart, pool),
        ]
        await bus.serve(commands.ReleaseAgent, admissions.release)
        await bus.serve(commands.SubmitResult, admissions.submit_result)
        reviews = ReviewHandlers()
        await bus.serve(ReviewResult, reviews.review, node)
        await bus.serve(TakeReview, reviews.take, node)
        await bus.serve(commands.StopAgent, controls.stop, node)
        await bus.serve(commands.WriteKeys, controls.write, node)
        await bus.serve(commands.ResizeTerminal, controls.resize, node)
        await bus.serve(commands.InterruptAgent, controls.interrupt, node)
        await bus.serve(commands.ReportToolsListed, controls.note_tools, node)
        await bus.serve(commands.ReadScreen, controls.screen, node)
        await bus.serve(commands.ReadTerminal, controls.terminal, node)
        await bus.serve(commands.SaveOutput, controls.save_output, node)

    async def stop_admitting(self) -> None:
        """New agents go to the rest of the pool, and those that are here begin no new work."""
        self.host.hold_mail()
        await self._platform.bus.leave(*self._admitting)
        await self._platform.bus.wait_for_answers()

    def duties(self) -> Sequence[Coroutine[Any, Any, object]]:
        database, runtime = self._platform.database, self.ledger.runtime
        leases = LeaseStore(database, self._settings.lease_seconds)
        rescue = OrphanRecovery(leases, self.ledger, self.host, self._launches)
        return (
            Timers(database, runtime, AGENT, ROSTER).run(),
            run_every(1, rescue.look, "looking for lost agents"),
            run_every(1, self.host.save_output, "saving agents' output"),
            run_every(2, self.host.look_for_mail, "looking for mail"),
        )
