"""Giving an agent its task and its mail, whenever it can take them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from relay_domain.agents.instructions import limit_reset_notice, result_reminder
from relay_domain.agents.state import AgentState
from relay_harness.providers.registry import vendor_names
from relay_harness.sessions.base import AgentSession, UsageLimit
from relay_harness.sessions.envelopes import as_one_turn, envelope
from relay_platform.logging import logger
from relay_platform.tasks import wait_for_signal
from relay_proto.agents.events import AgentReminded, TaskStateChanged
from relay_proto.content import Content
from relay_proto.errors import NotFound
from relay_proto.messages.commands import MailboxBacklog, PeekMailbox, SettleMessages, TakeMessages
from relay_proto.messages.values import RELAY_SENDER, DeliveryReceipt, Message
from relay_proto.streams import Stream, new_id
from relay_spawner.agents.store import AgentStore, EventBuffer

FIRST_PAUSE, LONGEST_PAUSE = timedelta(minutes=1), timedelta(minutes=30)
"""For a vendor that names no reset time. The pause doubles each time that the limit still holds."""
SHORTEST_PAUSE = timedelta(seconds=1)


@dataclass(frozen=True)
class LimitWait:
    reason: str
    until: datetime
    unanswered: str | None = None
    """The input of the turn that the limit cut off. Some CLIs drop it from their conversation."""
    next_pause: timedelta = FIRST_PAUSE


def plan_limit_wait(
    limit: UsageLimit, unanswered: str | None, last: LimitWait | None, now: datetime
) -> LimitWait:
    """Plan the wait. `last` is the one before it, if no turn has got through since."""
    pause = last.next_pause if last else FIRST_PAUSE
    # A reset time that has passed is no better than none, if the limit holds even so.
    is_stale = last and limit.resets_at and limit.resets_at <= now
    until = limit.resets_at if limit.resets_at and not is_stale else now + pause
    return LimitWait(
        reason=f"It has reached a usage limit: {limit.said}",
        until=max(until, now + SHORTEST_PAUSE),
        unanswered=last.unanswered if last else unanswered,
        next_pause=min(2 * pause, LONGEST_PAUSE),
    )


RETRY_SECONDS, RETRY_AFTER_ERROR_SECONDS = 0.1, 5
INTERRUPT_AGAIN_SECONDS = 5
CHECK_CLOCK_SECONDS = 30
"""A wait for a limit goes by the wall clock, which a timer lags behind after a laptop's sleep."""


