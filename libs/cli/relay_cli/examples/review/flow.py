"""Reviews a diff from several angles at once, then checks and merges the findings."""

import sys
from typing import Literal

from pydantic import BaseModel, Field

from relay import define_flow, step


class Input(BaseModel):
    base: str = Field(
        default="HEAD", description="Review all since the work left this branch or commit."
    )
    angles: list[str] = Field(
        default=["correctness", "security", "tests", "design"],
        min_length=1,
        description="Each gets a reviewer of its own.",
    )


class Finding(BaseModel):
    severity: Literal["blocker", "should-fix", "minor"]
    file: str = Field(description="Its path from the top of the repository.")
    line: int | None = Field(default=None, description="In the file as it is now.")
    title: str = Field(description="What is wrong, in one line.")
    evidence: str = Field(description="The input or state that shows it, and what then happens.")
    fix: str = Field(description="The smallest change that mends it.")


class Findings(BaseModel):
    angle: str
    findings: list[Finding]


class Review(BaseModel):
    summary: str
    findings: list[Finding]
    dismissed: list[str] = Field(description="Each finding that did not hold, and why.")


def python_script(script: str) -> list[str]:
    """Return the command for a script in this folder, which a step finds in RELAY_FLOW_DIR."""
    return ["sh", "-c", f'exec "$0" "$RELAY_FLOW_DIR/{script}"', sys.executable]


# The agents are read-only. One that is refused a command can still review by reading.
flow = define_flow(
    name="review",
    version="0.1.0",
    description="Review a diff from several angles, and merge the findings.",
    input=Input,
    steps={
        "diff": step.script(
            run=python_script("diff.py"),
            env={"BASE": {"from": "input.base"}},
            output={"handoff": "change"},
            on_exit={3: "no_change"},
        ),
        "angles": step.map(
            over="input.angles",
            depends_on=["diff"],
            body={
                "inspect": step.prompt(
                    prompt_file="prompts/inspect.md",
                    context_from=["change"],
                    allow_denials=True,
                    output={"handoff": "found", "schema": Findings},
                ),
            },
            output={"handoff": "reviews"},
        ),
        "merge": step.prompt(
            prompt_file="prompts/merge.md",
            depends_on=["angles"],
            context_from=["change", "reviews"],
            allow_denials=True,
            output={"handoff": "review", "schema": Review},
        ),
        "report": step.script(
            run=python_script("report.py"),
            depends_on=["merge"],
            output={"artifact": "review.md"},
            on_exit={3: "blocked"},
        ),
        "blocked": step.terminal(message="The change has a blocker. See review.md.", exit_code=1),
        "no_change": step.terminal(message="Nothing to review. For a branch, try --base main."),
    },
)
