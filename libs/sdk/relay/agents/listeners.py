"""Turns the events of a workspace into calls of a program's listeners.

`Listeners` records who listens for what. The `Dispatcher` takes each event from
`relay.events.feed`, brings the agent's handle up to date, and then notifies the listeners.
"""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from relay.agents.callbacks import Callback, CallbackQueue
from relay.agents.client import AgentClient
from relay.agents.handle import Agent, newer_view, view_after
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

CATCH_UP_SECONDS = 5
"""How long a wait lets the feed, which may be reconnecting, catch up with the gateway's answer."""

_NAME_BY_EVENT_TYPE = {
    AgentSpawned.type: "agent_spawned",
    AgentReady.type: "agent_ready",
    AgentIdle.type: "agent_idle",
    AgentBlocked.type: "agent_blocked",
    AgentExited.type: "agent_exited",
    AgentReleased.type: "agent_released",
}
RESULT = "agent_result"
MESSAGE = "message"
DELIVERY = "delivery"
_AGENT_NAMES = (*_NAME_BY_EVENT_TYPE.values(), RESULT)


@dataclass(frozen=True)
class AgentEvent:
    """What a listener is given when an agent's status changes."""

    type: str
    """The name that was listened for, such as `agent_idle`."""
    agent: Agent
    """The agent's handle. Its status may be newer than this event."""
    time: datetime
    """When the event was stored."""
    reason: str | None = None
    """Why the agent is blocked, or has ended."""
    screen: str | None = None
    """What the agent's screen showed, if it is blocked or has ended."""
    exit_code: int | None = None
    """The exit code of the agent's process, if it has ended."""

    @property
    def name(self) -> str:
        """The agent's name."""
        return self.agent.name


@dataclass(frozen=True)
class DeliveryEvent:
    """What a `delivery` listener is given when a message's state changes for a recipient."""

    message_id: str
    """The id of the message."""
    recipient: str
    """The name of the recipient."""
    state: DeliveryState
    """One of `queued`, `injected`, `confirmed`, `unconfirmed` and `failed`."""
    reason: str | None = None
    """Why the message is in that state, if there is more to say."""


def listener_name(given: str) -> str:
    """Return the name of a kind of event in snake_case, or refuse an unknown name."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", given).lower()
    names = (*_AGENT_NAMES, MESSAGE, DELIVERY)
    if name not in names:
        raise InvalidRequest(f"There is no event {given!r}.{did_you_mean(name, names)}")
    return name


class Listeners:
    """A program's listeners, each with a queue of its own."""

    def __init__(self) -> None:
        self._names: dict[CallbackQueue, str] = {}

    @property
    def queues(self) -> list[CallbackQueue]:
        return list(self._names)

    def add(self, name: str, callback: Callback) -> Callable[[], None]:
        """Add a listener, and return the function that removes it."""
        queue = CallbackQueue(callback)
        self._names[queue] = name

        def remove() -> None:
            self._names.pop(queue, None)
            queue.clear()

        return remove

    def has_listener_for(self, *names: str) -> bool:
        """Return whether anyone listens for any of these names."""
        return any(name in names for name in self._names.values())

    def notify(self, name: str, value: object) -> None:
        """Queue a value for each listener of that name."""
        for queue, wanted in self._names.items():
            if wanted == name:
                queue.put(value)


