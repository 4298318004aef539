"""Surveys the repository that it runs in, and writes a report. It changes no file."""

import sys

from pydantic import BaseModel, Field

from relay import define_flow, step


class Input(BaseModel):
    commits: int = Field(default=500, gt=0, description="How much of the history to read.")
    scripted: bool = Field(default=False, description="Say that no model wrote the advice.")


class Advice(BaseModel):
    steps: list[str] = Field(min_length=1, max_length=5)


def python_script(script: str, *arguments: str) -> list[str]:
    """Return the command for a script in this folder, which a step finds in RELAY_FLOW_DIR."""
    return ["sh", "-c", f'exec "$0" "$RELAY_FLOW_DIR/{script}" "$@"', sys.executable, *arguments]


flow = define_flow(
    name="repo-report",
    version="1.0.0",
    description="Find where a repository is big, busy and unfinished.",
    input=Input,
    steps={
        "inspect": step.parallel(branches=["sizes", "todos", "basics"]),
        "sizes": step.script(run=python_script("survey.py", "sizes"), output={"handoff": "sizes"}),
        "todos": step.script(run=python_script("survey.py", "todos"), output={"handoff": "todos"}),
        "basics": step.script(
            run=python_script("survey.py", "basics"), output={"handoff": "basics"}
        ),
        "has_history": step.branch(
            run=["sh", "-c", "git rev-parse --verify --quiet HEAD"],
            on_exit={0: "hotspots", "default": "continue"},
        ),
        "hotspots": step.script(
            run=python_script("survey.py", "hotspots"),
            env={"COMMITS": {"from": "input.commits"}},
            output={"handoff": "hotspots"},
        ),
        "advise": step.prompt(
            prompt_file="prompts/advise.md",
            depends_on=["inspect", "hotspots"],
            context_from=["sizes", "todos", "basics", "hotspots?"],
            output={"handoff": "advice", "schema": Advice},
        ),
        "report": step.script(
            run=python_script("report.py"), depends_on=["advise"], output={"artifact": "report.md"}
        ),
        "done": step.terminal(depends_on=["report"], message="The report is ready."),
    },
)
