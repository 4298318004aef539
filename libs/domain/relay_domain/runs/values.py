"""The values that a step can read, and the checks on outputs that no spawner produces.

The rules in `decide` and `evolve` use this module to choose which version of a handoff a step sees,
across loops and maps.
"""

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
    """Return the existing handoffs that a step refers to, and `item` and `index` in a map."""
    found = _item_and_index(run, ids.scope_of(id))
    for use in reference_uses(run.flow.step(id)):
        name = use.target.name
        if name in RESERVED_NAMES:
            continue
        if content := handoff_seen_by(run, id, name, use.required):
            found[name] = content
    return found


def _item_and_index(run: Run, scope: str) -> dict[str, Content]:
    for key in ids.enclosing_scopes(scope):
        if item := run.scopes[key].item:
            return {ITEM: item, INDEX: Content(text=str(ids.owner_of(key)[1]))}
    return {}


def handoff_seen_by(run: Run, id: str, name: str, required: bool) -> Content | None:
    """Return a handoff as the step `id` sees it.

    The value comes from the nearest preceding step that wrote it, so no race decides the value. The
    previous iteration's value counts if the reference is optional, or if the loop rewrites a
    handoff from before the loop.
    """
    scope = ids.scope_of(id)
    reader = ids.name_of(id)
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
    if index and carries and isinstance(graph.owner_step, LoopStep):
        earlier = run.scopes[ids.body_scope(owner, index - 1)].handoffs
        if name in earlier:
            return earlier[name]
    return handoff_seen_by(run, owner, name, required)


def handoff_written_by(run: Run, id: str, name: str) -> Content | None:
    """Return the handoff that a writer of `name` wrote. For a loop, that is its body's last."""
    if not isinstance(run.flow.step(id), LoopStep):
        ending = run.steps[id].ending
        return ending.handoff if ending else None
    started = run.expansions[id].started if id in run.expansions else 0
    if not started or is_withheld(run, id, name):
        return None
    return run.scopes[ids.body_scope(id, started - 1)].handoffs.get(name)


def is_withheld(run: Run, id: str, name: str) -> bool:
    """Return whether the step is a loop that ended without this handoff, hiding older values."""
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
    """Return whether a step wrote nothing because of a failure: its own, or an earlier one."""
    if run.steps[writer].status == "skipped":
        return writer in run.upstream
    return not isinstance(run.flow.step(writer), LoopStep)


def contents_for_until(run: Run, loop: str, name: str) -> dict[str, Content]:
    """Return the handoff that a loop's `until` compares, unless its last writer failed.

    What the loop wrote during an outer loop's previous iteration never counts.
    """
    last = ids.body_scope(loop, run.expansions[loop].started - 1)
    if _last_writer_failed(run, [last], name):
        return {}
    content = handoff_written_by(run, loop, name) or handoff_seen_by(run, loop, name, required=True)
    return {name: content} if content else {}


def parse_with_input(run: Run, contents: Mapping[str, Content]) -> dict[str, Any]:
    """Parse the given contents and the run's input. May raise `BlobNotLoaded`."""
    contents = {INPUT: run.started.input, **contents}
    require_loaded(contents.values())
    return {name: _parse(run, content) for name, content in contents.items()}


def _parse(run: Run, content: Content) -> Any:
    """Parse content. A blob is parsed once, or each item of a map would copy the whole list."""
    if not content.blob:
        return content.value
    if content.blob not in run.parsed_blobs:
        run.parsed_blobs[content.blob] = json_printable(
            jsontext.DECODER.decode(content.data.decode())
        )
    return run.parsed_blobs[content.blob]


def visible_handoffs(run: Run, id: str, after: int) -> list[tuple[str, Content]]:
    """Return all the handoffs that a step can see, the outermost first.

    Outside any body the list only grows, so there the first `after` entries are left out.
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
    """Return where the validators of a step's output are, or with no step, the input's."""
    started = run.started
    return validators_of(
        run.flow.spec, id, started.run_id, started.bundle, started.options, run.env_source
    )


def step_output_faults(run: Run, id: str, step: ResultStep, json: bytes, under: str) -> list[Fault]:
    """Return what the step's schema, and then its validators, refuse in an output."""
    schema = step.output.json_schema
    if schema is None:
        return []
    text = json.decode()
    validators = validators_for(run, id)
    faults = json_faults(text, schema, under, formats=not validators) if schema else []
    return faults or output_faults(validators, text, under)


def end_with_output(run: Run, id: str, step: ResultStep, json: bytes) -> StepEnded:
    """Return a step's success with this output, or raise `StepFailureError` if it is refused."""
    if faults := step_output_faults(run, id, step, json, "$"):
        listed = "".join(f"\n  - {fault}" for fault in faults)
        raise StepFailureError(
            f"Its output does not fit the schema:{listed}", FailureCode.HANDOFF_SCHEMA
        )
    return end_with_unchecked_output(id, step, json)


def end_with_unchecked_output(id: str, step: ResultStep, json: bytes) -> StepEnded:
    """Return a step's success with this output, without checking it against the schema."""
    return StepEnded(
        step=id,
        status="succeeded",
        continued=True,
        handoff=Content.of(json) if step.output.handoff else None,
        artifact=Content.blob_of(json) if step.output.artifact else None,
    )
