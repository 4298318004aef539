"""Runs one process of an agent, and turns what its session observes into events.

An agent has a new incarnation after each restart. `AgentHost` creates and runs each one.
"""

import asyncio
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from relay_domain.agents.decide import EndIncarnation, ReportIncarnation
from relay_domain.agents.state import AgentState
from relay_harness.sessions.base import AgentSession, TurnReport
from relay_harness.sessions.launch import LaunchSpec
from relay_harness.steps.attempts.secrets import mask_secrets, secrets_in
from relay_host.processes.step_lock import Superseded
from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage
from relay_proto.agents.events import (
    AgentBlocked,
    AgentBusy,
    AgentIdle,
    AgentReady,
    ConversationBegan,
    TurnEnded,
)
from relay_proto.agents.values import AgentActivity
from relay_proto.content import Content
from relay_proto.jsontext import clean
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import UNKNOWN_SPEND, Spend
from relay_proto.streams import Event, Stream
from relay_spawner.agents.delivery import DeliveryLoop, LimitWait, plan_limit_wait
from relay_spawner.agents.output import OutputBuffer
from relay_spawner.agents.store import AgentStore, EventBuffer

LAST_RECEIPT_SECONDS = 2
"""How long an ending incarnation waits for the router to take its last receipt.

A receipt says whether messages reached the agent. After this wait, the messages count as
unconfirmed until the receipt arrives.
"""
SCREEN_CHARACTERS = 16_000
REASON_CHARACTERS = 4000
SPEND_SECONDS = 0.25
"""How often the spend of a running turn is read. The spend is stored when it has changed."""
GIVEN_UP = "It was given up for lost."
"""The reason for stopping a process that the log no longer counts as the agent's own."""
STILL_LIMITED = "It reached a usage limit before its restart."


