"""The rules of loops and maps: when a body starts, and how the step ends."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from relay_domain.runs import values
from relay_domain.runs.decide import endings
from relay_domain.runs.state import Run, Scope
from relay_flows import ids
from relay_flows.references import ABSENT, INDEX, ITEM, ValuePath, look_up, resolve_text
from relay_flows.schemas.json_schema import same_json
from relay_proto import jsontext
from relay_proto.content import Content, require_loaded
from relay_proto.fields import From
from relay_proto.limits import limits
from relay_proto.runs.events import BodyStarted, StepEnded, StepOpened
from relay_proto.runs.failures import Failure, FailureCode, StepFailureError
from relay_proto.runs.flow import LoopStep, MapStep
from relay_proto.runs.step_options import Worktree
from relay_proto.runs.values import WorktreeRef
from relay_proto.streams import Event

MAX_KEY_CHARACTERS = 200


def advance_loop(run: Run, id: str, step: LoopStep) -> list[Event]:
    """Open a loop, start its next iteration, or end it."""
    expansion = run.expansions.get(id)
    if not expansion:
        # Each resume allows `max_iterations` more. A fork that keeps one of those gets them all.
        allowances = ceil(run.kept_steps.iterations.get(id, 1) / step.max_iterations)
        return [StepOpened(step=id, size=allowances * step.max_iterations)]
    if not expansion.started:
        return [BodyStarted(step=id, index=0)]
    if error := _failure_of(run, ids.body_scope(id, expansion.started - 1)):
        return endings.fail_step(run, id, error)
    target = ValuePath.of(step.until.reference)
    try:
        found = target.find(
            values.parse_with_input(run, values.contents_for_until(run, id, target.name))
        )
    except LookupError:
        found = ABSENT
    if same_json(found, step.until.equals):
        absent = values.handoffs_absent_after(run, id)
        return [StepEnded(step=id, status="succeeded", continued=True, absent=absent)]
    if expansion.started < expansion.size:
        return [BodyStarted(step=id, index=expansion.started)]
    noun = "iterations" if expansion.started > 1 else "iteration"
    message = (
        f"After {expansion.started} {noun}, {step.until.reference} is {_abbreviated(found)}, "
        f"and not {_abbreviated(step.until.equals)}."
    )
    if endings.failure_aborts(run, id, FailureCode.LOOP_EXHAUSTED):
        message += f" A resume gives it {step.max_iterations} more."
    raise StepFailureError(message, FailureCode.LOOP_EXHAUSTED)


def advance_map(run: Run, id: str, step: MapStep) -> list[Event]:
    """Open a map, start its next item, or end it."""
    expansion = run.expansions.get(id)
    if not expansion:
        return [_open_map(run, id, step)]
    if not expansion.items or not expansion.size:  # No item is left to start.
        return _end_map(run, id, step)
    index = expansion.started
    worktrees = expansion.worktrees
    item = _json_content(expansion.items.value[index])
    worktree = worktrees and worktrees.value[index]
    return [BodyStarted(step=id, index=index, item=item, worktree=worktree)]


def _failure_of(run: Run, scope: str) -> Failure | None:
    """Return the error that failed an item or an iteration."""
    failed = run.scopes[scope].failed_by
    ending = run.steps[failed].ending if failed else None
    return ending.error if ending else None


def _open_map(run: Run, id: str, step: MapStep) -> StepOpened:
    seen = values.parse_with_input(run, values.contents_used_by(run, id))
    items = look_up("over", step.over, seen)
    if items is ABSENT:
        items = []
    if not isinstance(items, list):
        raise StepFailureError(
            f"A map runs over a list, and {step.over.reference} is {_abbreviated(items)}.",
            FailureCode.INVALID_VALUE,
        )
    if len(items) > limits().map_items:
        raise StepFailureError(
            f"{step.over.reference} has {len(items):,} items, "
            f"over {limits().describe('map_items')}. Put several in each item.",
            FailureCode.LIMIT_EXCEEDED,
        )
    worktrees = None
    if step.worktree:
        worktrees = _json_content(_item_checkouts(id, step.worktree, items, seen))
    return StepOpened(step=id, size=len(items), items=_json_content(items), worktrees=worktrees)


def _item_checkouts(
    id: str, worktree: Worktree, items: list[Any], seen: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Resolve every item's worktree, so that a bad one fails the map before any item starts."""
    taken: dict[WorktreeRef, int] = {}
    for index, item in enumerate(items):
        stem = worktree.key if isinstance(worktree.key, str) else ids.path_of(id)
        numbered = "-".join([stem, *ids.indexes_of(id), str(index)])
        item_worktree = worktree if isinstance(worktree.key, From) else Worktree(repo=worktree.repo)
        checkout = resolve_checkout(item_worktree, {**seen, ITEM: item, INDEX: index}, numbered)
        if taken.setdefault(checkout, index) != index:
            raise StepFailureError(
                f"The items {taken[checkout]} and {index} both have the worktree key "
                f"{checkout.key!r}. Give each its own.",
                FailureCode.INVALID_VALUE,
            )
    return [checkout.model_dump() for checkout in taken]


