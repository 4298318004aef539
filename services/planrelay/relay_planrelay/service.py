"""The planrelay service's process."""

from collections.abc import Sequence
from typing import Any

from pydantic import PositiveFloat

from relay_domain.agents.decide import AgentDecider
from relay_domain.planrelay.autopilot import AutopilotDecider
from relay_domain.planrelay.decide import SILENCE_SECONDS, RelayDecider
from relay_domain.planrelay.plan import PlanDecider
from relay_domain.planrelay.template_store import ShelfDecider
from relay_planrelay.autopilot import Pilots
from relay_planrelay.builds import BuildCanceller
from relay_planrelay.handlers import Desk
from relay_platform.bus import commits
from relay_platform.log.runtime import Runtime
from relay_platform.log.subscribers import Subscription
from relay_platform.log.timers import Timers
from relay_platform.postgres.vault import Vault
from relay_platform.service.process import Platform, run_service
from relay_platform.service.settings import SecretSettings
from relay_proto.planrelay import commands, plans
from relay_proto.planrelay.autopilot import AUTOPILOT, StartAutopilot, StopAutopilot
from relay_proto.planrelay.values import RELAY
from relay_proto.streams import Command, Event, Stream

TO_RELAY: list[type[commands.RelayCommand[Any]]] = [
    commands.InviteSeat,
    commands.RedeemInvitation,
    commands.SubmitTurn,
    commands.ReviewContract,
    commands.PostNote,
    commands.RaiseConcern,
    commands.ClearConcern,
    commands.AddRounds,
    commands.Authorize,
    commands.CancelRelay,
]


class PlanRelaySettings(SecretSettings):
    silence_seconds: PositiveFloat = SILENCE_SECONDS
    """After this long a silent seat is reminded, and after as long again its Relay is stalled."""


def serve() -> None:
    run_service("planrelay", PlanRelaySettings, _main)


async def _main(settings: PlanRelaySettings, platform: Platform) -> None:
    async def after_commit(
        stream: Stream, state: Any, by: Command[Any], _: Sequence[Event]
    ) -> None:
        if stream.category == AUTOPILOT:
            pilots.steer_soon(stream)

    bus, database = platform.bus, platform.database
    ours = (
        RelayDecider(settings.silence_seconds),
        AutopilotDecider(),
        PlanDecider(),
        ShelfDecider(),
    )
    runtime = Runtime([*ours, AgentDecider()], platform.stores, after_commit)
    desk = Desk(runtime)
    pilots = Pilots(runtime, bus, Vault(database, settings.secret_key), platform.log)
    await commits.listen(bus, [decider.category for decider in ours], runtime.hear)
    builds = Subscription(database, BuildCanceller(platform, runtime))
    await commits.listen(bus, [RELAY], builds.hear)
    for command in TO_RELAY:
        await bus.serve(command, desk.to_relay)
    await bus.serve(commands.CreateRelay, desk.create)
    await bus.serve(commands.PreflightContract, desk.preflight)
    await bus.serve(commands.SubmitContract, desk.submit_contract)
    await bus.serve(StartAutopilot, desk.start_autopilot)
    await bus.serve(StopAutopilot, desk.stop_autopilot)
    await bus.serve(plans.SetPlan, desk.set_plan)
    await bus.serve(plans.GetPlan, desk.get_plan)
    await bus.serve(plans.SaveTemplate, desk.to_shelf)
    await bus.serve(plans.SavePreset, desk.to_shelf)
    await bus.serve(plans.DeleteSaved, desk.to_shelf)
    await bus.serve(plans.ListTemplates, desk.list_templates)
    await bus.serve(plans.ListPresets, desk.list_presets)
    await platform.run(
        Timers(database, runtime, RELAY).run(),
        pilots.run(Timers(database, runtime, AUTOPILOT)),
        builds.run(),
    )
