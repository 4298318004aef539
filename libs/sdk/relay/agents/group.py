"""All that an open `AgentRelay` holds, and the order in which it lets go."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from relay.agents.callbacks import LOGGER, CallbackQueue, close_queues
from relay.agents.client import AgentClient
from relay.agents.handle import Agent, ResultContract
from relay.agents.listeners import Dispatcher, Listeners
from relay.caller import Caller
from relay.events.feed import EventFeed
from relay.messages.client import MessageClient
from relay_proto.agents.values import ReviewVerdict
from relay_proto.agents.views import AgentView, PendingReview
from relay_proto.errors import RelayError, Unavailable
from relay_proto.faults import Fault
from relay_proto.messages.values import USER, Party
from relay_proto.messages.views import MessageView
from relay_proto.streams import new_id


class AgentGroup:
    def __init__(self, caller: Caller, listeners: Listeners) -> None:
        self.caller, self.agents, self.mail = caller, AgentClient(caller), MessageClient(caller)
        self._dispatcher = Dispatcher(self.mail, listeners)
        self._tasks: list[asyncio.Task[None]] = []
        self._listeners = listeners
        self._keeper = ClientLease(self.agents)
        self._kept: list[Agent] = []
        self._on_results: list[CallbackQueue] = []
        self._confirmations = CallbackQueue(self.mail.confirm)

    async def follow_events(self) -> None:
        self._dispatcher.feed = await EventFeed(
            self.caller.connection, self._dispatcher.take
        ).start()
        self._tasks.append(self._dispatcher.feed)

    async def spawn(self, request: Mapping[str, Any], contract: ResultContract) -> Agent:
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
            await close_queues(*self._listeners.subscribers, *self._on_results, self._confirmations)

    async def _release_all(self) -> None:
        releases = [agent.release() for agent in self._kept if not agent.view.ended_at]
        for outcome in await asyncio.gather(*releases, return_exceptions=True):
            if outcome:
                raise outcome
        await self._keeper.end()


@asynccontextmanager
async def open_group(
    caller: Caller, listeners: Listeners, channels: Sequence[str], timeout: float
) -> AsyncIterator[AgentGroup]:
    session = AgentGroup(caller, listeners)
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


RENEWALS_PER_LEASE = 3
RETRY_SECONDS = 0.5


class ClientLease:
    """It renews from a thread, so that an event loop that is blocked loses no agent."""

    def __init__(self, client: AgentClient) -> None:
        self._client, self._id = client, new_id()
        self._taking = asyncio.Lock()
        self._is_taken = False
        self._ended = threading.Event()

    async def take(self) -> str:
        async with self._taking:
            if not self._is_taken:
                lease = await self._client.keep(self._id)
                self._is_taken = True
                pause = lease.seconds / RENEWALS_PER_LEASE
                threading.Thread(
                    target=self._renew, args=[pause], name="relay-keeper", daemon=True
                ).start()
        return self._id

    def stop_renewing(self) -> None:
        self._ended.set()

    async def end(self) -> None:
        """This also releases an agent whose spawn was cut off before its answer came."""
        self.stop_renewing()
        if self._is_taken:
            await self._client.stop_keeping(self._id)

    def _renew(self, pause: float) -> None:
        while not self._ended.wait(pause):
            try:
                pause = asyncio.run(self._client.keep(self._id)).seconds / RENEWALS_PER_LEASE
            except (OSError, RelayError) as error:
                LOGGER.debug("Cannot renew the lease of this program's agents: %s", error)
                pause = RETRY_SECONDS


if TYPE_CHECKING:
    from relay_flows.schemas.value_type import ValueType

REVIEW_RETRY_SECONDS = 0.5


async def review_results(agents: AgentClient, agent_id: str, typed: "ValueType") -> None:
    """Judge the agent's results until it ends, so that a refusal goes back to the agent."""
    verdict = None
    while True:
        try:
            review = await agents.next_review(agent_id, verdict)
        except Unavailable:
            await asyncio.sleep(REVIEW_RETRY_SECONDS)
        except RelayError:  # The agent has ended, or this program may no longer reach it.
            return
        else:
            verdict = _judge(review, typed) if review else None


def _judge(review: PendingReview, typed: "ValueType") -> ReviewVerdict:
    try:
        faults = typed.refusals(review.data, "data")
    except Exception as error:
        faults = [Fault(path="data", message=f"A validator raised {type(error).__name__}: {error}")]
    return ReviewVerdict(id=review.id, faults=tuple(faults))
