"""Runs the validators of a result's type on each result that an agent submits."""

import asyncio
from typing import TYPE_CHECKING

from relay.agents.client import AgentClient
from relay_proto.agents.reviews import Review, Verdict
from relay_proto.errors import Fault, RelayError, Unavailable

if TYPE_CHECKING:
    from relay_flows.schemas.value_type import Typed

RETRY_SECONDS = 0.5


async def review_results(agents: AgentClient, agent_id: str, typed: "Typed") -> None:
    """Judge the agent's results until it ends, so that a refusal goes back to the agent."""
    verdict = None
    while True:
        try:
            review = await agents.next_review(agent_id, verdict)
        except Unavailable:
            await asyncio.sleep(RETRY_SECONDS)
        except RelayError:  # The agent has ended, or this program may no longer reach it.
            return
        else:
            verdict = _judge(review, typed) if review else None


def _judge(review: Review, typed: "Typed") -> Verdict:
    try:
        faults = typed.refusals(review.data, "data")
    except Exception as error:
        faults = [Fault(path="data", message=f"A validator raised {type(error).__name__}: {error}")]
    return Verdict(id=review.id, faults=tuple(faults))
