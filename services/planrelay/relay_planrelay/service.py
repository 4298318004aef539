"""The planrelay service's process: it connects the handlers and the loops, and runs them."""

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
    """The settings of the planrelay service."""

    silence_seconds: PositiveFloat = SILENCE_SECONDS
    """After this long a silent seat is reminded, and after as long again its Relay is stalled."""


def serve() -> None:
    """Run the planrelay service until it is told to stop."""
    run_service("planrelay", PlanRelaySettings, _main)


async def _main(settings: PlanRelaySettings, platform: Platform) -> None:
    async def after_commit(
        stream: Stream, state: Any, command: Command[Any], _: Sequence[Event]
    ) -> None:
        if stream.category == AUTOPILOT:
            autopilots.act_soon(stream)

    bus = platform.bus
    database = platform.database
    deciders = (
        RelayDecider(settings.silence_seconds),
        AutopilotDecider(),
        PlanDecider(),
        TemplateStoreDecider(),
    )
    runtime = Runtime([*deciders, AgentDecider()], platform.stores, after_commit)
    handlers = CommandHandlers(runtime)
    autopilots = AutopilotLoop(runtime, bus, Vault(database, settings.secret_key), platform.log)
    await commits.listen(bus, [decider.category for decider in deciders], runtime.on_commit)
    builds = Subscription(database, BuildCanceller(platform, runtime))
    await commits.listen(bus, [RELAY], builds.on_commit)
    for command in RELAY_COMMANDS:
        await bus.serve(command, handlers.execute_on_relay)
    await bus.serve(commands.CreateRelay, handlers.create)
    await bus.serve(commands.PreflightContract, handlers.preflight)
    await bus.serve(commands.SubmitContract, handlers.submit_contract)
    await bus.serve(StartAutopilot, handlers.start_autopilot)
    await bus.serve(StopAutopilot, handlers.stop_autopilot)
    await bus.serve(SetPlan, handlers.set_plan)
    await bus.serve(GetPlan, handlers.get_plan)
    await bus.serve(SaveTemplate, handlers.execute_on_template_store)
    await bus.serve(SavePreset, handlers.execute_on_template_store)
    await bus.serve(DeleteSaved, handlers.execute_on_template_store)
    await bus.serve(ListTemplates, handlers.list_templates)
    await bus.serve(ListPresets, handlers.list_presets)
    await platform.run(
        Timers(database, runtime, RELAY).run(),
        autopilots.run(Timers(database, runtime, AUTOPILOT)),
        builds.run(),
    )