class DeliveryLoop:
    """Each text is stored as given before it is typed, and its receipt after the agent's `busy`.

    So nothing is typed twice, and whoever finds the mail settled does not take the agent for idle.
    """

    def __init__(
        self,
        stream: Stream,
        agent: AgentState,
        session: AgentSession,
        journal: EventBuffer,
        ledger: AgentStore,
    ) -> None:
        self._stream, self._life, self._spawned = stream, agent.life, agent.spawned
        self._session, self._journal, self._ledger = session, journal, ledger
        self._task = agent.spawned.task if agent.task_state == "queued" else None
        self._may_remind = bool(agent.spawned.result_schema) and not agent.reminded
        self._has_worked = False
        self._backlog, self._heard_version = MailboxBacklog(), 0
        self._woken = asyncio.Event()
        self._closed = self._is_occupied = self.is_asking = self.holds_mail = False
        self.last_input: str | None = None
        self.limit_wait: LimitWait | None = None
        """While this is set, the agent gets nothing but the notice that ends it."""

    @property
    def has_more_to_give(self) -> bool:
        """Its task, or a text that it has taken and not yet settled."""
        return bool(self._task) or self._is_occupied

    def wake(self) -> None:
        self._woken.set()

    def on_commit(self, version: int) -> None:
        """Of the mailbox's stream."""
        if version > self._heard_version:
            self._heard_version = version
            self.wake()

    def close(self) -> None:
        self._closed = True
        self.wake()

    async def run(self) -> None:
        while not self._closed:
            self._woken.clear()
            self._is_occupied = True
            try:
                pause = await self._next()
            except Exception:  # With no courier, the agent would live on and get no mail.
                logger.exception("mail could not be delivered", agent=self._stream.key)
                pause = RETRY_AFTER_ERROR_SECONDS
            self._is_occupied = False
            if pause is None:
                await self._woken.wait()
            elif pause > 0:
                await wait_for_signal(self._woken, pause)

    async def _next(self) -> float | None:
        """Do one thing. Gives the seconds until the next, or None to wait for a change."""
        if self.holds_mail and not self._task:
            return None
        has_news = self._heard_version > self._backlog.version
        if self._session.activity == "busy":
            return await self._steer(has_news)
        if not self._session.takes_input:
            return None
        if self.limit_wait:
            return await self._go_on_after(self.limit_wait)
        if self._task:
            return await self._give_task(self._task)
        due_at = self._backlog.due_at
        if not has_news and due_at and due_at > (now := datetime.now(UTC)):
            return (due_at - now).total_seconds()
        if has_news or self._backlog.queued:
            return await self._give_mail()
        return await self._remind() if self._may_remind and self._has_worked else None

    async def _steer(self, has_news: bool) -> float | None:
        if has_news:
            self._backlog = await self._ledger.ask(
                PeekMailbox(party_id=self._stream.id), self._stream
            )
        if not self._backlog.steers or self._session.activity != "busy":
            return 0 if has_news else None
        await self._session.interrupt()
        with suppress(TimeoutError):
            async with asyncio.timeout(INTERRUPT_AGAIN_SECONDS):
                while self._session.activity == "busy" and not self._closed:
                    self._woken.clear()
                    await self._woken.wait()
        return 0

    async def _go_on_after(self, wait: LimitWait) -> float:
        if (left := (wait.until - datetime.now(UTC)).total_seconds()) > 0:
            return min(left, CHECK_CLOCK_SECONDS)
        id = new_id()
        notice = envelope(
            "notice", id, limit_reset_notice(wait.unanswered), **{"from": RELAY_SENDER.name}
        )
        return RETRY_SECONDS if await self._type([notice], id) == "untyped" else 0

    async def _give_task(self, task: Content) -> float:
        text = await self._ledger.text(task, self._stream)
        self._journal.note(TaskStateChanged(state="injected"))
        await self._journal.stored()
        id = self._stream.id
        receipt = await self._type(
            [envelope("task", id, text, **{"from": self._spawned.spawned_by})], id
        )
        self._journal.note(TaskStateChanged(state="queued" if receipt == "untyped" else receipt))
        self._task = task if receipt == "untyped" else None
        return RETRY_SECONDS if receipt == "untyped" else 0

    async def _give_mail(self) -> float:
        party, life = self._stream.id, self._life
        self.is_asking = True
        try:
            taken = await self._ledger.ask(TakeMessages(party_id=party, life=life), self._stream)
        finally:
            self.is_asking = False
        self._backlog = taken.left
        if not (ids := tuple(letter.id for letter in taken.letters)):
            return RETRY_SECONDS if taken.left.queued else 0
        receipt = await self._type([await self._wrap(letter) for letter in taken.letters], ids[-1])
        await self._journal.stored()
        settle = SettleMessages(party_id=party, life=life, message_ids=ids, receipt=receipt)
        with suppress(NotFound):
            self._backlog = await self._ledger.ask(settle, self._stream)
        return RETRY_SECONDS if receipt == "untyped" else 0

    async def _remind(self) -> float:
        self._may_remind = False
        schema, spec = self._spawned.result_schema, self._spawned.spec
        if schema and not (await self._ledger.agent(self._stream)).result:
            has_tools = spec.cli in vendor_names() or spec.runtime == "headless"
            text = result_reminder(
                has_tools and not spec.skip_relay_prompt,
                await self._ledger.text(schema, self._stream),
            )
            self._journal.note(AgentReminded())
            await self._journal.stored()
            id = new_id()
            receipt = await self._type(
                [envelope("reminder", id, text, **{"from": RELAY_SENDER.name})], id
            )
            self._may_remind = receipt == "untyped"
        return RETRY_SECONDS if self._may_remind else 0

    async def _wrap(self, letter: Message) -> str:
        fields = {"from": letter.sender.name, "to": letter.to, "thread": letter.thread}
        text = await self._ledger.text(letter.text, self._stream)
        return envelope("message", letter.id, text, **fields)

    async def _type(self, envelopes: list[str], marker: str) -> DeliveryReceipt:
        if self._closed:
            return "untyped"
        self.last_input = as_one_turn(envelopes)
        receipt = await self._session.submit(self.last_input, marker)
        self._has_worked |= receipt != "untyped"
        return receipt