def resolve_checkout(worktree: Worktree, seen: Mapping[str, Any], default_key: str) -> WorktreeRef:
    """Resolve the references in a `worktree` option to a repository and a key."""
    repo = resolve_text("worktree.repo", worktree.repo, seen)
    key = resolve_text("worktree.key", worktree.key, seen) or default_key
    if len(key) > MAX_KEY_CHARACTERS or len(repo or "") > 4096:
        raise StepFailureError(
            f"A worktree's key may have {MAX_KEY_CHARACTERS} characters, and its repo is a path. "
            f"These are {_abbreviated(key)} and {_abbreviated(repo)}.",
            FailureCode.INVALID_VALUE,
        )
    return WorktreeRef(repo=repo, key=key)


def _end_map(run: Run, id: str, step: MapStep) -> list[Event]:
    """End a map whose items have all ended. If some failed, the map still outputs its list."""
    has_output = step.output.handoff or step.output.artifact
    errors = [error for scope in run.body_scopes(id) if (error := _failure_of(run, scope))]
    if not errors:
        if has_output:
            return [values.end_with_output(run, id, step, _gather_results(run, id))]
        return [StepEnded(step=id, status="succeeded", continued=True)]
    first = errors[0]
    message = f"{len(errors):,} of {run.expansions[id].size:,} items failed. {first.step}: "
    error = Failure(code=first.code, message=message + first.message, reason=first.reason)
    # The failed items are nulls, which the schema need not allow, so the list is not checked.
    partial = None
    if has_output:
        partial = values.end_with_unchecked_output(id, step, _gather_results(run, id))
    return endings.fail_step(run, id, error, partial)


def _gather_results(run: Run, id: str) -> bytes:
    """Return the list of the items' results, each as the text that its step wrote."""
    names = run.flow.graph_at(ids.body_scope(id, 0)).final_handoffs
    results = [_final_handoffs(run.scopes[scope], names) for scope in run.body_scopes(id)]
    parts = [content for result in results if result for content in result.values()]
    _check_size(sum(part.size or len(part.text or "") for part in parts))  # Before any is read.
    require_loaded(parts)
    json = b"[%b]" % b", ".join(_item_result(result, by_name=len(names) > 1) for result in results)
    _check_size(len(json))
    return json


def _final_handoffs(item: Scope, names: list[str]) -> dict[str, Content] | None:
    if item.failed_by:
        return None
    return {name: item.handoffs[name] for name in names if name in item.handoffs}


def _check_size(size: int) -> None:
    if size > limits().map_output_bytes:
        raise StepFailureError(
            f"Its items' results add up to more than {limits().describe('map_output_bytes')}. "
            "They are all kept: raise the limit for the stack (`relay up --restart`), and a "
            "resume goes on without running an item again.",
            FailureCode.LIMIT_EXCEEDED,
            reason="map-output",
        )


def _item_result(handoffs: Mapping[str, Content] | None, by_name: bool) -> bytes:
    """Return an item's result as JSON: its one handoff, an object of several, or null."""
    if handoffs is None:
        return b"null"
    if by_name:
        pairs = (b'"%b": %b' % (name.encode(), content.data) for name, content in handoffs.items())
        return b"{%b}" % b", ".join(pairs)
    return next((content.data for content in handoffs.values()), b"null")


def _json_content(value: Any) -> Content:
    return Content.of(jsontext.dump(value).encode())


def _abbreviated(value: Any) -> str:
    text = "missing" if value is ABSENT else jsontext.dump(value)
    return text if len(text) <= 100 else f"{text[:100]}…"
