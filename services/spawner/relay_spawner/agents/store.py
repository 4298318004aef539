"""Reads agents from the log and appends to their streams, and retries through any outage.

Every part of the spawner that deals with agents shares one `AgentStore`. Each incarnation also has
an `EventBuffer`, since its session cannot wait for the log.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

from relay.settings import read_cost_settings
from relay_domain.agents.decide import EndIncarnation
from relay_domain.agents.state import AgentState
from relay_harness.providers.pricing import cost_by_model, needs_price
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import EncodedAnswer
from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage
from relay_platform.postgres.outputs import OutputStore
from relay_platform.service.platform import Platform
from relay_platform.tasks import BackgroundTasks
from relay_proto.agents.commands import ReleaseAgent
from relay_proto.agents.events import AgentBusy, TurnEnded
from relay_proto.agents.values import roster_stream
from relay_proto.content import Content
from relay_proto.errors import AgentEnded, IdempotencyConflict, InvalidSettings, NotFound
from relay_proto.spend import Spend, sum_by_model
from relay_proto.streams import AnswerT, Command, Event, Origin, Stream, new_id

BATCH_SIZE = 100


class AgentStore:
    """Gives access to agents' streams, blobs and output, and to the router."""

    def __init__(self, platform: Platform, runtime: Runtime, node: str) -> None:
        self._platform = platform
        self._node = node
        self.runtime = runtime
        self.outputs = OutputStore(platform.database)
        self.tasks = BackgroundTasks()

    def new_origin(self, workspace: str) -> Origin:
        """Return the origin for a new command that this spawner issues itself."""
        id = new_id()
        return Origin(id=id, workspace=workspace, actor=f"spawner:{self._node}", digest=id)

    async def find(self, stream: Stream) -> AgentState | None:
        """Return a copy of the agent's state, if it exists. The runtime's own state may change."""
        return await retry_on_outage(lambda: self.runtime.read(stream, copy), "reading an agent")

    async def get(self, stream: Stream) -> AgentState:
        """Return a copy of the agent's state, and raise `NotFound` if there is no such agent."""
        if agent := await self.find(stream):
            return agent
        raise NotFound(f"There is no agent {stream.id}. `relay agents` lists them.")

    async def read_text(self, content: Content, stream: Stream) -> str:
        """Return the text of `content`, which may be in a blob of the stream's workspace."""
        blobs = self._platform.blobs
        return (
            await retry_on_outage(lambda: blobs.read(stream.workspace, content), "reading")
        ).decode()

    async def execute(
        self, command: Command[Any], *streams: Stream, origin: Origin | None = None
    ) -> EncodedAnswer:
        """Decide a command on the streams, and append its events.

        Every try has the same id, so a command whose answer was lost counts once.
        """
        fixed_origin = origin or self.new_origin(streams[0].workspace)
        return await retry_on_outage(
            lambda: self.runtime.execute(fixed_origin, command, *streams), type(command).__name__
        )

    async def release(
        self, stream: Stream, reason: str, origin: Origin | None = None
    ) -> EncodedAnswer:
        """Release an agent. Its name is free at once, while its process is still being ended."""
        command = ReleaseAgent(agent_id=stream.id, reason=reason)
        return await self.execute(command, stream, roster_stream(stream.workspace), origin=origin)

    async def end_incarnation(self, stream: Stream, command: EndIncarnation) -> None:
        """Store the end of an incarnation and, unless the agent restarts, free its name.

        Whether it restarts can be read beforehand, since only a release changes that during an
        incarnation, and a release frees the name itself.
        """
        restarts = (await self.get(stream)).restarts_after(command.exit_code)
        streams = [stream] if restarts else [stream, roster_stream(stream.workspace)]
        with suppress(AgentEnded, IdempotencyConflict):  # Another spawner has stored the end.
            await self.execute(command, *streams)

    async def ask(self, command: Command[AnswerT], stream: Stream) -> AnswerT:
        """Send a command to the router, in the stream's workspace, and return the answer."""
        origin = self.new_origin(stream.workspace)
        bus = self._platform.bus
        answer, _ = await retry_on_outage(lambda: bus.request(origin, command), command.subject)
        return answer


class EventBuffer:
    """Appends the events of one incarnation in the background, in order and in batches.

    `on_given_up` is called if the log says that the incarnation has ended already.
    """

    def __init__(
        self, store: Callable[[Sequence[Event]], Awaitable[object]], on_given_up: Callable[[], None]
    ) -> None:
        self._store = store
        self._on_given_up = on_given_up
        self._events: list[Event] = []
        self._writer: asyncio.Task[None] | None = None

    def add(self, event: Event) -> None:
        """Queue an event, and return at once."""
        self._events.append(event)
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write())

    async def flush(self) -> None:
        """Wait until every queued event is in the log, or the incarnation has been given up."""
        if self._writer:
            await asyncio.shield(self._writer)

    async def _write(self) -> None:
        while batch := self._events[:BATCH_SIZE]:
            del self._events[:BATCH_SIZE]
            await self._write_batch(batch)

    async def _write_batch(self, batch: Sequence[Event]) -> None:
        """Store the events in order. A batch that fails is halved until the bad one is alone."""
        try:
            await self._store([await _with_cost(event) for event in batch])
        except AgentEnded:
            self._on_given_up()
        except Exception:
            if len(batch) == 1:
                logger.exception("an agent's event could not be stored", type=batch[0].type)
                return
            middle = len(batch) // 2
            await self._write_batch(batch[:middle])
            await self._write_batch(batch[middle:])


async def _with_cost(event: Event) -> Event:
    """Price a turn's calls, and sum them by model, which keeps the event small."""
    if not (isinstance(event, TurnEnded | AgentBusy) and event.spend):
        return event
    if any(needs_price(spend) or spend.estimated for spend in event.spend):
        summed = await asyncio.to_thread(_price_calls, event.spend)
    else:
        summed = tuple(sum_by_model(event.spend))
    return event.model_copy(update={"spend": summed})


def _price_calls(calls: Sequence[Spend]) -> tuple[Spend, ...]:
    try:
        prices = read_cost_settings().prices
    except InvalidSettings as error:
        logger.error("a turn is priced without the user's prices", error=str(error))
        prices = {}
    return cost_by_model(calls, prices)
