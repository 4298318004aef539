"""Reads a file of `.claude/agents`: optional frontmatter, and then a subagent's system prompt.

python-frontmatter finds the block between two lines of `---`, and loads its YAML. There is one
fallback, for the unquoted descriptions that Claude Code writes and accepts although they are not
YAML. Frontmatter may also be a JSON object, with or without the `---`. Every error names its line,
so that `subagents.py` can tell the user where to look.
"""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import yaml
from frontmatter.default_handlers import YAMLHandler

from relay_proto import jsontext

_TEXT_KEYS = ("description", "model")
_LIST_KEYS = ("tools", "disallowedTools", "skills")

_HANDLER = YAMLHandler(re.compile(r"(?:\A\s*-{3,}[ \t]*(?:json|ya?ml)?|^-{3,})[ \t]*$", re.M))
"""Unlike the default, it allows blank lines above the opening `---`, and a format after it."""
_JSON_OBJECT = re.compile(r'\s*(?=\{\s*["}])')
_STRAY_KEY = re.compile(r'(?:.*\n){0,5}?(?:name|description|tools|[{ \t]+"(?:name|tools)"):')
"""Frontmatter below a comment or a code fence. Read as the prompt, it would limit no tools."""
_NAME = re.compile(r"(?:[^\s,(]|\((?:[^()]|\([^()]*\))*\)|\()+")
"""Commas or spaces separate names, but not within brackets, as in `Bash(git diff *)`."""
_ENTRY_START = re.compile(
    r"^(?!(?:user|assistant|commentary|context|examples?|https?):)(?=[a-z][\w-]*:)", re.MULTILINE
)
"""The dialogues that Claude Code writes into a description look like keys, and are left out."""
_CLOSERS = {'"': '"', "'": "'", "[": "]", "{": "}"}


class AgentFile(NamedTuple):
    """The parts of an agent file that Relay uses."""

    system_prompt: str | None = None
    description: str | None = None
    model: str | None = None
    tools: tuple[str, ...] | None = None
    """None allows all tools, and an empty tuple allows none."""
    disallowed_tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()


class BadFrontmatter(ValueError):
    """An agent file has a mistake. The message names the line, and says what to do."""

    def __init__(self, line: int, why: str) -> None:
        super().__init__(f"line {line}: {why}")


class _Entry(NamedTuple):
    """One key of the frontmatter, with its value and its line in the file."""

    key: str
    value: object
    line: int


def parse_agent_file(text: str) -> AgentFile:
    """Parse an agent file, or raise `BadFrontmatter`. Keys that Relay does not use are ignored."""
    entries, body = _split(text)
    used: dict[str, _Entry] = {}
    for entry in entries:
        if entry.key in _TEXT_KEYS + _LIST_KEYS and used.setdefault(entry.key, entry) != entry:
            raise BadFrontmatter(entry.line, f"{entry.key!r} is given twice. Keep one.")
    given = [entry for entry in used.values() if entry.value is not None]
    texts = {entry.key: _as_text(entry) for entry in given if entry.key in _TEXT_KEYS}
    lists = {entry.key: _as_names(entry) for entry in given if entry.key in _LIST_KEYS}
    return AgentFile(
        system_prompt=body.strip() or None,
        description=texts.get("description") or None,
        model=texts.get("model") or None,
        tools=None if lists.get("tools") == ("*",) else lists.get("tools"),
        disallowed_tools=lists.get("disallowedTools", ()),
        skills=lists.get("skills", ()),
    )


def _split(text: str) -> tuple[list[_Entry], str]:
    """Return the entries of the frontmatter, and the text below it."""
    if _HANDLER.detect(text):
        return _split_at_dashes(text)
    if json_start := _JSON_OBJECT.match(text):
        return _load_json(text, json_start.end())
    if stray := _STRAY_KEY.match(text):
        why = "This is frontmatter, but the file does not open with it. Make --- the first line."
        raise BadFrontmatter(_line_at(text, stray.end()), why)
    if not text.strip():
        raise BadFrontmatter(1, "The file is empty. Write the agent's prompt in it.")
    return [], text