class Incarnation:
    """One process of an agent: its session, its delivery loop, its events and its output.

    This class is the session's observer, so the session calls the `on_` methods.
    """

    def __init__(
        self,
        stream: Stream,
        agent: AgentState,
        store: AgentStore,
        create_session: Callable[[LaunchSpec, "Incarnation"], AgentSession],
        launch: LaunchSpec,
        output_start: int,
    ) -> None:
        self.stream = stream
        self.number = agent.incarnation
        self.holder = agent.holder
        """The id of the spawner's lease under which this incarnation runs."""
        self._store = store
        # `keeper` is the lease that the agent ends with. A step's agent ends with the spawner's.
        self._works_for_another = bool(agent.spawned.parent) or agent.spawned.keeper == agent.holder
        self._secrets = secrets_in(launch.env)
        self._activity: tuple[AgentActivity, str] = ("starting", "")
        self._was_ready = False
        self._turn_began = datetime.now(UTC)
        self._stop_reason: str | None = None
        self._session_task: asyncio.Task[int] | None = None
        self.output = OutputBuffer(stream.key, store.outputs, self._secrets, output_start)
        self.events = EventBuffer(self._append, partial(self.stop, GIVEN_UP))
        self.session = create_session(launch, self)
        self.delivery = DeliveryLoop(stream, agent, self.session, self.events, store)
        self._is_busy = asyncio.Event()
        self._recorded_spend: tuple[Spend, ...] = ()
        self._last_wait: LimitWait | None = None
        if agent.waits_for_limit and agent.limit_resets_at:
            self.delivery.limit_wait = LimitWait(STILL_LIMITED, agent.limit_resets_at)

    @property
    def is_working(self) -> bool:
        """Whether the agent is in a turn, or is about to be given one."""
        return self.session.activity in ("busy", "blocked") or self.delivery.has_work

    def pause_delivery(self) -> None:
        """Stop delivering messages, unless a step or another agent spawned this agent.

        Work that is under way may be waiting for such an agent's reply.
        """
        self.delivery.is_paused = not self._works_for_another

    def stop(self, reason: str) -> None:
        """End the process, with `reason` for the log. Only the first reason counts."""
        if not self._stop_reason:
            self._stop_reason = reason
            self.delivery.close()
            if self._session_task:
                self._session_task.cancel()

    async def run(self) -> EndIncarnation:
        """Run the process to its end, store all its events and output, and return how it ended."""
        delivering = self._store.tasks.start(self.delivery.run())
        tracking = self._store.tasks.start(self._track_spend())
        exit_code, reason = await self._run_session()
        tracking.cancel()
        self._end_cut_off_turn()
        self.delivery.close()
        await asyncio.wait([delivering], timeout=LAST_RECEIPT_SECONDS)
        if self.delivery.is_taking:
            # The router has not answered a request for messages. Cancel the request, or a router
            # that came back would hand messages to an incarnation that has ended.
            delivering.cancel()
        self.output.finish()
        await retry_on_outage(self.output.save, "saving an agent's output")
        await self.events.flush()
        return EndIncarnation(
            agent_id=self.stream.id,
            life=self.number,
            exit_code=exit_code,
            reason=self._masked(reason)[:REASON_CHARACTERS],
            screen=self.screen()[-SCREEN_CHARACTERS:],
        )

    def screen(self) -> str:
        """Return the screen as text, with secrets masked."""
        return self._masked(self.session.screen())

    def on_output(self, data: bytes) -> None:
        """Keep what the process has printed."""
        self.output.write(data)

    def on_conversation(self, conversation_id: str) -> None:
        """Record the vendor's id of the conversation, so that a restart can resume it."""
        self.events.add(ConversationBegan(conversation_id=clean(conversation_id)[:500]))

    def on_turn_end(self, turn: TurnReport) -> None:
        """Record a turn that has ended, with its input, its reply and its spend."""
        turn_input = turn.input or self.delivery.last_input
        self.delivery.last_input = None
        self._update_limit_wait(turn, turn_input)
        self._recorded_spend = ()
        error = turn.error or (turn.limit and turn.limit.said)
        spend = tuple(turn.spend)
        if not spend and turn.status != "failed":
            spend = (UNKNOWN_SPEND,)
        ended = TurnEnded(
            status=turn.status,
            input=Content.of(self._masked(turn_input).encode()) if turn_input else None,
            reply=Content.of(self._masked(turn.reply).encode()) if turn.reply else None,
            error=self._masked(error)[:REASON_CHARACTERS] if error else None,
            spend=spend,
            started_at=self._turn_began,
        )
        self._turn_began = datetime.now(UTC)
        self.events.add(ended)

    def on_change(self) -> None:
        """Record a change in the session's activity, and wake the delivery loop.

        An agent that is idle while it waits for a usage limit is recorded as blocked.
        """
        activity = self.session.activity
        reason = self.session.reason
        previous_activity, previous_reason = self._activity
        if activity == "busy" and previous_activity != "busy":
            if self.delivery.limit_wait:  # The agent was told to go on, or goes on by itself.
                self._turn_began = datetime.now(UTC)
            self.delivery.limit_wait = None
        if self.delivery.limit_wait and activity == "idle":
            activity = "blocked"
            reason = self.delivery.limit_wait.reason
        self._activity = (activity, reason)
        if self._activity != (previous_activity, previous_reason):
            self._record_activity(previous_activity, activity, reason)
        self.delivery.wake()

    def _update_limit_wait(self, turn: TurnReport, turn_input: str | None) -> None:
        """Begin a wait if the turn has met a usage limit, and else end any wait."""
        unanswered = None if turn.status == "completed" else turn_input
        now = datetime.now(UTC)
        # A turn that spent something reached the model, so the earlier limit had been lifted.
        last = None if turn.spend else self._last_wait
        self._last_wait = plan_limit_wait(turn.limit, unanswered, last, now) if turn.limit else None
        self.delivery.limit_wait = self._last_wait

    async def _track_spend(self) -> None:
        """Store what each turn has spent so far, for budgets, and in case this spawner dies."""
        while await self._is_busy.wait():
            await asyncio.sleep(SPEND_SECONDS)
            if self._is_busy.is_set():
                self._record_spend()

    def _record_spend(self) -> None:
        spend = tuple(self.session.spent_in_turn())
        if spend and spend != self._recorded_spend:
            self._recorded_spend = spend
            self.events.add(AgentBusy(spend=spend))

    def _end_cut_off_turn(self) -> None:
        """Record a turn that ended with the process. The cost of its last call is unknown."""
        spend = self.session.spent_in_turn()
        if spend or (self.delivery.last_input and self.session.activity != "idle"):
            self.on_turn_end(TurnReport("interrupted", spend=[*spend, UNKNOWN_SPEND]))

    def _record_blocked(self, reason: str) -> None:
        """Record a dialog or a usage limit. An agent that waits for a limit counts as ready."""
        wait = self.delivery.limit_wait if self.session.activity == "idle" else None
        if wait and not self._was_ready:
            self._was_ready = True
            self.events.add(AgentReady())
        text = self._masked(reason)[:REASON_CHARACTERS]
        if wait:
            text += f" (until {wait.until:%F %T} UTC)"
        screen = self.screen()[-SCREEN_CHARACTERS:]
        self.events.add(
            AgentBlocked(reason=text, screen=screen, resets_at=wait.until if wait else None)
        )

    def _record_activity(
        self, previous: AgentActivity, activity: AgentActivity, reason: str
    ) -> None:
        """Record the events for a new activity. `AgentReady` replaces the first `AgentIdle`."""
        if activity == "busy":
            self._is_busy.set()
        else:
            self._is_busy.clear()
        if activity == "blocked":
            if previous == "busy":
                self._record_spend()
            self._record_blocked(reason)
        elif activity != "starting":
            if not self._was_ready:
                self.events.add(AgentReady())
            if activity == "busy" or self._was_ready:
                self.events.add(AgentBusy() if activity == "busy" else AgentIdle())
            if previous in ("starting", "idle"):
                self._turn_began = datetime.now(UTC)
            self._was_ready = True

    async def _run_session(self) -> tuple[int | None, str]:
        """Run the session. Return its exit code, if it has one, and the reason why it ended."""
        if self._stop_reason:
            return None, self._stop_reason
        self._session_task = asyncio.create_task(self.session.run())
        await asyncio.wait([self._session_task])
        if self._session_task.cancelled():
            return None, str(self._stop_reason)
        match error := self._session_task.exception():
            case None:
                exit_code = self._session_task.result()
                return exit_code, f"It exited with code {exit_code}."
            case Superseded():
                return None, GIVEN_UP
            case StepFailureError():
                return None, error.failure.message
        logger.error("a session failed", agent=self.stream.key, exc_info=error)
        return None, f"Relay hit a fault of its own ({type(error).__name__}). See its logs."

    async def _append(self, events: Sequence[Event]) -> None:
        report = ReportIncarnation(agent_id=self.stream.id, life=self.number, facts=tuple(events))
        await self._store.execute(report, self.stream)

    def _masked(self, text: str) -> str:
        """Return `text` as the log may hold it: valid Unicode, and with no secret."""
        return mask_secrets(clean(text).encode(), self._secrets).decode(errors="replace")
