"""Outlines a topic, then writes it up."""

from pydantic import BaseModel, Field

from relay import define_flow, step


class Input(BaseModel):
    topic: str = Field(description="What to explain.")


class Outline(BaseModel):
    points: list[str] = Field(min_length=1, max_length=5)


flow = define_flow(
    name="starter",
    version="0.1.0",
    description="Outline a topic, then write it up.",
    input=Input,
    steps={
        "outline": step.prompt(
            prompt_file="prompts/outline.md", output={"handoff": "outline", "schema": Outline}
        ),
        "write": step.prompt(
            prompt_file="prompts/write.md",
            depends_on=["outline"],
            context_from=["outline"],
            output={"artifact": "note.md"},
        ),
    },
)
