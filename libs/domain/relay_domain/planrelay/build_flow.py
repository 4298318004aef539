"""Compiles an agreed contract into an ordinary flow, for `relay planrelay implement`.

Each task becomes a prompt step that builds it and a script step that commits it. Everything that
agents wrote goes into the run's input, so it is never read as a template or a command.
"""

import re
from collections.abc import Mapping
from graphlib import TopologicalSorter
from hashlib import sha256
from typing import Any, NamedTuple

from relay_domain.planrelay import export
from relay_domain.planrelay.autopilot import missing_pilots_error
from relay_domain.planrelay.state import Relay
from relay_flows import step
from relay_flows.definition import Flow, define_flow
from relay_proto.errors import InvalidRequest, NotAuthorized
from relay_proto.planrelay.contract import Contract, Task
from relay_proto.planrelay.values import SHORT_HASH_LENGTH, BuilderSeat, Pilot
from relay_proto.planrelay.views import RelayView
from relay_proto.runs.events import RunStarted

BUILD_FLOW = "planrelay-implement"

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

Set `done` to true only if you have built all of the task. If you could not, set it to false, and
say why in `report`. Otherwise `report` is the body of the commit message: what changed."""

_REPORT_SCHEMA = {
    "type": "object",
    "properties": {"done": {"type": "boolean"}, "report": {"type": "string"}},
    "required": ["done", "report"],
    "additionalProperties": False,
}

_PRINT_HEAD = 'printf %s "$(git rev-parse HEAD)"'
_CHECK_SCRIPT = f"git var GIT_AUTHOR_IDENT >/dev/null\n{_PRINT_HEAD}"
"""Runs before any cost: a worktree needs a commit to start from, and a commit needs an author."""

_COMMIT_SCRIPT = f"""refuse() {{
    printf '%s\\n' "Its report: $REPORT" "$1" >&2
    echo "For another try: relay fork $RELAY_RUN_ID --from $BUILD_STEP" >&2
    exit 1
}}
if ! git log -1 --format=%B | grep -qxF "$TRAILER"; then
    [ "$DONE" = true ] || refuse "The agent says that it could not build this task."
    git add --all
    git diff --cached --quiet "$BASE" && refuse "The agent changed no file for this task."
    git commit -q --allow-empty --cleanup=whitespace -m "$TITLE" -m "$REPORT" -m "$TRAILER" >&2
fi
{_PRINT_HEAD}
"""
"""Commits a task, or fails if it was not built. It is safe to repeat.

Changes are counted from the commit before the task, since an agent may have made commits itself.
"""


class Build(NamedTuple):
    """A flow that builds a contract, with the input and the id of its run."""

    flow: Flow
    input: dict[str, Any]
    run_id: str
    """The same for the same contract and agents, so that a build is paid for once."""


class BuildOrigin(NamedTuple):
    """The Relay and the contract that a run builds. It is stored as the flow's version."""

    relay_id: str
    short_hash: str

    def __str__(self) -> str:
        return f"{self.relay_id}-{self.short_hash}"

    @staticmethod
    def of(started: RunStarted) -> "BuildOrigin | None":
        """Read the origin from a run's first event. Return None if the run is not a build."""
        found = re.fullmatch("([0-9a-f]+)-([0-9a-f]+)", started.flow_version)
        return BuildOrigin(*found.groups()) if found and started.flow_name == BUILD_FLOW else None

    def why_withdrawn(self, relay: Relay | None) -> str | None:
        """Return why the build may not go on, or None if it is still authorized."""
        if not relay:  # The flow was started by hand, in another workspace.
            return None
        if relay.status != "agreed":
            return f"Relay {self.relay_id} is {relay.status}, so its agreement does not stand."
        if not relay.revisions[-1].hash.startswith(self.short_hash):
            return f"Relay {self.relay_id} has agreed on another contract."
        if not relay.authorizations.implement:
            return f"The owner has withdrawn `implement` from Relay {self.relay_id}."
        return None


def require_authorized(relay: RelayView) -> None:
    """Raise `NotAuthorized` unless the owner has authorized `implement`."""
    if not relay.authorizations.implement:
        wait = "" if relay.status == "agreed" else f"It is {relay.status}. Once it is agreed: "
        raise NotAuthorized(
            f"The owner has not authorized `implement`. {wait}"
            f"`relay planrelay authorize {relay.id} --implement`."
        )


