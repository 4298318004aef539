"""All that an open `AgentRelay` holds, and the order in which it lets go."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from relay.agents.callbacks import LOGGER, Subscriber, finish
from relay.agents.client import AgentClient
from relay.agents.dispatch import Dispatcher
from relay.agents.handle import Agent, Contract
from relay.agents.keeper import Keeper
from relay.agents.listeners import Listeners
from relay.agents.reviewing import review_results
from relay.caller import Caller
from relay.events.feed import Feed
from relay.messages.client import MailClient
from relay_proto.agents.views import AgentView
from relay_proto.errors import RelayError
from relay_proto.messages.values import USER, Party
from relay_proto.messages.views import MessageView


class Session:
    def __init__(self, caller: Caller, listeners: Listeners) -> None:
        self.caller, self.agents, self.mail = caller, AgentClient(caller), MailClient(caller)
        self._dispatcher = Dispatcher(self.mail, listeners)
        self._tasks: list[asyncio.Task[None]] = []
        self._listeners = listeners
        self._keeper = Keeper(self.agents)
        self._kept: list[Agent] = []
        self._on_results: list[Subscriber] = []
        self._confirmations = Subscriber(self.mail.confirm)

    async def follow_events(self) -> None:
        self._dispatcher.feed = await Feed(self.caller.connection, self._dispatcher.take).start()
        self._tasks.append(self._dispatcher.feed)

    async def spawn(self, request: Mapping[str, Any], contract: Contract) -> Agent:
        is_kept = not request.get("detached")
        if is_kept and not self.caller.is_agent:  # An agent's children end with it.
            request = {**request, "keeper": await self._keeper.take()}
        typed = contract.typed
        if is_reviewed := bool(typed and (typed.has_validators or typed.has_formats)):
            request = {**request, "reviewed": True}
        with self._dispatcher.looking_up():
            agent = self._dispatcher.adopt(await self.agents.spawn(request), is_new=True)
            agent.contract = contract
        if typed and is_reviewed:
            self._tasks = [task for task in self._tasks if not task.done()]
            self._tasks.append(asyncio.create_task(review_results(self.agents, agent.id, typed)))
        self._kept = [one for one in self._kept if not one.view.ended_at] + [agent] * is_kept
        if contract.on_result:
            self._on_results.append(contract.on_result)
            if self.caller.is_agent:
                self._tasks.append(asyncio.create_task(_tell_result(agent)))
        return agent

    async def look_up(self, name: str) -> Agent:
        with self._dispatcher.looking_up():
            return self._dispatcher.adopt(await self.agents.get(name))

    async def list_agents(self, ended: bool) -> list[Agent]:
        with self._dispatcher.looking_up():
            listed = await self.agents.summaries(ended)
            # A list has no versions, so any other news of an agent outranks it.
            return [self._dispatcher.adopt(AgentView(**dict(one), version=0)) for one in listed]

    def confirm_if_ours(self, message: MessageView) -> None:
        ours = Party.person(self.caller.address).id
        if any(delivery.recipient_id == ours for delivery in message.deliveries):
            self._confirmations.put([message.id])

    async def end(self, timeout: float) -> None:
        """Listeners still hear of the releases."""
        try:
            if not self.caller.target.was_stopped():
                await _or_warn(self._release_all(), timeout)
        finally:
            self._keeper.stop_renewing()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await finish(*self._listeners.subscribers, *self._on_results, self._confirmations)

    async def _release_all(self) -> None:
        releases = [agent.release() for agent in self._kept if not agent.view.ended_at]
        for outcome in await asyncio.gather(*releases, return_exceptions=True):
            if outcome:
                raise outcome
        await self._keeper.end()


@asynccontextmanager
async def open_session(
    caller: Caller, listeners: Listeners, channels: Sequence[str], timeout: float
) -> AsyncIterator[Session]:
    session = Session(caller, listeners)
    try:
        if not caller.is_agent:  # Only the owner may read a workspace's events.
            await session.follow_events()
        if caller.person and caller.person != USER:
            await session.mail.add_person(caller.person)
        for channel in channels:
            await session.mail.create_channel(channel)
        yield session
    finally:
        await session.end(timeout)


async def _tell_result(agent: Agent) -> None:
    """Where there is no feed. The wait gives the final result to `on_result`."""
    with suppress(RelayError):
        await agent.wait_for_result()


async def _or_warn(release: Awaitable[None], timeout: float) -> None:
    """An error here would hide the one with which the block is being left."""
    try:
        await asyncio.wait_for(release, timeout)
    except (RelayError, TimeoutError) as error:
        why = str(error) or f"It took over {timeout:g} s."
        LOGGER.warning("Some agents were not seen to end, and will when their lease does. %s", why)
