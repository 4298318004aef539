"""An agreed contract as an ordinary flow. All that agents wrote is its input, and stays text."""

import re
from collections.abc import Mapping
from graphlib import TopologicalSorter
from hashlib import sha256
from typing import Any, NamedTuple

from relay_flows import step
from relay_flows.define import Flow, define_flow
from relay_planning import export
from relay_planning.autopilot import pilots_missing
from relay_proto.errors import InvalidRequest, NotAuthorized
from relay_proto.relays.autopilot import Pilot
from relay_proto.relays.contract import Contract, Task
from relay_proto.relays.terms import BuilderSeat
from relay_proto.relays.views import RelayView

_PROMPT = """\
Build one task of a contract that two agents have agreed on. The owner has authorized changes to
code, and no more. The other repository is built from the same contract, so keep to its interfaces
exactly. The context, if there is one, has the reports on the tasks that this one needs. The
owner's notes are from the discussion or after it: follow those that bear on your task.

<contract>
{{input.contract}}
</contract>

<guardrails>
{{input.guardrails}}
</guardrails>

<owners_notes>
{{input.notes}}
</owners_notes>

<task>
{{input.tasks.KEY}}
</task>

Your working directory is a git worktree of that task's repository, with its earlier tasks
committed. Any other changes are from an interrupted try at this task: go on from them. Build this
task alone, and all of it, with tests for its acceptance. Do not commit, push or deploy: what you
leave here is committed for you. If you are refused a command, check your work by reading it.

Reply with the body of the commit message: what changed, and anything that you could not do."""

_COMMIT = """git log -1 --format=%B | grep -qxF "$TRAILER" && exit
git add --all
git diff --cached --quiet && TITLE="No file changed: $TITLE"
git commit -q --allow-empty --cleanup=whitespace -m "$TITLE" -m "$REPORT" -m "$TRAILER"
"""
"""It is safe to repeat. A task that came to nothing is committed too, with its agent's reasons."""


class Build(NamedTuple):
    flow: Flow
    input: dict[str, Any]
    run_id: str
    """The same for the same contract and agents, so that it is paid for once."""


def require_authorized(relay: RelayView) -> None:
    if not relay.authorizations.implement:
        wait = "" if relay.status == "agreed" else f"It is {relay.status}. Once it is agreed: "
        raise NotAuthorized(
            f"The owner has not authorized `implement`. {wait}"
            f"`relay planrelay authorize {relay.id} --implement`."
        )


def compile_build(
    relay: RelayView, contract: Contract, pilots: Mapping[BuilderSeat, Pilot]
) -> Build:
    require_authorized(relay)
    tasks = _in_order(contract, pilots)
    keys = {task.id: _key(number, task) for number, task in enumerate(tasks, start=1)}
    seats = sorted({task.agent for task in tasks})
    trees: dict[BuilderSeat, step.WorktreeFields] = {
        seat: {"repo": pilots[seat].cwd, "key": relay.builder(seat).repo} for seat in seats
    }
    # Before any cost: a worktree needs a commit to start from, and a commit needs an author.
    checks = {
        f"check-{seat}": step.script(run="git var GIT_AUTHOR_IDENT", worktree=trees[seat])
        for seat in seats
    }
    steps, last_in = dict(checks), dict[str, list[str]]()
    for task in tasks:
        key, needed = keys[task.id], [keys[id] for id in dict.fromkeys(task.depends_on)]
        after = [*last_in.get(task.repo, checks), *(f"commit-{one}" for one in needed)]
        steps[f"build-{key}"] = _build(key, pilots[task.agent], trees[task.agent], after, needed)
        steps[f"commit-{key}"] = step.script(
            run=["sh", "-ec", _COMMIT],
            depends_on=[f"build-{key}"],
            worktree=trees[task.agent],
            env={
                "TITLE": {"from": f"input.tasks.{key}.title"},
                "TRAILER": f"Relay-Task: {relay.id} {contract.hash()[:12]} {key}",
                "REPORT": {"from": f"handoff.{key}"},
            },
        )
        last_in[task.repo] = [f"commit-{key}"]
    flow = define_flow(name="planrelay-implement", version=contract.hash()[:12], steps=steps)
    run_input = {
        "contract": export.as_markdown(relay, contract, None),
        "guardrails": relay.guardrails,
        "notes": "\n\n".join(note.text for note in relay.notes if note.written_by == "owner"),
        "tasks": {keys[task.id]: task.model_dump(mode="json") for task in tasks},
    }
    return Build(flow, run_input, f"{relay.id[:8]}-{sha256(flow.spec.encode()).hexdigest()[:8]}")


def _build(
    key: str, pilot: Pilot, tree: step.WorktreeFields, after: list[str], needed: list[str]
) -> step.StepDefinition:
    fields = step.PromptFields(
        prompt=_PROMPT.replace("KEY", key),
        provider=pilot.cli,
        permission_mode="edit",
        allow_denials=True,
        worktree=tree,
        depends_on=list(dict.fromkeys(after)),
        context_from=needed,
        output={"handoff": key, "schema": str},
    )
    if pilot.model:
        fields["model"] = pilot.model
    return step.prompt(**fields)


def _in_order(contract: Contract, pilots: Mapping[BuilderSeat, Pilot]) -> list[Task]:
    if not contract.tasks:
        raise InvalidRequest("The contract has no tasks, so there is nothing to implement.")
    if missing := sorted({task.agent for task in contract.tasks} - pilots.keys()):
        raise pilots_missing(missing)
    by_id = {task.id: task for task in contract.tasks}
    order = TopologicalSorter({task.id: task.depends_on for task in contract.tasks})
    return [by_id[id] for id in order.static_order()]


def _key(number: int, task: Task) -> str:
    """An id may be any text, and a step's name may not."""
    return "_".join([f"task{number}", *re.findall("[A-Za-z0-9]+", task.id)])[:40]
