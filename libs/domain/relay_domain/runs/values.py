"""The values that a step of a run can see, and the output of a step that no spawner runs."""

from collections.abc import Mapping
from typing import Any

from relay_domain.runs.state import Run
from relay_flows import ids
from relay_flows.references import INDEX, INPUT, ITEM, RESERVED_NAMES, reference_uses
from relay_flows.schemas.json_schema import json_faults
from relay_flows.schemas.validators import output_faults, validators_of
from relay_flows.templates import json_printable
from relay_proto import jsontext
from relay_proto.content import Content, require_loaded
from relay_proto.faults import Fault
from relay_proto.runs.events import StepEnded
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import LoopStep, ResultStep
from relay_proto.runs.values import ValidatorsRef


def contents_used_by(run: Run, id: str) -> dict[str, Content]:
    """The handoffs that it refers to, if they are there, and `item` and `index` in a map."""
    found = _item_and_index(run, ids.scope_of(id))
    for use in reference_uses(run.flow.step(id)):
        name = use.target.name
        if name not in RESERVED_NAMES and (content := handoff_seen_by(run, id, name, use.required)):
            found[name] = content
    return found


def _item_and_index(run: Run, scope: str) -> dict[str, Content]:
    for key in ids.enclosing_scopes(scope):
        if item := run.scopes[key].item:
            return {ITEM: item, INDEX: Content(text=str(ids.owner_of(key)[1]))}
    return {}


def handoff_seen_by(run: Run, id: str, name: str, required: bool) -> Content | None:
    """From the nearest step before `id` that wrote it, so that no race decides the value.

    An earlier iteration's counts if it is optional, or if it revises one from before the loop.
    """
    scope, reader = ids.scope_of(id), ids.name_of(id)
    graph = run.flow.graph_at(scope)
    for writer in graph.own_writers_before(reader, name):
        if content := handoff_written_by(run, scope + writer, name):
            return content
        if is_withheld(run, scope + writer, name):
            return None
    if not graph.parent:
        return None
    owner, index = ids.owner_of(scope)
    carries = not required or graph.parent.writers_before(graph.owner, name)
    if index and carries and isinstance(graph.holder, LoopStep):
        earlier = run.scopes[ids.body_scope(owner, index - 1)].handoffs
        if name in earlier:
            return earlier[name]
    return handoff_seen_by(run, owner, name, required)


def handoff_written_by(run: Run, id: str, name: str) -> Content | None:
    """The handoff of a step that writes `name`. A loop's is the last that its body wrote."""
    if not isinstance(run.flow.step(id), LoopStep):
        return ending.handoff if (ending := run.steps[id].ending) else None
    if not (started := id in run.expansions and run.expansions[id].started):
        return None
    if is_withheld(run, id, name):
        return None
    return run.scopes[ids.body_scope(id, started - 1)].handoffs.get(name)


def is_withheld(run: Run, id: str, name: str) -> bool:
    """Whether the step is a loop that ended without this handoff. No older value stands in."""
    ending = run.steps[id].ending
    return ending is not None and name in ending.absent


def handoffs_absent_after(run: Run, id: str) -> tuple[str, ...]:
    """Return the handoffs of a loop whose last writer failed. Any other step has none."""
    if not isinstance(run.flow.step(id), LoopStep):
        return ()
    newest_first = list(run.body_scopes(id))[::-1]
    names = run.flow.graph_at(ids.body_scope(id, 0)).writers
    return tuple(name for name in names if _last_writer_failed(run, newest_first, name))


def _last_writer_failed(run: Run, newest_first: list[str], name: str) -> bool:
    for scope in newest_first:
        writers = [scope + writer for writer in run.flow.graph_at(scope).writers[name]]
        if any(is_withheld(run, writer, name) for writer in writers):
            return True
        if any(handoff_written_by(run, writer, name) for writer in writers):
            return False
        if any(_failed_to_write(run, writer) for writer in writers):
            return True
    return False


def _failed_to_write(run: Run, writer: str) -> bool:
    """Of a step that wrote nothing: whether it ran, or a failure kept it from running."""
    if run.steps[writer].status == "skipped":
        return writer in run.upstream
    return not isinstance(run.flow.step(writer), LoopStep)


def contents_for_until(run: Run, loop: str, name: str) -> dict[str, Content]:
    """What the `until` of a loop sees: never what it wrote in an outer loop's last iteration."""
    last = ids.body_scope(loop, run.expansions[loop].started - 1)
    if _last_writer_failed(run, [last], name):
        return {}
    content = handoff_written_by(run, loop, name) or handoff_seen_by(run, loop, name, required=True)
    return {name: content} if content else {}


def parse_with_input(run: Run, contents: Mapping[str, Content]) -> dict[str, Any]:
    """With the run's input."""
    contents = {INPUT: run.started.input, **contents}
    require_loaded(contents.values())
    return {name: _parse(run, content) for name, content in contents.items()}


def _parse(run: Run, content: Content) -> Any:
    """A blob is made printable once, or each item of a map would copy the whole list."""
    if not content.blob:
        return content.value
    if content.blob not in run.parsed_blobs:
        run.parsed_blobs[content.blob] = json_printable(
            jsontext.DECODER.decode(content.data.decode())
        )
    return run.parsed_blobs[content.blob]


def visible_handoffs(run: Run, id: str, after: int) -> list[tuple[str, Content]]:
    """All the handoffs that a step can see, the furthest out first.

    Outside any body they only grow in number, so there the first `after` are left out.
    """
    scopes = [run.scopes[key] for key in ids.enclosing_scopes(ids.scope_of(id))]
    start = after if len(scopes) == 1 else 0
    return [
        (name, scope.handoffs[name])
        for scope in reversed(scopes)
        for name in scope.written[start:]
        if name in scope.handoffs
    ]


def validators_for(run: Run, id: str | None) -> ValidatorsRef | None:
    """Name the validators of a step's output or, with no step, of the run's input."""
    started = run.started
    return validators_of(
        run.flow.spec, id, started.run_id, started.bundle, started.options, run.env_source
    )


def step_output_faults(run: Run, id: str, step: ResultStep, json: bytes, under: str) -> list[Fault]:
    """Return what the step's schema, and then its validators, refuse in an output."""
    if (schema := step.output.json_schema) is None:
        return []
    text = json.decode()
    validators = validators_for(run, id)
    faults = json_faults(text, schema, under, formats=not validators) if schema else []
    return faults or output_faults(validators, text, under)


def end_with_output(run: Run, id: str, step: ResultStep, json: bytes) -> StepEnded:
    if faults := step_output_faults(run, id, step, json, "$"):
        listed = "".join(f"\n  - {fault}" for fault in faults)
        raise StepFailureError(
            f"Its output does not fit the schema:{listed}", FailureCode.HANDOFF_SCHEMA
        )
    return end_with_unchecked_output(id, step, json)


def end_with_unchecked_output(id: str, step: ResultStep, json: bytes) -> StepEnded:
    return StepEnded(
        step=id,
        status="succeeded",
        continued=True,
        handoff=Content.of(json) if step.output.handoff else None,
        artifact=Content.blob_of(json) if step.output.artifact else None,
    )
