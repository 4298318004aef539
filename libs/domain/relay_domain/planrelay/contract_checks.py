"""Validates a draft of a contract, and reports all its faults at once.

The checks read the draft as raw JSON, so that one part with the wrong shape hides no other fault.

An interface's `null` example is checked too and, if it fits, is stored as no example.
"""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import ValidationError

from relay_flows.schemas.json_schema import schema_faults, value_faults
from relay_proto import jsontext
from relay_proto.errors import InvalidContract
from relay_proto.faults import Fault, faults_of
from relay_proto.planrelay.contract import MAX_ITEMS, Contract, Decision, Interface, Task
from relay_proto.planrelay.values import BUILDERS, RelaySetup, requirements_of

JsonObject = dict[str, Any]
MAX_LISTED_IDS = 20
_FIELDS = [
    field.alias or name
    for kind in (Contract, Decision, Interface, Task)
    for name, field in kind.model_fields.items()
]


def validate_contract(
    draft: JsonObject, setup: RelaySetup, example_faults: Sequence[Fault]
) -> Contract:
    """Return the draft as a contract, or raise `InvalidContract` with every fault.

    `example_faults` are the results of `interface_faults`, which the service runs beforehand.
    """
    faults = []
    try:
        contract = Contract.model_validate(draft)
    except ValidationError as error:
        faults = faults_of(error, fields=_FIELDS)
    ids: dict[str, str] = {}
    faults += _repeated_ids(draft, ids)
    faults += _wrong_repos(draft, setup)
    faults += _wrong_dependencies(draft)
    faults += _wrong_coverage(draft, setup, ids)
    faults += _unstorable_examples(draft)
    faults += example_faults
    if faults:
        raise InvalidContract(
            "The contract is not stored. Mend all this, and send it again:", faults
        )
    return contract


def draft_items(draft: JsonObject, kind: str) -> Iterator[tuple[str, JsonObject]]:
    """Yield each object in one of the draft's lists, such as `tasks`, with its path."""
    listed = draft.get(kind)
    if not isinstance(listed, list):
        return
    for index, item in enumerate(listed[:MAX_ITEMS]):
        if isinstance(item, dict):
            yield f"{kind}.{index}", item


def _texts(value: object) -> Iterator[tuple[int, str]]:
    """Yield each string in a list, with its index. Yield nothing for any other value."""
    listed = enumerate(value if isinstance(value, list) else ())
    return ((index, text) for index, text in listed if isinstance(text, str))


def _unknown_id_fault(path: str, id: str, what: str, known: Sequence[str]) -> Fault:
    choices = ", ".join(known[:MAX_LISTED_IDS])
    if len(known) > MAX_LISTED_IDS:
        choices += ", …"
    return Fault(
        path=path, message=f"There is no {what} {id[:80]!r}. There are: {choices or 'none'}."
    )


def _repeated_ids(draft: JsonObject, paths: dict[str, str]) -> Iterator[Fault]:
    """Yield a fault for each repeated id, and fill `paths` with where each id first appears."""
    for kind in ("decisions", "interfaces", "tasks"):
        for path, item in draft_items(draft, kind):
            id = item.get("id")
            if not isinstance(id, str):
                continue
            first = paths.setdefault(id[:200], path)
            if first != path:
                message = f"The id {id[:80]!r} is repeated: {first} has it too. Rename one."
                yield Fault(path=f"{path}.id", message=message)


def _wrong_repos(draft: JsonObject, setup: RelaySetup) -> Iterator[Fault]:
    for path, task in draft_items(draft, "tasks"):
        seat = task.get("agent", "")
        if seat in BUILDERS and isinstance(task.get("repo"), str):
            repo = setup.builder(seat).repo
            if task["repo"] != repo:
                message = f"{seat} works in {repo!r}. Write exactly that, or change the agent."
                yield Fault(path=f"{path}.repo", message=message)


def _wrong_dependencies(draft: JsonObject) -> Iterator[Fault]:
    tasks = list(draft_items(draft, "tasks"))
    paths = {task["id"]: path for path, task in tasks if isinstance(task.get("id"), str)}
    graph: dict[str, list[str]] = {id: [] for id in paths}
    for path, task in tasks:
        for index, id in _texts(task.get("depends_on")):
            if id not in paths:
                yield _unknown_id_fault(f"{path}.depends_on.{index}", id, "task", list(paths))
            elif isinstance(task.get("id"), str):
                graph[task["id"]].append(id)
    while cycle := _cycle_in(graph):
        message = f"A dependency cycle: {' needs '.join(cycle)}. Drop one link, or split a task."
        yield Fault(path=f"{paths[cycle[0]]}.depends_on", message=message)
        del graph[cycle[0]]


def _cycle_in(graph: dict[str, list[str]]) -> list[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def _wrong_coverage(draft: JsonObject, setup: RelaySetup, ids: dict[str, str]) -> Iterator[Fault]:
    given = draft.get("coverage")
    coverage = given if isinstance(given, dict) else {}
    required = {requirement.id: requirement.text for requirement in requirements_of(setup)}
    for id, text in required.items():
        if not coverage.get(id):
            start = text if len(text) <= 80 else f"{text[:80]}..."
            message = f"{id} ({start!r}) is not mapped. List the ids of what settles it."
            yield Fault(path=f"coverage.{id}", message=message)
    for id, settled_by in coverage.items():
        if id not in required:
            yield _unknown_id_fault(f"coverage.{id[:80]}", id, "requirement", list(required))
        for index, item in _texts(settled_by):
            if item not in ids:
                what = "decision, interface or task"
                yield _unknown_id_fault(f"coverage.{id[:80]}.{index}", item, what, list(ids))


def _unstorable_examples(draft: JsonObject) -> Iterator[Fault]:
    for path, interface in draft_items(draft, "interfaces"):
        if not jsontext.is_unicode(interface.get("example")):
            yield Fault(path=f"{path}.example", message="It has a lone surrogate. Take that out.")


def interfaces_with_schemas(draft: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """Yield each interface that has a schema, with its path."""
    for path, interface in draft_items(draft, "interfaces"):
        if isinstance(interface.get("schema"), dict):
            yield path, interface


def interface_faults(path: str, interface: dict[str, Any]) -> list[Fault]:
    """Return the faults of an interface's schema and example. May raise `WorkDeferred`."""
    schema = interface["schema"]
    faults = schema_faults({f"{path}.schema": schema})
    if faults or "example" not in interface:
        return faults
    faults = value_faults(interface["example"], schema, f"{path}.example")
    if faults and interface["example"] is None:
        message = "null does not fit the schema. Give an example, or leave the field out."
        return [Fault(path=f"{path}.example", message=message)]
    return faults
