"""Flying autopilots. Replicas may make the same move, so each effect has an id of its own."""

import time
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import NoReturn

from relay_domain.agents.state import AgentState
from relay_domain.planrelay.autopilot import Autopilot, RecordFact
from relay_domain.planrelay.autopilot_actions import (
    AutopilotAction,
    Observation,
    ObservedRelay,
    ReleasePilot,
    SpawnPilot,
    next_autopilot_action,
    wake_text,
)
from relay_domain.planrelay.decide.seats import SeatPilots
from relay_platform.bus.client import Bus
from relay_platform.log.event_log import EventLog
from relay_platform.log.runtime import Runtime
from relay_platform.log.timers import Timers
from relay_platform.outages import OUTAGE_ERRORS, run_every
from relay_platform.postgres.leases import LeaseGracePeriod
from relay_platform.postgres.vault import Vault
from relay_platform.tasks import BackgroundTasks
from relay_proto.agents.commands import ReleaseAgent, SpawnAgent, no_such_pool
from relay_proto.agents.values import AgentSeat, AgentSpec, RestartPolicy, agent_stream
from relay_proto.content import Content
from relay_proto.errors import NobodyListens, RelayError, Unavailable, UnknownRecipient
from relay_proto.fields import DEFAULT_POOL
from relay_proto.messages.commands import PeekMailbox, SendMessage
from relay_proto.messages.values import RELAY_SENDER
from relay_proto.planrelay.events import AutopilotStopping, PilotsSeated, PilotWoken
from relay_proto.planrelay.values import BuilderSeat, relay_stream
from relay_proto.streams import Event, Origin, Stream, new_id
from relay_proto.traces import root_span

POLL_SECONDS = 1
GRACE_SECONDS = 30
"""A gap of a third of this starts every deadline anew."""
POOL_TIMEOUT = timedelta(seconds=5)
RESTART = RestartPolicy(max=5, backoff=1)


