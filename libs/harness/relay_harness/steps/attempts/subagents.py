"""A prompt step's `agents`, put together before any provider is called."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from relay_flows.references import ABSENT, look_up
from relay_harness.providers.base import Subagent
from relay_harness.providers.checkout import GitCheckout
from relay_host.files import read_text
from relay_proto import jsontext
from relay_proto.faults import Fault, did_you_mean, faults_of
from relay_proto.fields import From
from relay_proto.runs.failures import AgentsResolutionError, StepFailureError
from relay_proto.runs.step_options import AgentDefinition

_TEXTS, _LISTS = ("description", "model"), ("tools", "disallowedTools", "skills")

_OPENING = re.compile(r"\s*-{3,}[ \t]*(?:json|ya?ml)?[ \t]*$\n?", re.MULTILINE)
_CLOSING = re.compile(r"^-{3,}[ \t]*$", re.MULTILINE)
_JSON_OBJECT = re.compile(r'\s*(?=\{\s*["}])')
_STRAY_KEY = re.compile(r'(?:.*\n){0,5}?(?:name|description|tools|[{ \t]+"(?:name|tools)"):')
"""As below a comment or a code fence. Taken for the prompt, it would limit no tools."""
_NAME = re.compile(r"(?:[^\s,(]|\((?:[^()]|\([^()]*\))*\)|\()+")
"""Commas or spaces part names, but not within brackets, as in `Bash(git diff *)`."""

_ENTRY = re.compile(
    r"^(?!(?:user|assistant|commentary|context|examples?|https?):)(?=[a-z][\w-]*:)", re.MULTILINE
)
"""The dialogues that Claude Code writes into a description look like keys, and are not."""
_CLOSERS = {'"': '"', "'": "'", "[": "]", "{": "}"}


class AgentFile(NamedTuple):
    system_prompt: str | None = None
    description: str | None = None
    model: str | None = None
    tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()


class BadFrontmatter(ValueError):
    def __init__(self, line: int, why: str) -> None:
        super().__init__(f"line {line}: {why}")


class _Entry(NamedTuple):
    key: str
    value: object
    line: int


def parse_agent_file(text: str) -> AgentFile:
    """Keys that Relay has no use for are passed over, whatever they hold."""
    entries, body = _split(text)
    found: dict[str, _Entry] = {}
    for entry in entries:
        if entry.key in _TEXTS + _LISTS and found.setdefault(entry.key, entry) != entry:
            raise BadFrontmatter(entry.line, f"{entry.key!r} is given twice. Keep one.")
    given = [entry for entry in found.values() if entry.value is not None]
    texts = {entry.key: _text(entry) for entry in given if entry.key in _TEXTS}
    lists = {entry.key: _names(entry) for entry in given if entry.key in _LISTS}
    return AgentFile(
        system_prompt=body.strip() or None,
        description=texts.get("description") or None,
        model=texts.get("model") or None,
        tools=None if lists.get("tools") == ("*",) else lists.get("tools"),
        disallowed_tools=lists.get("disallowedTools", ()),
        skills=lists.get("skills", ()),
    )


def _split(text: str) -> tuple[list[_Entry], str]:
    if opening := _OPENING.match(text):
        if not (closing := _CLOSING.search(text, opening.end())):
            line = _line_at(text, text.index("-"))
            raise BadFrontmatter(line, "The frontmatter never ends. Close it with a line of ---.")
        head, body = text[: closing.start()], text[closing.end() :]
        if not (bare := _JSON_OBJECT.match(head, opening.end())):
            return _yaml_entries(head[opening.end() :], _line_at(text, opening.end())), body
        entries, rest = _json_entries(head, bare.end())
        if rest.strip():
            line = _line_at(head, len(head) - len(rest.lstrip()))
            raise BadFrontmatter(line, "Text follows the JSON. Move it below the closing ---.")
        return entries, body
    if bare := _JSON_OBJECT.match(text):
        return _json_entries(text, bare.end())
    if stray := _STRAY_KEY.match(text):
        why = "This is frontmatter, but the file does not open with it. Make --- the first line."
        raise BadFrontmatter(_line_at(text, stray.end()), why)
    if not text.strip():
        raise BadFrontmatter(1, "The file is empty. Write the agent's prompt in it.")
    return [], text


def _json_entries(text: str, start: int) -> tuple[list[_Entry], str]:
    """Also gives the text after the object."""
    try:
        fields, end = json.JSONDecoder(strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        advice = "Write plain JSON, with no comments or trailing commas."
        raise BadFrontmatter(error.lineno, f"{error.msg}. {advice}") from None
    except (ValueError, RecursionError):
        raise BadFrontmatter(_line_at(text, start), "The JSON is too big to read.") from None
    entries = [
        _Entry(key, value, _line_at(text, max(start, text.find(f'"{key}"', start))))
        for key, value in fields.items()
    ]
    return entries, text[end:]


def _yaml_entries(header: str, line: int) -> list[_Entry]:
    """Claude Code itself writes descriptions that are not YAML, so each key gets a second try."""
    with suppress(BadFrontmatter):
        return list(_strict_entries(header, line))
    entries: list[_Entry] = []
    for piece in _ENTRY.split(header):
        try:
            entries += list(_strict_entries(piece, line))
        except BadFrontmatter:
            key, _, rest = piece.partition(":")
            value = re.sub(r"\s*\n[ \t]+", " ", re.sub(r"\n#.*", "", rest)).strip()
            if not (_ENTRY.match(piece) and _is_unquoted_text(key, value)):
                raise
            entries.append(_Entry(key, value, line))
        line += piece.count("\n")
    return entries


def _is_unquoted_text(key: str, value: str) -> bool:
    """Or else it is YAML with a mistake in it."""
    if key in (*_LISTS, "model", "name"):
        return value == "*"
    is_closed = _CLOSERS.get(value[:1], "") in value[1:]
    return is_closed and value[:1] not in "|>" and ("\n" not in value or "<example>" in value)


def _strict_entries(source: str, line: int) -> Iterator[_Entry]:
    """From nodes, which know their line, and keep `4.10` and `yes` as they were written."""
    advice = "Mend the YAML, or put that value in quotes."
    try:
        root = yaml.compose(source, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        marks = (error.problem_mark, error.context_mark)
        # What is never closed shows only at the end, but the fault is where it opens.
        at = next((m.line for m in marks if m and source[m.index :].strip()), 0)
        raise BadFrontmatter(line + at, f"{error.problem}. {advice}") from None
    except yaml.reader.ReaderError as error:
        at = source.count("\n", 0, error.position)
        raise BadFrontmatter(line + at, "It holds a control character. Remove that.") from None
    except (ValueError, OverflowError, RecursionError):
        raise BadFrontmatter(line, f"It cannot be read. {advice}") from None
    if root and not isinstance(root, yaml.MappingNode):
        why = "The frontmatter must hold keys and values, as in `model: haiku`."
        raise BadFrontmatter(line + root.start_mark.line, why)
    for key, node in root.value if root else ():
        is_list = isinstance(node, yaml.SequenceNode)
        value = [_scalar(item) for item in node.value] if is_list else _scalar(node)
        if isinstance(key, yaml.ScalarNode):
            yield _Entry(key.value, value, line + key.start_mark.line)


def _scalar(node: yaml.Node) -> object:
    return None if node.tag.endswith(":null") else node.value


def _text(entry: _Entry) -> str:
    if not isinstance(entry.value, str):
        raise BadFrontmatter(entry.line, f"{entry.key!r} must be text. Put it in quotes.")
    return jsontext.clean(entry.value).strip()


def _names(entry: _Entry) -> tuple[str, ...]:
    items = entry.value if isinstance(entry.value, list) else [entry.value]
    if not all(isinstance(item, str) for item in items):
        why = f"{entry.key!r} must list names, as in `{entry.key}: one, two`."
        raise BadFrontmatter(entry.line, why)
    return tuple(_NAME.findall(jsontext.clean(",".join(map(str, items)))))


def _line_at(text: str, index: int) -> int:
    return text.count("\n", 0, index) + 1


AGENTS_FOLDER = ".claude/agents"


def resolve_subagents(
    given: Sequence[AgentDefinition] | From,
    values: Mapping[str, Any],
    flow_dir: Path,
    working_dirs: Sequence[Path],
) -> tuple[Subagent, ...]:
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
    return tuple(_merge(one, bases.get(one.extends or "", AgentFile())) for one in definitions)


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
    definitions, faults = [], []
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
    nearest_first = [folder for each in checkouts for folder in reversed(each.settings_folders)]
    roots = list(dict.fromkeys([flow_dir, *nearest_first]))
    relative = f"{AGENTS_FOLDER}/{name}.md"
    # A model may have written the name, so it must not lead to any other file.
    inside = ".." not in PurePosixPath(name).parts
    root = next((r for r in roots if inside and os.path.isfile(r / relative)), None)  # noqa: PTH113
    if root is None:
        raise AgentsResolutionError("extends-not-found", _not_found_message(name, roots))
    path = root / relative
    # The flow's folder is a copy, which is not the one to mend.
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
    known = {str(p.relative_to(f).with_suffix("")) for f in folders for p in f.rglob("*.md")}
    places = " or in ".join(["the flow's folder", *map(str, roots[1:])])
    advice = did_you_mean(name, sorted(known - {name})) or " Add it, or leave out `extends`."
    return f"`extends` names {name!r}, but {AGENTS_FOLDER}/{name}.md is not in {places}.{advice}"


def _merge(own: AgentDefinition, base: AgentFile) -> Subagent:
    fields = base._asdict() | own.model_dump(exclude_none=True)
    if own.tools is not None:
        fields["disallowed_tools"] = ()
    if own.skills_merge == "append":
        fields["skills"] = tuple(dict.fromkeys((*base.skills, *fields["skills"])))
    return Subagent.model_validate(fields)
