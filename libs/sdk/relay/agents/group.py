"""What an open `AgentRelay` holds: its agents, its background tasks and its client lease.

The group ties the agents' lives to the program's. Closing the group releases them. If the program
dies instead, its lease runs out, and the gateway releases them.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from relay.agents.callbacks import CallbackQueue, close_queues
from relay.agents.client import AgentClient
from relay.agents.handle import Agent, ResultContract
from relay.agents.listeners import Dispatcher, Listeners
from relay.caller import Caller
from relay.connection import LOGGER
from relay.events.feed import EventFeed
from relay.messages.client import MessageClient
from relay_proto.agents.values import ReviewVerdict
from relay_proto.agents.views import AgentView, PendingReview
from relay_proto.errors import RelayError, Unavailable
from relay_proto.faults import Fault
from relay_proto.messages.values import USER, Party
from relay_proto.messages.views import MessageView
from relay_proto.streams import new_id

if TYPE_CHECKING:
    from relay_flows.schemas.value_type import ValueType

RENEWALS_PER_LEASE = 3
RETRY_SECONDS = 0.5


class AgentGroup:
    """The agents that one program has spawned, and the tasks that serve them."""

    def __init__(self, caller: Caller, listeners: Listeners) -> None:
        self.caller = caller
        self.agents = AgentClient(caller)
        self.messages = MessageClient(caller)
        self._dispatcher = Dispatcher(self.messages, listeners)
        self._tasks: list[asyncio.Task[None]] = []
        self._listeners = listeners
        self._lease = ClientLease(self.agents)
        self._owned: list[Agent] = []
        self._result_queues: list[CallbackQueue] = []
        self._confirmations = CallbackQueue(self.messages.confirm)

    async def follow_events(self) -> None:
        """Start the feed that keeps handles up to date and calls the listeners."""
        feed = EventFeed(self.caller.connection, self._dispatcher.dispatch)
        self._dispatcher.feed = await feed.start()
        self._tasks.append(self._dispatcher.feed)

    async def spawn(self, request: Mapping[str, Any], contract: ResultContract) -> Agent:
        """Spawn an agent, which belongs to the group unless it is detached."""
        is_owned = not request.get("detached")
        # An agent's children end with that agent, and so need no lease.
        if is_owned and not self.caller.is_agent:
            request = {**request, "keeper": await self._lease.acquire()}
        result_type = contract.result_type
        is_reviewed = bool(result_type and (result_type.has_validators or result_type.has_formats))
        if is_reviewed:
            request = {**request, "reviewed": True}
        with self._dispatcher.looking_up():
            agent = self._dispatcher.adopt(await self.agents.spawn(request), is_new=True)
            agent.contract = contract
        if result_type and is_reviewed:
            self._tasks = [task for task in self._tasks if not task.done()]
            self._tasks.append(
                asyncio.create_task(review_results(self.agents, agent.id, result_type))
            )
        self._owned = [owned for owned in self._owned if not owned.view.ended_at]
        if is_owned:
            self._owned.append(agent)
        if contract.on_result:
            self._result_queues.append(contract.on_result)
            if self.caller.is_agent:
                self._tasks.append(asyncio.create_task(_report_final_result(agent)))
        return agent

    async def look_up(self, name: str) -> Agent:
        """Return the handle of any agent in the workspace, by its id or its name."""
        with self._dispatcher.looking_up():
            return self._dispatcher.adopt(await self.agents.get(name))

    async def list_agents(self, ended: bool) -> list[Agent]:
        with self._dispatcher.looking_up():
            summaries = await self.agents.summaries(ended)
            # A summary has no version. At version 0, any other news of the agent outranks it.
            views = [AgentView(**dict(summary), version=0) for summary in summaries]
            return [self._dispatcher.adopt(view) for view in views]

    def confirm_if_ours(self, message: MessageView) -> None:
        """Confirm a message that a listener has been given, if it is to this program."""
        own_id = Party.person(self.caller.address).id
        if any(delivery.recipient_id == own_id for delivery in message.deliveries):
            self._confirmations.put([message.id])

    async def end(self, timeout: float) -> None:
        """Release the agents, and then stop the tasks, so that listeners hear of the releases."""
        try:
            if not self.caller.target.was_stopped():
                await _release_or_warn(self._release_all(), timeout)
        finally:
            self._lease.stop_renewing()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await close_queues(*self._listeners.queues, *self._result_queues, self._confirmations)

    async def _release_all(self) -> None:
        releases = [agent.release() for agent in self._owned if not agent.view.ended_at]
        for error in await asyncio.gather(*releases, return_exceptions=True):
            if error:
                raise error
        await self._lease.end()


@asynccontextmanager
async def open_group(
    caller: Caller, listeners: Listeners, channels: Sequence[str], timeout: float
) -> AsyncIterator[AgentGroup]:
    """Register the caller's name and channels, and yield a group that ends with the block."""
    group = AgentGroup(caller, listeners)
    try:
        if not caller.is_agent:  # Only the owner may read a workspace's events.
            await group.follow_events()
        if caller.person and caller.person != USER:
            await group.messages.add_person(caller.person)
        for channel in channels:
            await group.messages.create_channel(channel)
        yield group
    finally:
        await group.end(timeout)


