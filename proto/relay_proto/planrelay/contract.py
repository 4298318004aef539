"""What the two agents agree on."""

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
    id: ItemId
    text: Statement
    rationale: Detail = Field(default="", description="Why, and what was turned down.")


class Interface(InputModel):
    id: ItemId
    provider: Detail = Field(default="", description="Who offers it: agent_a or agent_b.")
    consumer: Detail = Field(default="", description="Who uses it.")
    description: Detail = ""
    json_schema: JsonSchema | None = Field(
        default=None, alias="schema", description="A JSON Schema, with no outside $ref."
    )
    example: Any = Field(
        default=None,
        description="Any JSON that fits the schema. For none, leave it out: null is checked too.",
        exclude_if=lambda example: example is None,  # So what was read can be submitted again.
    )


class Task(InputModel):
    id: ItemId
    agent: BuilderSeat
    repo: Text = Field(description="Exactly the repo of that agent.")
    title: Statement
    depends_on: Texts = Field(default=(), description="The ids of tasks to finish first.")
    acceptance: tuple[Statement, ...] = Field(default=(), description="How to tell it is done.")


class Contract(InputModel):
    summary: Statement
    decisions: tuple[Decision, ...] = Field(default=(), max_length=MAX_ITEMS)
    interfaces: tuple[Interface, ...] = Field(default=(), max_length=MAX_ITEMS)
    tasks: tuple[Task, ...] = Field(default=(), max_length=MAX_ITEMS)
    risks: tuple[Statement, ...] = Field(default=(), max_length=MAX_ITEMS)
    coverage: dict[str, Texts] = Field(
        default={},
        description="For each requirement's id, the ids of the items that settle it.",
    )

    def hash(self) -> str:
        """The order of keys changes nothing, and nor does a default that is spelled out."""
        fields = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return sha256(fields.encode()).hexdigest()
