"""Plans a goal until you approve, then builds each task on a branch of its own."""

import sys

from pydantic import BaseModel, Field

from relay import define_flow, step


class Input(BaseModel):
    goal: str = Field(min_length=1, description="What to build.")
    check: str = Field(default="", description="A shell command that each branch should pass.")


class Task(BaseModel):
    id: str = Field(
        pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$",
        max_length=40,
        description="Names its branch, so no two tasks may share one.",
    )
    title: str = Field(min_length=1, description="The subject of its commit, in the imperative.")
    brief: str = Field(description="What to build, and how to tell that it is done.")
    files: list[str] = Field(description="Those that it will add or change.")


class Plan(BaseModel):
    approach: str
    assumptions: list[str]
    tasks: list[Task] = Field(min_length=1, max_length=8)


class Work(BaseModel):
    summary: str = Field(description="The body of the commit message: what changed, and why.")
    left_undone: list[str]


def python_script(script: str) -> list[str]:
    """Return the command for a script in this folder, which a step finds in RELAY_FLOW_DIR."""
    return ["sh", "-c", f'exec "$0" "$RELAY_FLOW_DIR/{script}"', sys.executable]


APPROVAL = """\
{{plan.approach}}
{{#each plan.assumptions}}
Assumes: {{this}}
{{/each}}
{{#each plan.tasks}}

{{id}}: {{title}}
{{brief}}
Files: {{files}}
{{/each}}
"""

planning = {
    "plan": step.prompt(
        prompt_file="prompts/plan.md",
        context_from=["plan?", "verdict?"],
        allow_denials=True,
        output={"handoff": "plan", "schema": Plan},
    ),
    "approve": step.ask(
        depends_on=["plan"],
        context_from=["plan"],
        message=APPROVAL,
        questions=[
            {"id": "approve", "label": "Build this plan?", "kind": "confirm"},
            {"id": "feedback", "label": "What should change?", "kind": "multiline", "default": ""},
        ],
        output={"handoff": "verdict"},
    ),
}

building = {
    "start": step.script(
        run=["git", "log", "-1", "--no-show-signature", '--format="%H"'],
        output={"handoff": "base"},
    ),
    "build": step.prompt(
        prompt_file="prompts/build.md",
        depends_on=["start"],
        context_from=["plan", "verdict"],
        permission_mode="edit",
        # The report shows what came of each task, so a refused command need not fail the step.
        allow_denials=True,
        output={"handoff": "work", "schema": Work},
    ),
    "commit": step.script(
        run=python_script("commit.py"),
        depends_on=["build"],
        env={"TITLE": {"from": "item.title"}, "SUMMARY": {"from": "handoff.work.summary"}},
    ),
    # The check comes after the commit, so that the files it leaves behind are not committed.
    "check": step.script(
        run=python_script("check.py"),
        depends_on=["commit"],
        env={
            "BASE": {"from": "handoff.base"},
            "TITLE": {"from": "item.title"},
            "WORK": {"from": "handoff.work"},
            "CHECK": {"from": "input.check"},
        },
        timeout=30 * 60,
        output={"handoff": "branch"},
    ),
}

flow = define_flow(
    name="plan-build",
    version="0.1.0",
    description="Plan, ask for approval, then build each task in its own worktree.",
    input=Input,
    steps={
        # Check this before any cost: a worktree needs a commit, and a commit needs an author.
        "can_commit": step.branch(
            run=["sh", "-c", "git rev-parse --verify HEAD && git var GIT_AUTHOR_IDENT"],
            on_exit={0: "planning", "default": "cannot_commit"},
        ),
        "planning": step.loop(
            body=planning,
            until={"from": "handoff.verdict.approve", "equals": True},
            max_iterations=5,
        ),
        "tasks": step.map(
            over="handoff.plan.tasks",
            depends_on=["planning"],
            worktree={"key": {"from": "item.id"}},
            body=building,
            output={"handoff": "branches"},
        ),
        "report": step.script(
            run=python_script("report.py"),
            depends_on=["tasks"],
            output={"artifact": "branches.md"},
            on_exit={3: "check_failed"},
        ),
        "check_failed": step.terminal(
            message="The check fails on a branch. See branches.md.", exit_code=1
        ),
        "cannot_commit": step.terminal(
            message="Run this in a git repository with a commit, and user.name and user.email set.",
            exit_code=2,
        ),
    },
)