def _split_at_dashes(text: str) -> tuple[list[_Entry], str]:
    opening_line = _line_at(text, text.index("-"))
    try:
        header, body = _HANDLER.split(text)
    except ValueError:
        why = "The frontmatter never ends. Close it with a line of ---."
        raise BadFrontmatter(opening_line, why) from None
    json_start = _JSON_OBJECT.match(header)
    if not json_start:
        return _load_yaml_or_unquoted(header.removeprefix("\n"), opening_line + 1), body
    lines_above = "\n" * (opening_line - 1)  # With them, JSON's line numbers are the file's.
    header = lines_above + header
    entries, rest = _load_json(header, len(lines_above) + json_start.end())
    if rest.strip():
        line = _line_at(header, len(header) - len(rest.lstrip()))
        raise BadFrontmatter(line, "Text follows the JSON. Move it below the closing ---.")
    return entries, body


def _load_json(text: str, start: int) -> tuple[list[_Entry], str]:
    """Return the entries of the JSON object at `start`, and the text after the object.

    python-frontmatter's own JSON handler would need each of the outer braces alone on a line.
    """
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


def _load_yaml_or_unquoted(header: str, line: int) -> list[_Entry]:
    """Load the header as YAML. Failing that, load it key by key, and allow unquoted text."""
    with suppress(BadFrontmatter):
        return _load_yaml(header, line)
    entries: list[_Entry] = []
    for piece in _ENTRY_START.split(header):
        try:
            entries += _load_yaml(piece, line)
        except BadFrontmatter:
            key, _, rest = piece.partition(":")
            without_comments = re.sub(r"\n#.*", "", rest)
            value = re.sub(r"\s*\n[ \t]+", " ", without_comments).strip()
            if not (_ENTRY_START.match(piece) and _is_unquoted_text(key, value)):
                raise
            entries.append(_Entry(key, value, line))
        line += piece.count("\n")
    return entries


def _is_unquoted_text(key: str, value: str) -> bool:
    """Tell plain text that lacks its quotes from YAML that has a mistake in it."""
    if key in (*_LIST_KEYS, "model", "name"):
        return value == "*"
    is_closed = _CLOSERS.get(value[:1], "") in value[1:]
    return is_closed and value[:1] not in "|>" and ("\n" not in value or "<example>" in value)


class _NodeLoader(yaml.SafeLoader):
    """Loads YAML as nodes, which know their line, and keep `4.10` and `yes` as written."""

    def construct_document(self, node: yaml.Node) -> yaml.Node:
        return node


def _load_yaml(source: str, line: int) -> list[_Entry]:
    """Return the entries of YAML that starts on `line` of the file."""
    advice = "Mend the YAML, or put that value in quotes."
    try:
        root = _HANDLER.load(source, Loader=_NodeLoader)
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed at the end, but the mistake is where it opens.
        marks = (error.problem_mark, error.context_mark)
        offset = next((mark.line for mark in marks if mark and source[mark.index :].strip()), 0)
        raise BadFrontmatter(line + offset, f"{error.problem}. {advice}") from None
    except yaml.reader.ReaderError as error:
        offset = source.count("\n", 0, error.position)
        raise BadFrontmatter(line + offset, "It holds a control character. Remove that.") from None
    except (ValueError, OverflowError, RecursionError):
        raise BadFrontmatter(line, f"It cannot be read. {advice}") from None
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode):
        why = "The frontmatter must hold keys and values, as in `model: haiku`."
        raise BadFrontmatter(line + root.start_mark.line, why)
    return [
        _Entry(key.value, _value_of(node), line + key.start_mark.line)
        for key, node in root.value
        if isinstance(key, yaml.ScalarNode)
    ]


def _value_of(node: yaml.Node) -> object:
    if isinstance(node, yaml.SequenceNode):
        return [_scalar_of(item) for item in node.value]
    return _scalar_of(node)


def _scalar_of(node: yaml.Node) -> object:
    return None if node.tag.endswith(":null") else node.value


def _as_text(entry: _Entry) -> str:
    if not isinstance(entry.value, str):
        raise BadFrontmatter(entry.line, f"{entry.key!r} must be text. Put it in quotes.")
    return jsontext.clean(entry.value).strip()


def _as_names(entry: _Entry) -> tuple[str, ...]:
    items = entry.value if isinstance(entry.value, list) else [entry.value]
    if not all(isinstance(item, str) for item in items):
        why = f"{entry.key!r} must list names, as in `{entry.key}: one, two`."
        raise BadFrontmatter(entry.line, why)
    return tuple(_NAME.findall(jsontext.clean(",".join(map(str, items)))))


def _line_at(text: str, index: int) -> int:
    return text.count("\n", 0, index) + 1