async def _report_final_result(agent: Agent) -> None:
    """Wait for the final result, which passes it to `on_result`. An agent has no feed to do so."""
    with suppress(RelayError):
        await agent.wait_for_result()


async def _release_or_warn(release: Awaitable[None], timeout: float) -> None:
    """Wait for the releases, and only warn of a failure.

    An error from here would hide the error with which the user's block is being left.
    """
    try:
        await asyncio.wait_for(release, timeout)
    except (RelayError, TimeoutError) as error:
        why = str(error) or f"It took over {timeout:g} s."
        LOGGER.warning("Some agents were not seen to end, and will when their lease does. %s", why)


class ClientLease:
    """The lease with which a program's agents end if the program dies without releasing them.

    A thread renews the lease, so that a blocked event loop loses no agent.
    """

    def __init__(self, client: AgentClient) -> None:
        self._client = client
        self._id = new_id()
        self._lock = asyncio.Lock()
        self._is_held = False
        self._ended = threading.Event()

    async def acquire(self) -> str:
        """Take the lease unless it is held already, and return its id."""
        async with self._lock:
            if not self._is_held:
                lease = await self._client.renew_lease(self._id)
                self._is_held = True
                pause = lease.seconds / RENEWALS_PER_LEASE
                threading.Thread(
                    target=self._renew, args=[pause], name="relay-client-lease", daemon=True
                ).start()
        return self._id

    def stop_renewing(self) -> None:
        self._ended.set()

    async def end(self) -> None:
        """End the lease. That also releases an agent whose spawn was cut off before its answer."""
        self.stop_renewing()
        if self._is_held:
            await self._client.end_lease(self._id)

    def _renew(self, pause: float) -> None:
        while not self._ended.wait(pause):
            try:
                pause = asyncio.run(self._client.renew_lease(self._id)).seconds / RENEWALS_PER_LEASE
            except (OSError, RelayError) as error:
                LOGGER.debug("Cannot renew the lease of this program's agents: %s", error)
                pause = RETRY_SECONDS


async def review_results(agents: AgentClient, agent_id: str, result_type: "ValueType") -> None:
    """Run a type's validators on each result that the agent submits, until the agent ends.

    The verdict is given before the result is stored, so a refusal goes back to the agent.
    """
    verdict = None
    while True:
        try:
            review = await agents.next_review(agent_id, verdict)
        except Unavailable:
            await asyncio.sleep(RETRY_SECONDS)
        except RelayError:  # The agent has ended, or this program may no longer reach it.
            return
        else:
            verdict = _judge(review, result_type) if review else None


def _judge(review: PendingReview, result_type: "ValueType") -> ReviewVerdict:
    try:
        faults = result_type.refusals(review.data, "data")
    except Exception as error:
        faults = [Fault(path="data", message=f"A validator raised {type(error).__name__}: {error}")]
    return ReviewVerdict(id=review.id, faults=tuple(faults))
