"""Holds agents' results until the programs that spawned them have given their verdicts."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from relay_platform.log.stores import Answer
from relay_platform.tasks import until_set
from relay_proto.agents.reviews import (
    REVIEW_SECONDS,
    NextReview,
    Review,
    ReviewResult,
    TakeReview,
    Verdict,
)
from relay_proto.streams import Origin, new_id

POLL_SECONDS = 1.5
"""Under the bus's timeout."""


@dataclass
class _Queue:
    """One agent's results that lack a verdict. It lasts only while a request uses it."""

    waiting: dict[str, tuple[Review, asyncio.Future[Verdict]]] = field(default_factory=dict)
    grown: asyncio.Event = field(default_factory=asyncio.Event)


class Reviews:
    def __init__(self) -> None:
        self._queues: WeakValueDictionary[tuple[str, str], _Queue] = WeakValueDictionary()

    async def review(self, origin: Origin, command: ReviewResult) -> Answer:
        queue = self._queues.setdefault((origin.workspace, command.agent_id), _Queue())
        review, judged = Review(id=new_id(), data=command.data), asyncio.Future[Verdict]()
        queue.waiting[review.id] = (review, judged)
        queue.grown.set()
        verdict = Verdict(id=review.id)
        try:
            with suppress(TimeoutError):
                verdict = await asyncio.wait_for(judged, REVIEW_SECONDS)
        finally:
            queue.waiting.pop(review.id, None)
        return Answer.of(verdict)

    async def take(self, origin: Origin, command: TakeReview) -> Answer:
        """A review is handed out until it has a verdict, so a lost answer loses none."""
        queue = self._queues.setdefault((origin.workspace, command.agent_id), _Queue())
        if command.verdict and command.verdict.id in queue.waiting:
            _, judged = queue.waiting.pop(command.verdict.id)
            if not judged.done():
                judged.set_result(command.verdict)
        if not (queue.waiting or command.verdict):
            await until_set(queue.grown, POLL_SECONDS)
        return Answer.of(NextReview(review=next((r for r, _ in queue.waiting.values()), None)))
