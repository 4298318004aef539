"""Gives an agent its task and its messages, whenever it can take them.

Each incarnation has one `DeliveryLoop`. The loop also reminds an agent that owes a result, and
waits out a vendor's usage limit, as `plan_limit_wait` plans it.
"""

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

FIRST_PAUSE = timedelta(minutes=1)
"""The wait if a vendor names no reset time. It doubles each time that the limit still holds."""
LONGEST_PAUSE = timedelta(minutes=30)
SHORTEST_PAUSE = timedelta(seconds=1)

RETRY_SECONDS = 0.1
RETRY_AFTER_ERROR_SECONDS = 5
INTERRUPT_AGAIN_SECONDS = 5
CHECK_CLOCK_SECONDS = 30
"""How often a wait for a limit reads the wall clock. Timers lag behind it after a laptop sleeps."""


@dataclass(frozen=True)
class LimitWait:
    """An agent's wait for a usage limit to reset."""

    reason: str
    until: datetime
    unanswered: str | None = None
    """The input of the turn that the limit cut off. Some CLIs drop it from their conversation."""
    next_pause: timedelta = FIRST_PAUSE


def plan_limit_wait(
    limit: UsageLimit, unanswered: str | None, last: LimitWait | None, now: datetime
) -> LimitWait:
    """Plan the wait for a limit. `last` is the previous wait, if no turn has got through since."""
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


