"""The planrelay service's process."""

from collections.abc import Sequence
from typing import Any

from pydantic import PositiveFloat

from relay_domain.agents.decide import AgentDecider
from relay_domain.planrelay.autopilot import AutopilotDecider
from relay_domain.planrelay.decide import SILENCE_SECONDS, RelayDecider
from relay_domain.planrelay.plan import PlanDecider
from relay_domain.planrelay.template_store import TemplateStoreDecider
from relay_planrelay.autopilot import AutopilotLoop
from relay_planrelay.builds import BuildCanceller
from relay_planrelay.handlers import CommandHandlers
from relay_platform.bus import commits
from relay_platform.log.runtime import Runtime
from relay_platform.log.subscribers import Subscription
from relay_platform.log.timers import Timers
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform
from relay_platform.service.process import run_service
from relay_platform.service.settings import SecretSettings
from relay_proto.planrelay import commands
from relay_proto.planrelay.commands import (
    DeleteSaved,
    GetPlan,
    ListPresets,
    ListTemplates,
    SavePreset,
    SaveTemplate,
    SetPlan,
    StartAutopilot,
    StopAutopilot,
)
from relay_proto.planrelay.values import AUTOPILOT, RELAY
from relay_proto.streams import Command, Event, Stream

RELAY_COMMANDS: list[type[commands.RelayCommand[Any]]] = [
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
        TemplateStoreDecider(),
    )
    runtime = Runtime([*ours, AgentDecider()], platform.stores, after_commit)
    desk = CommandHandlers(runtime)
    pilots = AutopilotLoop(runtime, bus, Vault(database, settings.secret_key), platform.log)
    await commits.listen(bus, [decider.category for decider in ours], runtime.on_commit)
    builds = Subscription(database, BuildCanceller(platform, runtime))
    await commits.listen(bus, [RELAY], builds.on_commit)
    for command in RELAY_COMMANDS:
        await bus.serve(command, desk.to_relay)
    await bus.serve(commands.CreateRelay, desk.create)
    await bus.serve(commands.PreflightContract, desk.preflight)
    await bus.serve(commands.SubmitContract, desk.submit_contract)
    await bus.serve(StartAutopilot, desk.start_autopilot)
    await bus.serve(StopAutopilot, desk.stop_autopilot)
    await bus.serve(SetPlan, desk.set_plan)
    await bus.serve(GetPlan, desk.get_plan)
    await bus.serve(SaveTemplate, desk.to_shelf)
    await bus.serve(SavePreset, desk.to_shelf)
    await bus.serve(DeleteSaved, desk.to_shelf)
    await bus.serve(ListTemplates, desk.list_templates)
    await bus.serve(ListPresets, desk.list_presets)
    await platform.run(
        Timers(database, runtime, RELAY).run(),
        pilots.run(Timers(database, runtime, AUTOPILOT)),
        builds.run(),
    )
