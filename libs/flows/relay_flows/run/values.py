"""The values that a step of a run can see, and the output of a step that no spawner runs."""

from collections.abc import Iterable, Mapping
from typing import Any

from relay_flows import ids
from relay_flows.references import INDEX, INPUT, ITEM, uses
from relay_flows.run.state import Run
from relay_proto.content import Content, require
from relay_proto.flow import ResultStep
from relay_proto.runs.events import StepEnded


def visible(run: Run, scope: str, names: Iterable[str]) -> dict[str, Content]:
    """Those of `names` that are there, and `item` and `index` in a map. The nearest one counts."""
    found: dict[str, Content] = {}
    names = list(names)
    for key in ids.outwards(scope):
        around = run.scopes[key]
        if around.item and ITEM not in found:
            found |= {ITEM: around.item, INDEX: Content(text=str(ids.owner_of(key)[1]))}
        found = {name: around.handoffs[name] for name in names if name in around.handoffs} | found
    return found


def used_by(run: Run, id: str) -> dict[str, Content]:
    return visible(run, ids.scope_of(id), (use.target.name for use in uses(run.flow.step(id))))


def parsed(run: Run, contents: Mapping[str, Content]) -> dict[str, Any]:
    """With the run's input."""
    contents = {INPUT: run.started.input, **contents}
    require(contents.values())
    return {name: content.value for name, content in contents.items()}


def written(run: Run, id: str, after: int) -> list[tuple[str, Content]]:
    """All the handoffs that a step can see, the furthest out first.

    Outside any body they only grow in number, so there the first `after` are left out.
    """
    scopes = [run.scopes[key] for key in ids.outwards(ids.scope_of(id))]
    start = after if len(scopes) == 1 else 0
    return [(name, s.handoffs[name]) for s in reversed(scopes) for name in s.written[start:]]


def succeeded_with(id: str, step: ResultStep, json: bytes) -> StepEnded:
    return StepEnded(
        step=id,
        status="succeeded",
        continued=True,
        handoff=Content.of(json) if step.output.handoff else None,
        artifact=Content.blob_of(json) if step.output.artifact else None,
    )
