"""The contract that a Relay's two builders agree on.

Models write it through an MCP tool, whose schema shows them each field's `description`.
"""

import json
from hashlib import sha256
from typing import Annotated, Any

from pydantic import Field

from relay_proto.fields import InputModel, JsonSchema, Label, Text, Texts
from relay_proto.planrelay.values import BuilderSeat, TrimmedText

MAX_ITEMS = 200
Statement = Annotated[str, TrimmedText(1, 8000)]
Detail = Annotated[str, TrimmedText(0, 8000)]
ItemId = Annotated[Label, Field(description="Unique in the contract, such as D1, I1 or T1.")]


class Decision(InputModel):
    """Something that the builders have decided."""

    id: ItemId
    text: Statement
    """What was decided."""
    rationale: Detail = Field(default="", description="Why, and what was turned down.")


class Interface(InputModel):
    """Something that one builder offers and the other uses, such as a route or an event."""

    id: ItemId
    provider: Detail = Field(default="", description="Who offers it: agent_a or agent_b.")
    consumer: Detail = Field(default="", description="Who uses it.")
    description: Detail = ""
    """What it is, and how it behaves."""
    json_schema: JsonSchema | None = Field(
        default=None, alias="schema", description="A JSON Schema, with no outside $ref."
    )
    example: Any = Field(
        default=None,
        description="Any JSON that fits the schema. For none, leave it out: null is checked too.",
        exclude_if=lambda example: example is None,  # So what was read can be submitted again.
    )


class Task(InputModel):
    """A piece of work for one builder, in its repository."""

    id: ItemId
    agent: BuilderSeat
    """The builder that does it."""
    repo: Text = Field(description="Exactly the repo of that agent.")
    title: Statement
    """What to do."""
    depends_on: Texts = Field(default=(), description="The ids of tasks to finish first.")
    acceptance: tuple[Statement, ...] = Field(default=(), description="How to tell it is done.")


class Contract(InputModel):
    """What two builders agree on: decisions, interfaces and tasks that settle every requirement."""

    summary: Statement
    """The agreement, in brief."""
    decisions: tuple[Decision, ...] = Field(default=(), max_length=MAX_ITEMS)
    """What was decided, and why."""
    interfaces: tuple[Interface, ...] = Field(default=(), max_length=MAX_ITEMS)
    """What each builder offers the other."""
    tasks: tuple[Task, ...] = Field(default=(), max_length=MAX_ITEMS)
    """The work that follows."""
    risks: tuple[Statement, ...] = Field(default=(), max_length=MAX_ITEMS)
    """What may go wrong."""
    coverage: dict[str, Texts] = Field(
        default={},
        description="For each requirement's id, the ids of the items that settle it.",
    )

    def hash(self) -> str:
        """Return the SHA-256 that names this contract.

        The order of keys changes nothing, and nor does a default that is spelled out.
        """
        fields = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return sha256(fields.encode()).hexdigest()
