"""Holds agents' results until the programs that spawned them have given their verdicts."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from relay_platform.log.stores import EncodedAnswer
from relay_platform.tasks import wait_for_signal
from relay_proto.agents.commands import ReviewResult, TakeReview
from relay_proto.agents.values import REVIEW_SECONDS, ReviewVerdict
from relay_proto.agents.views import NextReview, PendingReview
from relay_proto.streams import Origin, new_id

POLL_SECONDS = 1.5
"""Under the bus's timeout."""


@dataclass
class _ReviewQueue:
    """One agent's results that lack a verdict. It lasts only while a request uses it."""

    waiting: dict[str, tuple[PendingReview, asyncio.Future[ReviewVerdict]]] = field(
        default_factory=dict
    )
    grown: asyncio.Event = field(default_factory=asyncio.Event)


class ReviewHandlers:
    def __init__(self) -> None:
        self._queues: WeakValueDictionary[tuple[str, str], _ReviewQueue] = WeakValueDictionary()

    async def review(self, origin: Origin, command: ReviewResult) -> EncodedAnswer:
        queue = self._queues.setdefault((origin.workspace, command.agent_id), _ReviewQueue())
        review, judged = (
            PendingReview(id=new_id(), data=command.data),
            asyncio.Future[ReviewVerdict](),
        )
        queue.waiting[review.id] = (review, judged)
        queue.grown.set()
        verdict = ReviewVerdict(id=review.id)
        try:
            with suppress(TimeoutError):
                verdict = await asyncio.wait_for(judged, REVIEW_SECONDS)
        finally:
            queue.waiting.pop(review.id, None)
        return EncodedAnswer.of(verdict)

    async def take(self, origin: Origin, command: TakeReview) -> EncodedAnswer:
        """A review is handed out until it has a verdict, so a lost answer loses none."""
        queue = self._queues.setdefault((origin.workspace, command.agent_id), _ReviewQueue())
        if command.verdict and command.verdict.id in queue.waiting:
            _, judged = queue.waiting.pop(command.verdict.id)
            if not judged.done():
                judged.set_result(command.verdict)
        if not (queue.waiting or command.verdict):
            await wait_for_signal(queue.grown, POLL_SECONDS)
        return EncodedAnswer.of(
            NextReview(review=next((r for r, _ in queue.waiting.values()), None))
        )
