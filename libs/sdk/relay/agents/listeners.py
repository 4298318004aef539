"""What a program can listen for, and who listens."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from relay.agents import handle as freshness
from relay.agents.callbacks import Callback, CallbackQueue
from relay.agents.client import AgentClient
from relay.agents.handle import Agent
from relay.messages.client import MessageClient
from relay_proto import jsontext
from relay_proto.agents.events import (
    AgentBlocked,
    AgentExited,
    AgentIdle,
    AgentReady,
    AgentReleased,
    AgentSpawned,
    ResultSubmitted,
)
from relay_proto.agents.values import AGENT
from relay_proto.agents.views import AgentView, SubmittedResult
from relay_proto.content import Content
from relay_proto.errors import InvalidRequest
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.faults import did_you_mean
from relay_proto.messages.events import DeliveryStateChanged, MessageQueued, MessageSent
from relay_proto.messages.values import DeliveryState
from relay_proto.messages.views import Delivery, MessageView
from relay_proto.streams import Event

BY_EVENT_TYPE = {
    AgentSpawned.type: "agent_spawned",
    AgentReady.type: "agent_ready",
    AgentIdle.type: "agent_idle",
    AgentBlocked.type: "agent_blocked",
    AgentExited.type: "agent_exited",
    AgentReleased.type: "agent_released",
}
RESULT, MESSAGE, DELIVERY = "agent_result", "message", "delivery"
OF_AGENTS = (*BY_EVENT_TYPE.values(), RESULT)


@dataclass(frozen=True)
class AgentEvent:
    type: str
    agent: Agent
    time: datetime
    reason: str | None = None
    """Why it is blocked, or has ended."""
    screen: str | None = None
    exit_code: int | None = None

    @property
    def name(self) -> str:
        return self.agent.name


@dataclass(frozen=True)
class DeliveryEvent:
    message_id: str
    recipient: str
    state: DeliveryState
    reason: str | None = None


def listener_name(given: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", given).lower()
    if name not in (names := (*OF_AGENTS, MESSAGE, DELIVERY)):
        raise InvalidRequest(f"There is no event {given!r}.{did_you_mean(name, names)}")
    return name


class Listeners:
    def __init__(self) -> None:
        self._names: dict[CallbackQueue, str] = {}

    @property
    def subscribers(self) -> list[CallbackQueue]:
        return list(self._names)

    def add(self, name: str, callback: Callback) -> Callable[[], None]:
        subscriber = CallbackQueue(callback)
        self._names[subscriber] = name

        def remove() -> None:
            self._names.pop(subscriber, None)
            subscriber.forget()

        return remove

    def want(self, *names: str) -> bool:
        return any(name in names for name in self._names.values())

    def tell(self, name: str, value: object) -> None:
        for subscriber, wanted in self._names.items():
            if wanted == name:
                subscriber.put(value)


CATCH_UP_SECONDS = 5
"""How long an answer waits for the feed, which may be reconnecting, to get as far."""


class Dispatcher:
    def __init__(self, mail: MessageClient, listeners: Listeners) -> None:
        self._mail, self._caller, self._listeners = mail, mail.caller, listeners
        self._handles: dict[str, Agent] = {}
        """Until their last event."""
        self._versions_told: dict[str, int] = {}
        """Likewise, of those whose events the feed is known to bring."""
        self._lookups: set[asyncio.Future[None]] = set()
        self._progress = asyncio.Condition()
        self.feed: asyncio.Task[None] | None = None
        """What calls `take`."""

    @contextmanager
    def looking_up(self) -> Iterator[None]:
        """Around a request and the `adopt` of its answer, which events can overtake."""
        self._lookups.add(lookup := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._lookups.remove(lookup)
            lookup.set_result(None)

    def adopt(self, view: AgentView, is_new: bool = False) -> Agent:
        """The one handle of that agent. All the events of one that `is_new` are still to come."""
        agent = self._handles.get(view.id) or Agent(self._mail, view, self.told)
        agent.view = freshness.newer_view(agent.view, view)
        if is_new:
            self._versions_told.setdefault(view.id, 0)
        if is_new or not view.ended_at:
            self._handles[view.id] = agent
        return agent

    async def told(self, agent: Agent, version: int) -> None:
        """So that a callback sees what a wait has seen, and no later."""
        is_heard = agent.contract.on_result or self._listeners.want(*OF_AGENTS)
        if not (is_heard and self.feed and not self.feed.done()):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_SECONDS), self._progress:
                await self._progress.wait_for(
                    lambda: self._versions_told.get(agent.id, version) >= version
                )
        await asyncio.sleep(0)  # The callbacks' tasks were made before this, and so start first.

    async def take(self, recorded: CloudEvent) -> None:
        match recorded.type:
            case MessageSent.type if self._listeners.want(MESSAGE):
                self._listeners.tell(MESSAGE, await self._message(recorded))
            case MessageQueued.type | DeliveryStateChanged.type if self._listeners.want(DELIVERY):
                for delivery in _deliveries(recorded.event()):
                    self._listeners.tell(DELIVERY, delivery)
            case _ if recorded.source.endswith(f"/{AGENT}"):
                if agent := await self._handle_of(recorded.subject):
                    await self._take_of_agent(agent, recorded)

    async def _handle_of(self, agent_id: str) -> Agent | None:
        under_way = set(self._lookups)
        while under_way and agent_id not in self._handles:
            _, under_way = await asyncio.wait(under_way, return_when=asyncio.FIRST_COMPLETED)
        if agent_id not in self._handles and self._listeners.want(*OF_AGENTS):
            self._handles[agent_id] = self.adopt(await AgentClient(self._caller).get(agent_id))
        return self._handles.get(agent_id)

    async def _take_of_agent(self, agent: Agent, recorded: CloudEvent) -> None:
        event = recorded.event()
        if view := freshness.view_after(agent.view, event, recorded.relayversion, recorded.time):
            agent.view = view
        else:
            await agent.refresh()
        if isinstance(event, ResultSubmitted):
            self._listeners.tell(RESULT, agent.contract.tell(agent, await self._result(event)))
        elif name := BY_EVENT_TYPE.get(event.type):
            details = event.model_dump(include={"reason", "screen", "exit_code"})
            self._listeners.tell(name, AgentEvent(name, agent, recorded.time, **details))
        self._versions_told[agent.id] = recorded.relayversion
        if isinstance(event, AgentExited | AgentReleased):
            del self._handles[agent.id], self._versions_told[agent.id]
        async with self._progress:
            self._progress.notify_all()

    async def _result(self, event: ResultSubmitted) -> SubmittedResult:
        async def value(content: Content | None) -> Any:
            return jsontext.DECODER.decode(await self._text(content)) if content else None

        data, metadata = await value(event.data), await value(event.metadata)
        return SubmittedResult(data=data, final=event.final, metadata=metadata)

    async def _message(self, recorded: CloudEvent) -> MessageView:
        sent = recorded.event()
        assert isinstance(sent, MessageSent)
        return MessageView(
            **sent.letter.model_dump(include={"id", "to", "thread", "mode"}),
            sender=sent.letter.sender.name,
            text=await self._text(sent.letter.text),
            time=recorded.time,
            deliveries=[
                Delivery(recipient=party.name, recipient_id=party.id, state="queued")
                for party in sent.recipients
            ],
        )

    async def _text(self, content: Content) -> str:
        if content.text is not None:
            return content.text
        got = await self._caller.connection.request("GET", f"/v1/blobs/{content.blob}")
        return got.content.decode()


def _deliveries(event: Event) -> list[DeliveryEvent]:
    if isinstance(event, MessageQueued):
        return [DeliveryEvent(event.letter.id, event.recipient, "queued")]
    assert isinstance(event, DeliveryStateChanged)
    return [DeliveryEvent(i, event.recipient, event.state, event.reason) for i in event.message_ids]
