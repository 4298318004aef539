"""The log and the router, as a spawner's agents need them: for as long as it takes."""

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


class AgentStore:
    def __init__(self, platform: Platform, runtime: Runtime, node: str) -> None:
        self._platform, self._node = platform, node
        self.runtime = runtime
        self.outputs = OutputStore(platform.database)
        self.tasks = BackgroundTasks()

    def origin(self, workspace: str) -> Origin:
        id = new_id()
        return Origin(id=id, workspace=workspace, actor=f"spawner:{self._node}", digest=id)

    async def find(self, stream: Stream) -> AgentState | None:
        """A copy, since the runtime's own may change."""
        return await retry_on_outage(lambda: self.runtime.read(stream, copy), "reading an agent")

    async def agent(self, stream: Stream) -> AgentState:
        if agent := await self.find(stream):
            return agent
        raise NotFound(f"There is no agent {stream.id}. `relay agents` lists them.")

    async def text(self, content: Content, stream: Stream) -> str:
        blobs = self._platform.blobs
        return (
            await retry_on_outage(lambda: blobs.read(stream.workspace, content), "reading")
        ).decode()

    async def record(
        self, command: Command[Any], *streams: Stream, origin: Origin | None = None
    ) -> EncodedAnswer:
        """Every try has the same id, so a command whose answer was lost counts once."""
        fixed = origin or self.origin(streams[0].workspace)
        return await retry_on_outage(
            lambda: self.runtime.execute(fixed, command, *streams), type(command).__name__
        )

    async def release(
        self, stream: Stream, reason: str, origin: Origin | None = None
    ) -> EncodedAnswer:
        """Its name is free at once, while its process is still being ended."""
        command = ReleaseAgent(agent_id=stream.id, reason=reason)
        return await self.record(command, stream, roster_stream(stream.workspace), origin=origin)

    async def end_life(self, stream: Stream, command: EndIncarnation) -> None:
        """Whether it restarts is fixed for a life, unless it is released, which frees its name."""
        restarts = (await self.agent(stream)).restarts_after(command.exit_code)
        with suppress(AgentEnded, IdempotencyConflict):  # Another spawner was first.
            await self.record(command, stream, *[roster_stream(stream.workspace)] * (not restarts))

    async def ask(self, command: Command[AnswerT], stream: Stream) -> AnswerT:
        origin, bus = self.origin(stream.workspace), self._platform.bus
        answer, _ = await retry_on_outage(lambda: bus.request(origin, command), command.subject)
        return answer


BATCH_SIZE = 100


class EventBuffer:
    def __init__(
        self, store: Callable[[Sequence[Event]], Awaitable[object]], given_up: Callable[[], None]
    ) -> None:
        self._store, self._given_up = store, given_up
        self._facts: list[Event] = []
        self._writer: asyncio.Task[None] | None = None

    def note(self, fact: Event) -> None:
        self._facts.append(fact)
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write())

    async def stored(self) -> None:
        """Returns once all that was noted is in the log, or the life has been given up."""
        if self._writer:
            await asyncio.shield(self._writer)

    async def _write(self) -> None:
        while batch := self._facts[:BATCH_SIZE]:
            del self._facts[:BATCH_SIZE]
            await self._write_batch(batch)

    async def _write_batch(self, batch: Sequence[Event]) -> None:
        """Store the events in order. A batch that fails is halved until the bad one is alone."""
        try:
            await self._store([await _with_cost(fact) for fact in batch])
        except AgentEnded:
            self._given_up()
        except Exception:
            if len(batch) == 1:
                logger.exception("an agent's event could not be stored", type=batch[0].type)
                return
            middle = len(batch) // 2
            await self._write_batch(batch[:middle])
            await self._write_batch(batch[middle:])


async def _with_cost(fact: Event) -> Event:
    """Price a turn's calls, and sum them by model, which keeps the event small."""
    if not (isinstance(fact, TurnEnded | AgentBusy) and fact.spend):
        return fact
    if any(needs_price(spend) or spend.estimated for spend in fact.spend):
        return fact.model_copy(update={"spend": await asyncio.to_thread(_price_calls, fact.spend)})
    return fact.model_copy(update={"spend": tuple(sum_by_model(fact.spend))})


def _price_calls(calls: Sequence[Spend]) -> tuple[Spend, ...]:
    try:
        prices = read_cost_settings().prices
    except InvalidSettings as error:
        logger.error("a turn is priced without the user's prices", error=str(error))
        prices = {}
    return cost_by_model(calls, prices)
