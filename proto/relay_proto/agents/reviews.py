"""Lets the program that spawned an agent judge each result before it is stored.

Only that program has the validators of the result's type. The two meet at the agent's spawner.
"""

from pydantic import Field

from relay_proto import subjects
from relay_proto.agents.commands import AgentCommand
from relay_proto.errors import Fault
from relay_proto.fields import Definition
from relay_proto.model import Model

REVIEW_SECONDS = 20
"""How long a result waits for its verdict. The program may have ended, so it is then accepted."""


class Verdict(Definition):
    id: str = Field(max_length=64)
    """Of the review."""
    faults: tuple[Fault, ...] = Field(default=(), max_length=100)
    """They go back to the agent. With none, the result is accepted."""


class ReviewRequest(Definition):
    verdict: Verdict | None = None
    """On the review that the last answer held."""


class Review(Model):
    id: str
    data: str
    """The result, as JSON text."""


class NextReview(Model):
    review: Review | None = None


class ReviewResult(AgentCommand[Verdict]):
    """Wait for the verdict on a result."""

    subject = subjects.node("{node}", "review_result")
    timeout_seconds = REVIEW_SECONDS + 3
    data: str


class TakeReview(AgentCommand[NextReview]):
    """Give a verdict, and wait a moment for the next result that needs one."""

    subject = subjects.node("{node}", "take_review")
    verdict: Verdict | None = None
