"""Turns a prompt step's `agents` into complete subagents, before any provider is called.

The definitions come from the flow or from a handoff, and each may extend a file in
`.claude/agents`.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from relay_flows.references import ABSENT, look_up
from relay_harness.providers.base import Subagent
from relay_harness.providers.checkout import GitCheckout
from relay_harness.steps.attempts.agent_files import AgentFile, BadFrontmatter, parse_agent_file
from relay_host.files import read_text
from relay_proto import jsontext
from relay_proto.faults import Fault, did_you_mean, faults_of
from relay_proto.fields import From
from relay_proto.runs.failures import AgentsResolutionError, StepFailureError
from relay_proto.runs.step_options import AgentDefinition

AGENTS_FOLDER = ".claude/agents"


def resolve_subagents(
    given: Sequence[AgentDefinition] | From,
    values: Mapping[str, Any],
    flow_dir: Path,
    working_dirs: Sequence[Path],
) -> tuple[Subagent, ...]:
    """Return the step's subagents, or raise `AgentsResolutionError`. This reads files.

    A file to extend is looked for in `flow_dir`, and then in each of `working_dirs` and the folders
    above it in its checkout.
    """
    definitions = _definitions_from_handoff(given, values) if isinstance(given, From) else given
    counts = Counter(definition.name for definition in definitions)
    if repeated := [repr(name) for name, count in counts.items() if count > 1]:
        message = f"More than one agent is called {', '.join(repeated)}. Give each its own name."
        raise AgentsResolutionError("duplicate-name", message)
    bases = {
        name: _read_agent_file(name, flow_dir, working_dirs)
        for name in dict.fromkeys(definition.extends for definition in definitions)
        if name
    }
    return tuple(
        _merge(definition, bases.get(definition.extends or "", AgentFile()))
        for definition in definitions
    )


def _definitions_from_handoff(source: From, values: Mapping[str, Any]) -> list[AgentDefinition]:
    try:
        value = look_up("agents", source, values)
    except StepFailureError as missing:
        advice = "If the step can do without, set 'required': False."
        raise AgentsResolutionError("handoff-missing", f"{missing} {advice}") from None
    # An optional field of a schema comes as null.
    if value is ABSENT or (value is None and not source.required):
        return []
    if not isinstance(value, list):
        raise AgentsResolutionError(
            "handoff-shape-invalid", _not_a_list_message(source.reference, value)
        )
    definitions = []
    faults = []
    for index, item in enumerate(value):
        place = f"{source.reference}.{index}"
        if not isinstance(item, dict):
            faults.append(Fault(path=place, message='Give an object, as in {"name": "reviewer"}.'))
            continue
        try:
            fields = {key: field for key, field in item.items() if field is not None}
            definitions.append(AgentDefinition.model_validate(fields))
        except ValidationError as error:
            faults += faults_of(error, under=place, fields=AgentDefinition.model_fields)
    if faults:
        message = "\n  - ".join(["These agent definitions have faults:", *map(str, faults)])
        raise AgentsResolutionError("handoff-shape-invalid", message)
    return definitions


def _not_a_list_message(reference: str, value: Any) -> str:
    fields = value.items() if isinstance(value, dict) else ()
    lists = [f"{reference}.{key}" for key, field in fields if isinstance(field, list)]
    advice = f"Did you mean {' or '.join(lists)}?" if lists else 'Give [{"name": "reviewer"}, …].'
    shown = jsontext.dump(value)[:80]
    return f"{reference} must be a list of agent definitions, and is {shown}. {advice}"


def _read_agent_file(name: str, flow_dir: Path, working_dirs: Sequence[Path]) -> AgentFile:
    checkouts = map(GitCheckout.around, working_dirs)
    nearest_first = [
        folder for checkout in checkouts for folder in reversed(checkout.settings_folders)
    ]
    roots = list(dict.fromkeys([flow_dir, *nearest_first]))
    relative = f"{AGENTS_FOLDER}/{name}.md"
    # A model may have written the name, so it must not lead to any other file.
    stays_inside = ".." not in PurePosixPath(name).parts
    roots_with_file = (root for root in roots if os.path.isfile(root / relative))  # noqa: PTH113
    root = next(roots_with_file, None) if stays_inside else None
    if root is None:
        raise AgentsResolutionError("extends-not-found", _not_found_message(name, roots))
    path = root / relative
    # `flow_dir` is a copy, so its path would send the user to mend the wrong file.
    shown = f"{relative} in the flow's folder" if root == flow_dir else str(path)
    try:
        return parse_agent_file(read_text(path))
    except BadFrontmatter as error:
        message = f"Cannot read {shown}, {error}"
    except ValueError as error:
        message = str(error).replace(str(path), shown)
    raise AgentsResolutionError("frontmatter-parse-error", message)


def _not_found_message(name: str, roots: Sequence[Path]) -> str:
    folders = [root / AGENTS_FOLDER for root in roots]
    known = {
        str(file.relative_to(folder).with_suffix(""))
        for folder in folders
        for file in folder.rglob("*.md")
    }
    places = " or in ".join(["the flow's folder", *map(str, roots[1:])])
    advice = did_you_mean(name, sorted(known - {name})) or " Add it, or leave out `extends`."
    return f"`extends` names {name!r}, but {AGENTS_FOLDER}/{name}.md is not in {places}.{advice}"


def _merge(definition: AgentDefinition, base: AgentFile) -> Subagent:
    """Lay a definition over the file that it extends."""
    fields = base._asdict() | definition.model_dump(exclude_none=True)
    if definition.tools is not None:
        fields["disallowed_tools"] = ()
    if definition.skills_merge == "append":
        fields["skills"] = tuple(dict.fromkeys((*base.skills, *fields["skills"])))
    return Subagent.model_validate(fields)
