"""Holds agents' results until the programs that spawned them have given their verdicts.

A program's validators run in that program, and not on the stack. The gateway sends a submitted
result here, and the program polls for it and answers with a verdict. Nothing here is stored.
"""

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
"""How long a poll waits for a result to review. It must be under the bus's timeout."""


@dataclass
class _ReviewQueue:
    """One agent's results that lack a verdict. The queue lasts only while a request uses it."""

    waiting: dict[str, tuple[PendingReview, asyncio.Future[ReviewVerdict]]] = field(
        default_factory=dict
    )
    grown: asyncio.Event = field(default_factory=asyncio.Event)


class ReviewHandlers:
    """Brings each submitted result together with the poll of the program that reviews it."""

    def __init__(self) -> None:
        self._queues: WeakValueDictionary[tuple[str, str], _ReviewQueue] = WeakValueDictionary()

    async def review(self, origin: Origin, command: ReviewResult) -> EncodedAnswer:
        """Wait for the verdict on a result. If none comes in time, the result is accepted."""
        queue = self._queues.setdefault((origin.workspace, command.agent_id), _ReviewQueue())
        review = PendingReview(id=new_id(), data=command.data)
        judged = asyncio.Future[ReviewVerdict]()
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
        """Take the program's last verdict, if any, and answer with the next result to review.

        A result is handed out until it has a verdict, so a lost answer loses no review.
        """
        queue = self._queues.setdefault((origin.workspace, command.agent_id), _ReviewQueue())
        if command.verdict and command.verdict.id in queue.waiting:
            _, judged = queue.waiting.pop(command.verdict.id)
            if not judged.done():
                judged.set_result(command.verdict)
        if not (queue.waiting or command.verdict):
            await wait_for_signal(queue.grown, POLL_SECONDS)
        oldest = next((review for review, _ in queue.waiting.values()), None)
        return EncodedAnswer.of(NextReview(review=oldest))
