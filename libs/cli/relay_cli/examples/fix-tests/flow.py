"""Lets an agent fix the code, and runs the tests after each try, until they pass."""

import sys

from pydantic import BaseModel, Field

from relay import define_flow, step

ROUNDS = 5
TEST_SECONDS = 30 * 60


class Input(BaseModel):
    command: str = Field(min_length=1, description="The shell command that runs the tests.")


class Fix(BaseModel):
    cause: str = Field(description="Why the tests fail.")
    changes: list[str] = Field(description="Each file changed in any round so far, and why.")
    ruled_out: list[str] = Field(description="What any round so far has tried in vain.")
    stuck: bool = Field(description="True if only a person can get further.")


def python_script(script: str) -> list[str]:
    """Return the command for a script in this folder, which a step finds in RELAY_FLOW_DIR."""
    return ["sh", "-c", f'exec "$0" "$RELAY_FLOW_DIR/{script}"', sys.executable]


def run_tests(handoff: str, **options):
    """Return a step that runs the tests, and exits with 3 if they fail."""
    return step.script(
        run=python_script("run_tests.py"),
        env={"COMMAND": {"from": "input.command"}},
        timeout=TEST_SECONDS,
        output={"handoff": handoff},
        **options,
    )


flow = define_flow(
    name="fix-tests",
    version="0.1.0",
    description="Fix the code until the tests pass.",
    input=Input,
    steps={
        "baseline": run_tests("first_run", on_exit={0: "nothing_to_fix", 3: "repair"}),
        "repair": step.loop(
            body={
                "fix": step.prompt(
                    prompt_file="prompts/fix.md",
                    context_from=["first_run", "last_run?", "fix?"],
                    permission_mode="edit",
                    # The tests judge the work, so a refused command need not fail the step.
                    allow_denials=True,
                    output={"handoff": "fix", "schema": Fix},
                ),
                "is_stuck": step.branch(
                    run=["sh", "-c", 'test "$STUCK" = true'],
                    env={"STUCK": {"from": "handoff.fix.stuck"}},
                    depends_on=["fix"],
                    on_exit={0: "give_up", 1: "test"},
                ),
                "give_up": step.terminal(
                    message="The agent needs a person. `relay logs` has its reasons.", exit_code=1
                ),
                "test": run_tests("last_run", on_exit={3: "continue"}),
            },
            until={"from": "handoff.last_run.passed", "equals": True},
            max_iterations=ROUNDS,
        ),
        "fixed": step.terminal(
            depends_on=["repair"], message="The tests pass. Read the diff before you commit it."
        ),
        "nothing_to_fix": step.terminal(message="The tests pass already."),
    },
)
