"""Getting what an agent does into the log: in order, in batches, and whatever is down."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from relay.settings import read_cost_settings
from relay_harness.providers.pricing import lacks_a_price, priced_by_model
from relay_platform.logging import log
from relay_proto.agents.events import AgentBusy, TurnEnded
from relay_proto.errors import AgentEnded, InvalidSettings
from relay_proto.spend import Spend, by_model
from relay_proto.streams import Event

BATCH = 100


class Journal:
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
        while batch := self._facts[:BATCH]:
            del self._facts[:BATCH]
            await self._write_batch(batch)

    async def _write_batch(self, batch: Sequence[Event]) -> None:
        """Store the events in order. A batch that fails is halved until the bad one is alone."""
        try:
            await self._store([await _with_cost(fact) for fact in batch])
        except AgentEnded:
            self._given_up()
        except Exception:
            if len(batch) == 1:
                log.exception("an agent's event could not be stored", type=batch[0].type)
                return
            middle = len(batch) // 2
            await self._write_batch(batch[:middle])
            await self._write_batch(batch[middle:])


async def _with_cost(fact: Event) -> Event:
    """Price a turn's calls, and sum them by model, which keeps the event small."""
    if not (isinstance(fact, TurnEnded | AgentBusy) and fact.spend):
        return fact
    if any(lacks_a_price(spend) or spend.estimated for spend in fact.spend):
        return fact.model_copy(update={"spend": await asyncio.to_thread(_priced, fact.spend)})
    return fact.model_copy(update={"spend": tuple(by_model(fact.spend))})


def _priced(calls: Sequence[Spend]) -> tuple[Spend, ...]:
    try:
        prices = read_cost_settings().prices
    except InvalidSettings as error:
        log.error("a turn is priced without the user's prices", error=str(error))
        prices = {}
    return priced_by_model(calls, prices)