class Dispatcher:
    """Keeps one handle for each live agent, and applies the feed's events to the handles."""

    def __init__(self, messages: MessageClient, listeners: Listeners) -> None:
        self._messages = messages
        self._caller = messages.caller
        self._listeners = listeners
        self._handles: dict[str, Agent] = {}
        """By the agent's id. A handle is dropped after its agent's last event."""
        self._dispatched_versions: dict[str, int] = {}
        """The last version dispatched, for each agent whose events the feed is known to bring."""
        self._lookups: set[asyncio.Future[None]] = set()
        self._progress = asyncio.Condition()
        self.feed: asyncio.Task[None] | None = None
        """The task that calls `dispatch`."""

    @contextmanager
    def looking_up(self) -> Iterator[None]:
        """Mark a request whose answer the block will `adopt`.

        An agent's events can overtake that answer. They wait for the block, so that they find the
        handle.
        """
        lookup = asyncio.get_running_loop().create_future()
        self._lookups.add(lookup)
        try:
            yield
        finally:
            self._lookups.remove(lookup)
            lookup.set_result(None)

    def adopt(self, view: AgentView, is_new: bool = False) -> Agent:
        """Return the one handle of an agent, updated with `view`.

        If the agent `is_new`, the feed has yet to bring all its events.
        """
        agent = self._handles.get(view.id) or Agent(self._messages, view, self.wait_for_callbacks)
        agent.view = newer_view(agent.view, view)
        if is_new:
            self._dispatched_versions.setdefault(view.id, 0)
        if is_new or not view.ended_at:
            self._handles[view.id] = agent
        return agent

    async def wait_for_callbacks(self, agent: Agent, version: int) -> None:
        """Wait until the callbacks have been given an agent's events up to `version`.

        So a callback sees what a wait has seen, and no later than the wait returns.
        """
        has_callbacks = agent.contract.on_result or self._listeners.has_listener_for(*_AGENT_NAMES)
        if not has_callbacks or not self.feed or self.feed.done():
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_SECONDS), self._progress:
                await self._progress.wait_for(
                    lambda: self._dispatched_versions.get(agent.id, version) >= version
                )
        await asyncio.sleep(0)  # The callbacks' tasks were made before this, and so start first.

    async def dispatch(self, recorded: CloudEvent) -> None:
        """Handle one event of the feed."""
        if recorded.type == MessageSent.type:
            if self._listeners.has_listener_for(MESSAGE):
                self._listeners.notify(MESSAGE, await self._read_message(recorded))
        elif recorded.type in (MessageQueued.type, DeliveryStateChanged.type):
            if self._listeners.has_listener_for(DELIVERY):
                for delivery in _deliveries(recorded.event()):
                    self._listeners.notify(DELIVERY, delivery)
        elif recorded.source.endswith(f"/{AGENT}"):
            agent = await self._handle_of(recorded.subject)
            if agent:
                await self._dispatch_agent_event(agent, recorded)

    async def _handle_of(self, agent_id: str) -> Agent | None:
        """Return an agent's handle, or None if the program has no interest in the agent."""
        pending = set(self._lookups)
        while pending and agent_id not in self._handles:
            _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        if agent_id not in self._handles and self._listeners.has_listener_for(*_AGENT_NAMES):
            self._handles[agent_id] = self.adopt(await AgentClient(self._caller).get(agent_id))
        return self._handles.get(agent_id)

    async def _dispatch_agent_event(self, agent: Agent, recorded: CloudEvent) -> None:
        event = recorded.event()
        if view := view_after(agent.view, event, recorded.relayversion, recorded.time):
            agent.view = view
        else:
            await agent.refresh()  # An event in between is missing.
        if isinstance(event, ResultSubmitted):
            submitted = await self._read_result(event)
            self._listeners.notify(RESULT, agent.contract.report(agent, submitted))
        elif name := _NAME_BY_EVENT_TYPE.get(event.type):
            details = event.model_dump(include={"reason", "screen", "exit_code"})
            self._listeners.notify(name, AgentEvent(name, agent, recorded.time, **details))
        self._dispatched_versions[agent.id] = recorded.relayversion
        if isinstance(event, AgentExited | AgentReleased):
            del self._handles[agent.id], self._dispatched_versions[agent.id]
        async with self._progress:
            self._progress.notify_all()

    async def _read_result(self, event: ResultSubmitted) -> SubmittedResult:
        async def read_json(content: Content | None) -> Any:
            return jsontext.DECODER.decode(await self._read_text(content)) if content else None

        data = await read_json(event.data)
        metadata = await read_json(event.metadata)
        return SubmittedResult(data=data, final=event.final, metadata=metadata)

    async def _read_message(self, recorded: CloudEvent) -> MessageView:
        sent = recorded.event()
        assert isinstance(sent, MessageSent)
        return MessageView(
            **sent.letter.model_dump(include={"id", "to", "thread", "mode"}),
            sender=sent.letter.sender.name,
            text=await self._read_text(sent.letter.text),
            time=recorded.time,
            deliveries=[
                Delivery(recipient=party.name, recipient_id=party.id, state="queued")
                for party in sent.recipients
            ],
        )

    async def _read_text(self, content: Content) -> str:
        if content.text is not None:
            return content.text
        response = await self._caller.connection.request("GET", f"/v1/blobs/{content.blob}")
        return response.content.decode()


def _deliveries(event: Event) -> list[DeliveryEvent]:
    if isinstance(event, MessageQueued):
        return [DeliveryEvent(event.letter.id, event.recipient, "queued")]
    assert isinstance(event, DeliveryStateChanged)
    return [
        DeliveryEvent(message_id, event.recipient, event.state, event.reason)
        for message_id in event.message_ids
    ]
