"""What the scripted model has Claude Code and Codex say and do, from `setup` to two branches."""

import json
import os
from contextlib import contextmanager

from relay_proto.planrelay.contract import Contract
from tests.support.planrelay import A, B, contract, interface, task
from tests.support.real_agents import scripted, vendor

TURNS = [
    {
        "message": "orders.py returns every order at once. I propose pages of 20, by offset.",
        "questions": ["Does the list ever jump to a page?"],
    },
    {
        "message": "Offsets would repeat rows: list.js appends while new orders come in.",
        "answers": [{"question_id": "Q1", "text": "No, it only scrolls."}],
    },
    {"message": "A cursor then: {orders, next}, with next null at the end.", "converged": True},
    {"message": "list.js can follow next.", "converged": True},
]
OBJECTION = "T2 does not say what happens at the last page."
PAGE = {"type": "object", "required": ["orders", "next"]}
FIRST, SECOND = (
    contract(
        interfaces=[interface(PAGE, {"orders": [7], "next": None})],
        tasks=[
            task("T1", A, title="Return orders in pages"),
            task("T2", B, title="Load orders page by page", depends_on=["T1"], acceptance=checks),
        ],
        coverage={"R1": ["D1", "I1"], "R2": ["I1"]},
    )
    for checks in ([], ["It stops when next is null."])
)
PATCH = "*** Begin Patch\n*** Add File: pages.js\n+export const more = (page) => page.next;\n*** End Patch\n"  # noqa: E501


def built(report):
    return json.dumps({"done": True, "report": report})


def rules(**before_the_second_turn):
    claude, codex = vendor("claude").mcp_rule, vendor("codex").mcp_rule
    first, second = (Contract(**draft).hash() for draft in (FIRST, SECOND))
    turns = [
        (codex if number % 2 == 0 else claude)(
            f"Turn {number} of", "submit_turn", {"turn": number, **turn}
        )
        | (before_the_second_turn if number == 2 else {})
        for number, turn in enumerate(TURNS, start=1)
    ]
    write = {"file_path": "pages.py", "content": "PAGE_SIZE = 20\n"}
    rejection = {"hash": first, "accept": False, "objections": [OBJECTION]}
    return [
        {"contains": "<task>", "tool": "Write", "arguments": write},
        {"contains": "File created", "text": built("Pages have 20 orders.")},
        vendor("codex").tool_rule("<task>", "apply_patch", PATCH),
        {"contains": "Script completed", "text": built("It follows next.")},
        *(call("Call `get_task`", "get_task", {}) for call in (claude, codex)),
        *turns,
        claude("is not mapped", "submit_contract", FIRST),
        claude("You write the contract", "preflight_contract", FIRST | {"coverage": {}}),
        claude("Revision 1 was rejected", "submit_contract", SECOND),
        codex("Revision 1 of the contract waits", "review_contract", rejection),
        codex(
            "Revision 2 of the contract waits", "review_contract", {"hash": second, "accept": True}
        ),
    ]


@contextmanager
def scripted_relay(scratch, project, **held):
    git = {name: value for name, value in os.environ.items() if name.startswith("GIT_")}
    with scripted(scratch, project, "claude", "codex") as (model, _):
        os.environ.update(git)
        model.set_rules(rules(**held))
        yield model
