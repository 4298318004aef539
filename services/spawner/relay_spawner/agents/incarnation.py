"""One process of an agent, from its start to the event that says how it ended."""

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
"""How long the end waits for the router. Mail is unconfirmed meanwhile, which a receipt mends."""
SCREEN_CHARACTERS, REASON_CHARACTERS = 16_000, 4000
SPEND_SECONDS = 0.25
"""How often the spend of a turn under way is looked at. It is stored whenever it has changed."""
GIVEN_UP = "It was given up for lost."
STILL_LIMITED = "It reached a usage limit before its restart."


class Incarnation:
    """It is its session's `Observer`."""

    def __init__(
        self,
        stream: Stream,
        agent: AgentState,
        ledger: AgentStore,
        session: Callable[[LaunchSpec, "Incarnation"], AgentSession],
        launch: LaunchSpec,
        output_start: int,
    ) -> None:
        self.stream, self.number, self.holder = stream, agent.life, agent.holder
        self._ledger = ledger
        self._works_for_another = bool(agent.spawned.parent) or agent.spawned.keeper == agent.holder
        self._secrets = secrets_in(launch.env)
        self._activity: tuple[AgentActivity, str] = ("starting", "")
        self._was_ready = False
        self._turn_began = datetime.now(UTC)
        self._stopped_for: str | None = None
        self._running: asyncio.Task[int] | None = None
        self.tape = OutputBuffer(stream.key, ledger.outputs, self._secrets, output_start)
        self.journal = EventBuffer(self._store, partial(self.stop, GIVEN_UP))
        self.session = session(launch, self)
        self.courier = DeliveryLoop(stream, agent, self.session, self.journal, ledger)
        self._is_busy = asyncio.Event()
        self._noted_spend: tuple[Spend, ...] = ()
        self._last_wait: LimitWait | None = None
        if agent.waits_for_limit and agent.limit_resets_at:
            self.courier.limit_wait = LimitWait(STILL_LIMITED, agent.limit_resets_at)

    @property
    def is_at_work(self) -> bool:
        return self.session.activity in ("busy", "blocked") or self.courier.has_more_to_give

    def hold_mail(self) -> None:
        """Unless a step or another agent spawned it: work under way may wait for its reply."""
        self.courier.holds_mail = not self._works_for_another

    def stop(self, reason: str) -> None:
        if not self._stopped_for:
            self._stopped_for = reason
            self.courier.close()
            if self._running:
                self._running.cancel()

    async def run(self) -> EndIncarnation:
        """Gives what to tell the log, once all else of this life is stored."""
        delivering = self._ledger.tasks.start(self.courier.run())
        following = self._ledger.tasks.start(self._follow_spend())
        exit_code, reason = await self._until_it_ends()
        following.cancel()
        self._end_cut_off_turn()
        self.courier.close()
        await asyncio.wait([delivering], timeout=LAST_RECEIPT_SECONDS)
        if (
            self.courier.is_asking
        ):  # A router that came back would hand mail to a life that is over.
            delivering.cancel()
        self.tape.finish()
        await retry_on_outage(self.tape.save, "saving an agent's output")
        await self.journal.stored()
        return EndIncarnation(
            agent_id=self.stream.id,
            life=self.number,
            exit_code=exit_code,
            reason=self._safe(reason)[:REASON_CHARACTERS],
            screen=self.screen()[-SCREEN_CHARACTERS:],
        )

    def screen(self) -> str:
        return self._safe(self.session.screen())

    def on_output(self, data: bytes) -> None:
        self.tape.write(data)

    def on_conversation(self, conversation_id: str) -> None:
        self.journal.note(ConversationBegan(conversation_id=clean(conversation_id)[:500]))

    def on_turn_end(self, turn: TurnReport) -> None:
        given, self.courier.last_input = turn.input or self.courier.last_input, None
        self._wait_out(turn, given)
        self._noted_spend = ()
        error = turn.error or (turn.limit and turn.limit.said)
        ended = TurnEnded(
            status=turn.status,
            input=Content.of(self._safe(given).encode()) if given else None,
            reply=Content.of(self._safe(turn.reply).encode()) if turn.reply else None,
            error=self._safe(error)[:REASON_CHARACTERS] if error else None,
            spend=tuple(turn.spend) or (UNKNOWN_SPEND,) * (turn.status != "failed"),
            started_at=self._turn_began,
        )
        self._turn_began = datetime.now(UTC)
        self.journal.note(ended)

    def on_change(self) -> None:
        activity = (self.session.activity, self.session.reason)
        if activity[0] == "busy" and self._activity[0] != "busy":
            if self.courier.limit_wait:  # It was told to go on, or goes on by itself.
                self._turn_began = datetime.now(UTC)
            self.courier.limit_wait = None
        if (wait := self.courier.limit_wait) and activity[0] == "idle":
            activity = ("blocked", wait.reason)
        before, self._activity = self._activity, activity
        if before != activity:
            self._note_activity(before[0], *activity)
        self.courier.wake()

    def _wait_out(self, turn: TurnReport, given: str | None) -> None:
        """Begin a wait if the turn has met a limit. The agent is blocked once it is idle."""
        unanswered = None if turn.status == "completed" else given
        now = datetime.now(UTC)
        # With a spend, the turn got through, so this limit is not the last one again.
        last = None if turn.spend else self._last_wait
        self._last_wait = plan_limit_wait(turn.limit, unanswered, last, now) if turn.limit else None
        self.courier.limit_wait = self._last_wait

    async def _follow_spend(self) -> None:
        """Store what a turn has spent so far, for budgets, and in case this spawner dies."""
        while await self._is_busy.wait():
            await asyncio.sleep(SPEND_SECONDS)
            if self._is_busy.is_set():
                self._note_spend()

    def _note_spend(self) -> None:
        if (spend := tuple(self.session.spent_in_turn())) not in ((), self._noted_spend):
            self._noted_spend = spend
            self.journal.note(AgentBusy(spend=spend))

    def _end_cut_off_turn(self) -> None:
        """Count a turn that ended with the process. A call that was under way is unknown."""
        spend = self.session.spent_in_turn()
        if spend or (self.courier.last_input and self.session.activity != "idle"):
            self.on_turn_end(TurnReport("interrupted", spend=[*spend, UNKNOWN_SPEND]))

    def _note_blocked(self, reason: str) -> None:
        wait = self.courier.limit_wait if self.session.activity == "idle" else None
        if wait and not self._was_ready:
            self._was_ready = True
            self.journal.note(AgentReady())
        why = self._safe(reason)[:REASON_CHARACTERS]
        if wait:
            why += f" (until {wait.until:%F %T} UTC)"
        screen = self.screen()[-SCREEN_CHARACTERS:]
        self.journal.note(
            AgentBlocked(reason=why, screen=screen, resets_at=wait.until if wait else None)
        )

    def _note_activity(self, before: AgentActivity, now: AgentActivity, reason: str) -> None:
        if now == "busy":
            self._is_busy.set()
        else:
            self._is_busy.clear()
        if now == "blocked":
            if before == "busy":
                self._note_spend()
            self._note_blocked(reason)
        elif now != "starting":
            if not self._was_ready:
                self.journal.note(AgentReady())
            if now == "busy" or self._was_ready:
                self.journal.note(AgentBusy() if now == "busy" else AgentIdle())
            if before in ("starting", "idle"):
                self._turn_began = datetime.now(UTC)
            self._was_ready = True

    async def _until_it_ends(self) -> tuple[int | None, str]:
        if self._stopped_for:
            return None, self._stopped_for
        self._running = asyncio.create_task(self.session.run())
        await asyncio.wait([self._running])
        if self._running.cancelled():
            return None, str(self._stopped_for)
        match error := self._running.exception():
            case None:
                return self._running.result(), f"It exited with code {self._running.result()}."
            case Superseded():
                return None, GIVEN_UP
            case StepFailureError():
                return None, error.failure.message
        logger.error("a session failed", agent=self.stream.key, exc_info=error)
        return None, f"Relay hit a fault of its own ({type(error).__name__}). See its logs."

    async def _store(self, facts: Sequence[Event]) -> None:
        report = ReportIncarnation(agent_id=self.stream.id, life=self.number, facts=tuple(facts))
        await self._ledger.record(report, self.stream)

    def _safe(self, text: str) -> str:
        """For the log, which must hold no secret."""
        return mask_secrets(clean(text).encode(), self._secrets).decode(errors="replace")