def compile_build(
    relay: RelayView, contract: Contract, pilots: Mapping[BuilderSeat, Pilot]
) -> Build:
    """Return the flow that builds the contract's tasks, one at a time in each repository."""
    require_authorized(relay)
    tasks = _tasks_in_order(contract, pilots)
    keys = {task.id: _task_key(number, task) for number, task in enumerate(tasks, start=1)}
    seats = sorted({task.agent for task in tasks})
    worktrees: dict[BuilderSeat, step.WorktreeFields] = {
        seat: {"repo": pilots[seat].cwd, "key": relay.builder(seat).repo} for seat in seats
    }
    build_origin = BuildOrigin(relay.id, contract.hash()[:SHORT_HASH_LENGTH])
    heads = {seat: f"head_{seat}" for seat in seats}
    checks = {
        f"check-{seat}": step.script(
            run=["sh", "-ec", _CHECK_SCRIPT],
            worktree=worktrees[seat],
            output={"handoff": heads[seat], "schema": str},
        )
        for seat in seats
    }
    steps = dict(checks)
    last_in: dict[str, list[str]] = {}  # For each repository, its latest commit step.
    head_in: dict[str, str] = {}  # For each repository, the handoff with its latest commit.
    for task in tasks:
        key = keys[task.id]
        needed = [keys[id] for id in dict.fromkeys(task.depends_on)]
        after = [
            *last_in.get(task.repo, checks),
            *(f"commit-{needed_key}" for needed_key in needed),
        ]
        base = head_in.get(task.repo, heads[task.agent])
        steps[f"build-{key}"] = _build_step(
            key, pilots[task.agent], worktrees[task.agent], after, needed
        )
        steps[f"commit-{key}"] = _commit_step(key, build_origin, worktrees[task.agent], base)
        last_in[task.repo] = [f"commit-{key}"]
        head_in[task.repo] = f"head_{key}"
    flow = define_flow(name=BUILD_FLOW, version=str(build_origin), steps=steps)
    run_input = {
        "contract": export.as_markdown(relay, contract, None),
        "guardrails": relay.guardrails,
        "notes": "\n\n".join(note.text for note in relay.notes if note.written_by == "owner"),
        "tasks": {keys[task.id]: task.model_dump(mode="json") for task in tasks},
    }
    return Build(flow, run_input, f"{relay.id[:8]}-{sha256(flow.spec.encode()).hexdigest()[:8]}")


def _build_step(
    key: str, pilot: Pilot, worktree: step.WorktreeFields, after: list[str], needed: list[str]
) -> step.StepDefinition:
    fields = step.PromptFields(
        prompt=_PROMPT.replace("KEY", key),
        provider=pilot.cli,
        permission_mode="edit",
        allow_denials=True,
        worktree=worktree,
        depends_on=list(dict.fromkeys(after)),
        context_from=needed,
        output={"handoff": key, "schema": _REPORT_SCHEMA},
        max_retries=1,  # Work that is paid for must not be lost to a reply in the wrong form.
    )
    if pilot.model:
        fields["model"] = pilot.model
    return step.prompt(**fields)


def _commit_step(
    key: str, build_origin: BuildOrigin, worktree: step.WorktreeFields, base: str
) -> step.StepDefinition:
    """Return the step that commits a task. `base` is the handoff with the commit before it."""
    return step.script(
        run=["sh", "-ec", _COMMIT_SCRIPT],
        depends_on=[f"build-{key}"],
        worktree=worktree,
        env={
            "TITLE": {"from": f"input.tasks.{key}.title"},
            "TRAILER": f"Relay-Task: {build_origin.relay_id} {build_origin.short_hash} {key}",
            "DONE": {"from": f"handoff.{key}.done"},
            "REPORT": {"from": f"handoff.{key}.report"},
            "BASE": {"from": f"handoff.{base}"},
            "BUILD_STEP": f"build-{key}",
        },
        output={"handoff": f"head_{key}", "schema": str},
    )


def _tasks_in_order(contract: Contract, pilots: Mapping[BuilderSeat, Pilot]) -> list[Task]:
    if not contract.tasks:
        raise InvalidRequest("The contract has no tasks, so there is nothing to implement.")
    if missing := sorted({task.agent for task in contract.tasks} - pilots.keys()):
        raise missing_pilots_error(missing)
    by_id = {task.id: task for task in contract.tasks}
    order = TopologicalSorter({task.id: task.depends_on for task in contract.tasks})
    return [by_id[id] for id in order.static_order()]


def _task_key(number: int, task: Task) -> str:
    """Return a name for a task's steps, since a task's id may be any text."""
    return "_".join([f"task{number}", *re.findall("[A-Za-z0-9]+", task.id)])[:40]