class AutopilotLoop:
    def __init__(self, runtime: Runtime, bus: Bus, vault: Vault, log: EventLog) -> None:
        self._runtime, self._bus, self._vault, self._log = runtime, bus, vault, log
        self._tasks = BackgroundTasks()
        self._steering: set[Stream] = set()
        self._vigil = LeaseGracePeriod(GRACE_SECONDS)
        self._vigil.keep(time.time())

    async def run(self, timers: Timers) -> NoReturn:
        async def look() -> None:
            await timers.wake_due()
            if self._bus.nats.is_connected:
                self._vigil.keep(time.time())

        await run_every(POLL_SECONDS, look, "waking autopilots")

    def steer_soon(self, stream: Stream) -> None:
        if stream not in self._steering:
            self._steering.add(stream)
            task = self._tasks.start(self._steer(stream))
            task.add_done_callback(lambda _: self._steering.discard(stream))

    async def _steer(self, stream: Stream) -> None:
        with suppress(*OUTAGE_ERRORS):  # The next wake-up tries again.
            while (
                move := next_autopilot_action(observation := await self._look(stream))
            ) is not None:
                if fact := await self._make(stream, observation, move):
                    record = RecordFact(version=observation.autopilot.version, fact=fact)
                    await self._runtime.execute(_origin(stream), record, stream)

    async def _look(self, stream: Stream) -> Observation:
        """In this order: mail is sent before it is recorded, and settled once its agent is busy."""
        autopilot: Autopilot = await self._runtime.read(stream, copy)
        ids, has_messages = autopilot.started.agent_ids, False
        for id in ids.values() if autopilot.state == "running" else ():
            mail, _ = await self._bus.request(_origin(stream), PeekMailbox(party_id=id))
            has_messages |= bool(mail.queued or mail.injected)
        agents: dict[BuilderSeat, AgentState] = {}
        for seat, id in ids.items():
            if agent := await self._runtime.read(agent_stream(stream.workspace, id), copy):
                agents[seat] = agent
        relay = await self._runtime.read(
            relay_stream(stream.workspace, stream.id), ObservedRelay.of
        )
        now = time.time()
        since = self._vigil.since if now - self._vigil.last < GRACE_SECONDS / 3 else now
        moments = (datetime.fromtimestamp(moment, UTC) for moment in (now, since))
        return Observation(autopilot, relay, agents, has_messages, *moments)

    async def _make(
        self, stream: Stream, observation: Observation, move: AutopilotAction
    ) -> Event | None:
        """Gives what to record of it."""
        started = observation.autopilot.started
        match move:
            case SpawnPilot(seat):
                return await self._spawn(stream, observation, seat)
            case ReleasePilot(seat):
                await self._release(stream, started.agent_ids[seat])
                return None
            case PilotsSeated():
                clients = {seat: pilot.cli for seat, pilot in started.pilots.items()}
                seat_them = SeatPilots(
                    relay_id=stream.id, agent_ids=started.agent_ids, clients=clients
                )
                origin = _origin(stream, f"seat {sorted(started.agent_ids.values())}")
                await self._runtime.execute(
                    origin, seat_them, relay_stream(origin.workspace, stream.id)
                )
            case PilotWoken():
                to = started.agent_ids[move.seat]
                origin = _origin(stream, f"wake {to} {move.duty} {move.attempt}")
                origin = origin.model_copy(update={"traceparent": await self._span(stream)})
                text = Content(text=wake_text(observation.due, move.attempt))
                with suppress(UnknownRecipient):  # It has just ended, as the next look finds.
                    await self._bus.request(
                        origin,
                        SendMessage(
                            message_id=origin.id[:16], sender=RELAY_SENDER, to=to, text=text
                        ),
                    )
        return move

    async def _spawn(
        self, stream: Stream, observation: Observation, seat: BuilderSeat
    ) -> Event | None:
        command = _spawn_command(stream, observation.autopilot, seat)
        if not (surroundings := await self._vault.open(stream.key)):
            raise Unavailable("Another replica has stopped this autopilot.")
        origin = _origin(stream, f"spawn {command.agent_id}")
        facts = {"sealed": self._vault.seal(surroundings), "traceparent": await self._span(stream)}
        sealed = origin.model_copy(update=facts)
        try:
            await self._bus.request(sealed, command, command.spec.pool)
        except RelayError as error:
            is_late = (
                observation.now
                > max(observation.autopilot.started_at, observation.watched_since) + POOL_TIMEOUT
            )
            if isinstance(error, NobodyListens) and command.spec.pool != DEFAULT_POOL and is_late:
                return _spawn_refused(seat, no_such_pool(command.spec.pool))
            if isinstance(error, Unavailable):
                raise
            return _spawn_refused(seat, error)
        # Another replica may have ended the autopilot meanwhile, and found no agent to release.
        now: Autopilot = await self._runtime.read(stream, copy)
        if now.stopping or now.started.agent_ids != observation.autopilot.started.agent_ids:
            await self._release(stream, command.agent_id)
        return None

    async def _span(self, stream: Stream) -> str:
        """The Relay's own, so that its agents are part of its trace."""
        relay = relay_stream(stream.workspace, stream.id)
        [created] = await self._log.read_stream(relay.key, after=0, limit=1)
        return root_span(created.traceparent, relay.category, relay.id).traceparent

    async def _release(self, stream: Stream, agent_id: str) -> None:
        release = ReleaseAgent(agent_id=agent_id, reason="Its autopilot has stopped.")
        await self._bus.request(_origin(stream), release)


def _spawn_command(stream: Stream, autopilot: Autopilot, seat: BuilderSeat) -> SpawnAgent:
    started = autopilot.started
    spec = AgentSpec(
        **dict(started.pilots[seat]),
        **started.options.model_dump(include={"billing", "pool", "trust_cwd"}),
        runtime="headless",
        permission_mode="read-only",
        channels=(),
        restart=RESTART,
    )
    return SpawnAgent(
        agent_id=started.agent_ids[seat],
        name=autopilot.agent_name(seat),
        spec=spec,
        seat=AgentSeat(relay_id=stream.id, seat=seat),
    )


def _spawn_refused(seat: BuilderSeat, error: RelayError) -> AutopilotStopping:
    reason = f"{seat} cannot start. {error.message}"
    refusal = error.problem().model_copy(update={"detail": reason})
    return AutopilotStopping(cause="failed", reason=reason, refusal=refusal)


def _origin(stream: Stream, effect: str | None = None) -> Origin:
    id = sha256(effect.encode()).hexdigest()[:32] if effect else new_id()
    return Origin(id=id, workspace=stream.workspace, actor="planrelay", digest=id)