class DeliveryLoop:
    """Types one text at a time into an agent's session, and reports the receipt of each.

    A text is recorded as injected before it is typed, so nothing is ever typed twice. Its receipt
    is stored only after the event that says the agent is busy, so whoever sees the receipt does not
    take the agent for idle.
    """

    def __init__(
        self,
        stream: Stream,
        agent: AgentState,
        session: AgentSession,
        events: EventBuffer,
        store: AgentStore,
    ) -> None:
        self._stream = stream
        self._incarnation = agent.incarnation
        self._spawned = agent.spawned
        self._session = session
        self._events = events
        self._store = store
        self._task = agent.spawned.task if agent.task_state == "queued" else None
        self._may_remind = bool(agent.spawned.result_schema) and not agent.reminded
        self._has_worked = False
        self._backlog = MailboxBacklog()
        """What the router last said is waiting in the mailbox."""
        self._mailbox_version = 0
        self._woken = asyncio.Event()
        self._closed = False
        self._is_delivering = False
        self.is_taking = False
        """Whether a request to take messages from the mailbox is under way."""
        self.is_paused = False
        """While this is set, the agent gets its task, but no messages."""
        self.last_input: str | None = None
        """The text that was last typed, until its turn has ended."""
        self.limit_wait: LimitWait | None = None
        """While this is set, the agent gets nothing but the notice that ends it."""

    @property
    def has_work(self) -> bool:
        """Whether the task is still to be given, or a text is taken and has no receipt yet."""
        return bool(self._task) or self._is_delivering

    def wake(self) -> None:
        """Have the loop look again at what it can do."""
        self._woken.set()

    def on_mailbox_version(self, version: int) -> None:
        """Wake the loop if the mailbox's stream has grown to a version that it has not heard of."""
        if version > self._mailbox_version:
            self._mailbox_version = version
            self.wake()

    def close(self) -> None:
        """Have the loop type nothing more, and end once it has reported its last receipt."""
        self._closed = True
        self.wake()

    async def run(self) -> None:
        """Deliver until `close` is called."""
        while not self._closed:
            self._woken.clear()
            self._is_delivering = True
            try:
                pause = await self._step()
            except Exception:  # Without this loop, the agent would live on and get no messages.
                logger.exception("messages could not be delivered", agent=self._stream.key)
                pause = RETRY_AFTER_ERROR_SECONDS
            self._is_delivering = False
            if pause is None:
                await self._woken.wait()
            elif pause > 0:
                await wait_for_signal(self._woken, pause)

    async def _step(self) -> float | None:
        """Do the next thing. Return the seconds to pause, or None to pause until woken."""
        if self.is_paused and not self._task:
            return None
        mailbox_changed = self._mailbox_version > self._backlog.version
        if self._session.activity == "busy":
            return await self._steer(mailbox_changed)
        if not self._session.takes_input:
            return None
        if self.limit_wait:
            return await self._continue_after_limit(self.limit_wait)
        if self._task:
            return await self._deliver_task(self._task)
        due_at = self._backlog.due_at  # The loop throttle may delay the next message.
        now = datetime.now(UTC)
        if not mailbox_changed and due_at and due_at > now:
            return (due_at - now).total_seconds()
        if mailbox_changed or self._backlog.queued:
            return await self._deliver_messages()
        return await self._remind() if self._may_remind and self._has_worked else None

    async def _steer(self, mailbox_changed: bool) -> float | None:
        """Interrupt the busy agent if a message asks for that, and wait for its turn to end."""
        if mailbox_changed:
            self._backlog = await self._store.ask(
                PeekMailbox(party_id=self._stream.id), self._stream
            )
        if not self._backlog.steers or self._session.activity != "busy":
            return 0 if mailbox_changed else None
        await self._session.interrupt()
        with suppress(TimeoutError):
            async with asyncio.timeout(INTERRUPT_AGAIN_SECONDS):
                while self._session.activity == "busy" and not self._closed:
                    self._woken.clear()
                    await self._woken.wait()
        return 0

    async def _continue_after_limit(self, wait: LimitWait) -> float:
        """Tell the agent to go on if its limit has reset, and else return how long to pause."""
        remaining = (wait.until - datetime.now(UTC)).total_seconds()
        if remaining > 0:
            return min(remaining, CHECK_CLOCK_SECONDS)
        id = new_id()
        notice = envelope(
            "notice", id, limit_reset_notice(wait.unanswered), **{"from": RELAY_SENDER.name}
        )
        return RETRY_SECONDS if await self._submit([notice], id) == "untyped" else 0

    async def _deliver_task(self, task: Content) -> float:
        """Type the agent's task. If the session could not type it, the task is queued again."""
        text = await self._store.read_text(task, self._stream)
        self._events.add(TaskStateChanged(state="injected"))
        await self._events.flush()
        id = self._stream.id
        receipt = await self._submit(
            [envelope("task", id, text, **{"from": self._spawned.spawned_by})], id
        )
        self._events.add(TaskStateChanged(state="queued" if receipt == "untyped" else receipt))
        self._task = task if receipt == "untyped" else None
        return RETRY_SECONDS if receipt == "untyped" else 0

    async def _deliver_messages(self) -> float:
        """Take the queued messages, type them as one turn, and give the router the receipt."""
        party = self._stream.id
        self.is_taking = True
        try:
            taken = await self._store.ask(
                TakeMessages(party_id=party, life=self._incarnation), self._stream
            )
        finally:
            self.is_taking = False
        self._backlog = taken.left
        ids = tuple(message.id for message in taken.letters)
        if not ids:
            return RETRY_SECONDS if taken.left.queued else 0
        receipt = await self._submit(
            [await self._envelope_for(message) for message in taken.letters], ids[-1]
        )
        await self._events.flush()
        settle = SettleMessages(
            party_id=party, life=self._incarnation, message_ids=ids, receipt=receipt
        )
        with suppress(NotFound):
            self._backlog = await self._store.ask(settle, self._stream)
        return RETRY_SECONDS if receipt == "untyped" else 0

    async def _remind(self) -> float:
        """Remind an idle agent, once, that it has not submitted its result."""
        self._may_remind = False
        schema = self._spawned.result_schema
        spec = self._spawned.spec
        if schema and not (await self._store.get(self._stream)).result:
            has_tools = spec.cli in vendor_names() or spec.runtime == "headless"
            text = result_reminder(
                has_tools and not spec.skip_relay_prompt,
                await self._store.read_text(schema, self._stream),
            )
            self._events.add(AgentReminded())
            await self._events.flush()
            id = new_id()
            receipt = await self._submit(
                [envelope("reminder", id, text, **{"from": RELAY_SENDER.name})], id
            )
            self._may_remind = receipt == "untyped"
        return RETRY_SECONDS if self._may_remind else 0

    async def _envelope_for(self, message: Message) -> str:
        fields = {"from": message.sender.name, "to": message.to, "thread": message.thread}
        text = await self._store.read_text(message.text, self._stream)
        return envelope("message", message.id, text, **fields)

    async def _submit(self, envelopes: list[str], marker: str) -> DeliveryReceipt:
        """Type the envelopes as one turn. `marker` is the id by which the session confirms it."""
        if self._closed:
            return "untyped"
        self.last_input = as_one_turn(envelopes)
        receipt = await self._session.submit(self.last_input, marker)
        if receipt != "untyped":
            self._has_worked = True
        return receipt
