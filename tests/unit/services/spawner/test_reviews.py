import asyncio

from relay_proto.agents.commands import ReviewResult, TakeReview
from relay_proto.agents.values import ReviewVerdict
from relay_proto.agents.views import NextReview
from relay_proto.faults import Fault
from relay_proto.streams import Origin
from relay_spawner.agents import reviews

ORIGIN = Origin(id="1", workspace="w", actor="test")
RESULT = ReviewResult(agent_id="a", data="7")


async def take(held, verdict=None):
    answer = await held.take(ORIGIN, TakeReview(agent_id="a", verdict=verdict))
    return NextReview.model_validate_json(answer.body).review


async def test_a_review_is_handed_out_until_it_has_a_verdict():
    held = reviews.ReviewHandlers()
    waiting = asyncio.create_task(held.review(ORIGIN, RESULT))
    review = await take(held)
    assert (review.data, await take(held)) == ("7", review)

    verdict = ReviewVerdict(id=review.id, faults=[Fault(path="data", message="Too odd.")])
    assert await take(held, verdict) is None
    assert ReviewVerdict.model_validate_json((await waiting).body) == verdict


async def test_a_result_that_nobody_judges_is_accepted(monkeypatch):
    monkeypatch.setattr(reviews, "REVIEW_SECONDS", 0)
    answer = await reviews.ReviewHandlers().review(ORIGIN, RESULT)
    assert ReviewVerdict.model_validate_json(answer.body).faults == ()
