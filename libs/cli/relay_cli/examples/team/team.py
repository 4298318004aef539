"""Claude plans, Codex builds and a second Claude reviews, on a branch of their own.

Run it in a git repository:  python team.py "Add a --json flag"
"""

import asyncio
import secrets
import sys

from pydantic import BaseModel

from relay import AgentRelay, RelayError

PLAN_SECONDS = 15 * 60
BUILD_SECONDS = 60 * 60

PLAN = """Plan this change: {goal}
Read the code first. Submit a few steps that each name their files, and say how to test them.
Afterwards Builder may ask you questions."""

BUILD = """Make this change: {goal}
{steps}
Ask Planner if a step is unclear. When the tests pass, tell Reviewer which files you changed, and
end your turn. If Reviewer asks for changes, make them and say so."""

REVIEW = """Builder is making this change: {goal}
End your turn now: Builder will write when it is ready. Then read the changed files. If something is
wrong, tell Builder what and where, and end your turn. Submit your verdict once you approve, or
after the third review."""


class Plan(BaseModel):
    steps: list[str]


class Verdict(BaseModel):
    approved: bool
    notes: list[str]


def print_message(message) -> None:
    print(f"{message.sender} → {message.to}: {message.text}")


def print_blocked(agent) -> None:
    print(f"Answer it: relay attach {agent.name}")


async def main(goal: str, billing: str = "subscription") -> bool:
    """Have the team make the change, and return whether the reviewer approved it."""
    shared = {
        "worktree": {"key": secrets.token_hex(4)},  # Agents with the same key share a worktree.
        "trust_cwd": True,  # The worktree holds your own commit, so they may trust it.
        "billing": billing,
        "runtime": "headless",
        "restart": {"max": 2},
    }

    async with AgentRelay(channels=["team"]) as relay:
        relay.add_listener("message", print_message)
        relay.add_listener("agent_blocked", print_blocked)

        planner = await relay.spawn_agent(
            name="Planner",
            cli="claude",
            permission_mode="read-only",
            task=PLAN.format(goal=goal),
            result={"schema": Plan},
            **shared,
        )
        plan = (await planner.wait_for_result(PLAN_SECONDS)).data
        steps = "\n".join(f"{number}. {step}" for number, step in enumerate(plan.steps, start=1))
        print(steps)

        reviewer = await relay.spawn_agent(
            name="Reviewer",
            cli="claude",
            permission_mode="read-only",
            task=REVIEW.format(goal=goal),
            result={"schema": Verdict},
            **shared,
        )
        builder = await relay.spawn_agent(
            name="Builder",
            cli="codex",
            permission_mode="edit",
            task=BUILD.format(goal=goal, steps=steps),
            **shared,
        )
        verdict = (await reviewer.wait_for_result(BUILD_SECONDS)).data
        work = await builder.refresh()

    print("Approved." if verdict.approved else "Not approved.", *verdict.notes, sep="\n- ")
    print(f"The work is in {work.cwd}, on the branch {work.branch}.")
    return verdict.approved


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        approved = asyncio.run(main(sys.argv[1]))
    except (RelayError, TimeoutError) as error:
        sys.exit(f"error: {error}")
    sys.exit(0 if approved else 1)
