"""Carries out the actions of autopilots: spawning, seating, waking and releasing their agents.

`relay_domain.planrelay.autopilot_actions` chooses each action. Two replicas may take the same
action, so each effect has a fixed id and happens once.
"""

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
"""A gap in the loop of a third of this starts every deadline anew."""
POOL_TIMEOUT = timedelta(seconds=5)
"""How long a pool may have no spawner before the autopilot gives up on it."""
RESTART = RestartPolicy(max=5, backoff=1)


class AutopilotLoop:
    """Runs the autopilots of all Relays, with at most one task for each."""

    def __init__(self, runtime: Runtime, bus: Bus, vault: Vault, log: EventLog) -> None:
        self._runtime = runtime
        self._bus = bus
        self._vault = vault
        self._log = log
        self._tasks = BackgroundTasks()
        self._acting: set[Stream] = set()
        self._grace_period = LeaseGracePeriod(GRACE_SECONDS)
        self._grace_period.note_contact(time.time())

    async def run(self, timers: Timers) -> NoReturn:
        """Wake the autopilots that are due, for ever."""

        async def poll() -> None:
            await timers.wake_due()
            if self._bus.nats.is_connected:
                self._grace_period.note_contact(time.time())

        await run_every(POLL_SECONDS, poll, "waking autopilots")

    def act_soon(self, stream: Stream) -> None:
        """Start a task that takes this autopilot's pending actions, unless one is running."""
        if stream not in self._acting:
            self._acting.add(stream)
            task = self._tasks.start(self._act(stream))
            task.add_done_callback(lambda _: self._acting.discard(stream))

    async def _act(self, stream: Stream) -> None:
        with suppress(*OUTAGE_ERRORS):  # The next wake-up tries again.
            while True:
                observation = await self._observe(stream)
                action = next_autopilot_action(observation)
                if action is None:
                    return
                if fact := await self._perform(stream, observation, action):
                    record = RecordFact(version=observation.autopilot.version, fact=fact)
                    await self._runtime.execute(_origin(stream), record, stream)

    async def _observe(self, stream: Stream) -> Observation:
        """Read the autopilot, then its mailboxes, then its agents, and then the Relay.

        The order matters. A waking message is sent before it is recorded, and is settled only once
        its agent is busy. Read in this order, a woken agent never looks at rest.
        """
        autopilot: Autopilot = await self._runtime.read(stream, copy)
        ids = autopilot.started.agent_ids
        has_messages = False
        if autopilot.state == "running":
            for id in ids.values():
                backlog, _ = await self._bus.request(_origin(stream), PeekMailbox(party_id=id))
                has_messages |= bool(backlog.queued or backlog.injected)
        agents: dict[BuilderSeat, AgentState] = {}
        for seat, id in ids.items():
            if agent := await self._runtime.read(agent_stream(stream.workspace, id), copy):
                agents[seat] = agent
        relay = await self._runtime.read(
            relay_stream(stream.workspace, stream.id), ObservedRelay.of
        )
        now = time.time()
        since = (
            self._grace_period.since if now - self._grace_period.last < GRACE_SECONDS / 3 else now
        )
        return Observation(
            autopilot,
            relay,
            agents,
            has_messages,
            now=datetime.fromtimestamp(now, UTC),
            watched_since=datetime.fromtimestamp(since, UTC),
        )

    async def _perform(
        self, stream: Stream, observation: Observation, action: AutopilotAction
    ) -> Event | None:
        """Carry out an action, and return the event to record for it, if any."""
        started = observation.autopilot.started
        match action:
            case SpawnPilot(seat):
                return await self._spawn(stream, observation, seat)
            case ReleasePilot(seat):
                await self._release(stream, started.agent_ids[seat])
                return None
            case PilotsSeated():
                clients = {seat: pilot.cli for seat, pilot in started.pilots.items()}
                seat_pilots = SeatPilots(
                    relay_id=stream.id, agent_ids=started.agent_ids, clients=clients
                )
                origin = _origin(stream, f"seat {sorted(started.agent_ids.values())}")
                await self._runtime.execute(
                    origin, seat_pilots, relay_stream(origin.workspace, stream.id)
                )
            case PilotWoken():
                to = started.agent_ids[action.seat]
                origin = _origin(stream, f"wake {to} {action.duty} {action.attempt}")
                origin = origin.model_copy(update={"traceparent": await self._traceparent(stream)})
                text = Content(text=wake_text(observation.due, action.attempt))
                send = SendMessage(message_id=origin.id[:16], sender=RELAY_SENDER, to=to, text=text)
                with suppress(UnknownRecipient):  # The next observation sees that the agent ended.
                    await self._bus.request(origin, send)
        return action

    async def _spawn(
        self, stream: Stream, observation: Observation, seat: BuilderSeat
    ) -> Event | None:
        """Spawn a seat's agent. If that is refused, return the event that stops the autopilot."""
        command = _spawn_command(stream, observation.autopilot, seat)
        environment = await self._vault.open(stream.key)
        if not environment:
            raise Unavailable("Another replica has stopped this autopilot.")
        origin = _origin(stream, f"spawn {command.agent_id}")
        facts = {
            "sealed": self._vault.seal(environment),
            "traceparent": await self._traceparent(stream),
        }
        sealed = origin.model_copy(update=facts)
        try:
            await self._bus.request(sealed, command, command.spec.pool)
        except RelayError as error:
            since = max(observation.autopilot.started_at, observation.watched_since)
            is_late = observation.now > since + POOL_TIMEOUT
            if isinstance(error, NobodyListens) and command.spec.pool != DEFAULT_POOL and is_late:
                return _spawn_refused(seat, no_such_pool(command.spec.pool))
            if isinstance(error, Unavailable):
                raise
            return _spawn_refused(seat, error)
        # Another replica may have ended the autopilot meanwhile, and found no agent to release.
        latest: Autopilot = await self._runtime.read(stream, copy)
        if latest.stopping or latest.started.agent_ids != observation.autopilot.started.agent_ids:
            await self._release(stream, command.agent_id)
        return None

    async def _traceparent(self, stream: Stream) -> str:
        """Return the Relay's own span, so that its agents are part of its trace."""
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
    """Return the origin of a request. The same `effect` always gets the same id."""
    id = sha256(effect.encode()).hexdigest()[:32] if effect else new_id()
    return Origin(id=id, workspace=stream.workspace, actor="planrelay", digest=id)
