"""What the owner writes to create a Relay."""

from typing import Annotated

from pydantic import Field

from relay_proto.fields import Definition
from relay_proto.planrelay.values import (
    BuilderSeat,
    Characters,
    ClientName,
    Requirement,
    ShortName,
    trimmed,
)

SHORTEST_REQUIREMENT = 4
READ_ONLY = (
    "Until the owner authorizes more, only read your repository: change no file, and do not "
    "commit, push or deploy."
)


class Builder(Definition):
    name: ShortName
    repo: Annotated[str, Characters(1, 120)]
    """Each of its tasks must name exactly this."""
    client: ClientName = ""
    """Such as Claude Code or Cursor. It selects the MCP snippet in its instructions."""


class Moderator(Definition):
    name: ShortName
    client: ClientName = ""


class Topic(Definition):
    title: Annotated[str, Characters(1, 200)]
    objective: Annotated[str, Characters(1, 8000)]
    questions_to_settle: Annotated[str, Characters(0, 8000)] = ""
    """One a line."""
    round_limit: Annotated[int, Field(ge=1, le=50, strict=True)] = 5


class Pairing(Topic):
    """All that a template keeps."""

    agent_a: Builder
    agent_b: Builder

    def builder(self, seat: BuilderSeat) -> Builder:
        return self.agent_a if seat == "agent_a" else self.agent_b


class RelaySetup(Pairing):
    max_questions_per_turn: Annotated[int, Field(ge=0, le=5, strict=True)] = 2
    guardrails: Annotated[str, Characters(0, 8000)] = READ_ONLY
    """Shown to both agents, and not enforced."""
    moderator: Moderator | None = None
    contract_author: BuilderSeat = "agent_a"


def requirements_of(topic: Topic) -> list[Requirement]:
    lines = map(trimmed, topic.questions_to_settle.split("\n"))
    texts = [topic.objective, *(line for line in lines if len(line) >= SHORTEST_REQUIREMENT)]
    return [Requirement(id=f"R{n}", text=text) for n, text in enumerate(texts, start=1)]
