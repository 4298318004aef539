"""Finds the JSON that becomes a step's handoff, in a model's reply or a script's stdout.

The schema never chooses among the values in a reply, because a quoted sample fits it as well as
the answer does. The choice depends only on where the values stand:

1. Only the last value can be the answer. If it is broken or cut off, there is no answer.
2. It must end the reply, or be set apart: start a line, or follow a colon. A value in the middle
   of a sentence may be a quotation, so the reply is refused as unclear.
3. If a different value comes before it, it must both end the reply and be set apart.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from relay_proto import jsontext
from relay_proto.fields import JsonSchema
from relay_proto.runs.failures import FailureCode, StepFailureError

_ONE_FENCE = re.compile(r"```[^\n`]*\n(.*)\n[ \t]*```", re.DOTALL)
# Python's and JavaScript's literals count too, so that no part of one is taken for the answer.
_OPENER = re.compile(
    r"""
      (?:^[ \t]*\{)                                         # an object that starts a line
    | \{\s*(?:\}|(?:"[^"\n]*"|'[^'\n]*'|\w+)\s*:)           # an object, by its first key
    | (?<!["'`])\{\s*(?:"[^"\n]*"?\s*)?\Z                   # an object, cut off before that
    | (?<![\w"'`])\[\s*(?:[-\d"'{\[\]]|true|false|null|\Z)  # a list
    | ["'`]\[\s*[\d{\["][^)\n]                              # a list in quotes
    """,
    re.VERBOSE | re.MULTILINE,
)
_BRACKET = re.compile(r"[\[{]")
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[\[\]{}]|\n')
_PROSE_OR_FENCE = re.compile(r"[^\W\d_]|[ \t]*```")
_SCALAR_AT_THE_END = re.compile(r'(?:^|:)[ \t`*]*(true|false|null|-?\d[\d.eE+-]*?|".*")\.?$')
_CLOSING_MARKS = " \t\r\n`*."
_MORE_WAS_TO_COME = re.compile(r"(?::[*\s]*|```\w+)\Z")
_LOOK_BACK = 80
"""How far before a value to look for the start of its line, or a colon."""


@dataclass(frozen=True)
class _Span:
    """A part of a reply that is JSON, or was meant to be."""

    start: int
    end: int
    value: Any = None
    error: str | None = None


def json_in_stdout(text: str, schema: JsonSchema | None) -> str:
    """Return a script's stdout, which must be JSON and nothing else.

    If the schema asks for a string, stdout is that string, without its last newline.
    """
    if asks_for_text(schema):
        return jsontext.dump(re.sub(r"\r?\n\Z", "", text))
    return _strict_json(text.strip(), "Its stdout")


def json_in_reply(text: str, schema: JsonSchema | None, cut_off: bool = False) -> str:
    """Return the JSON of a reply's final answer, which may sit in a code fence or in prose.

    `cut_off` says that the vendor stopped the model before it had finished.
    """
    text = text.strip()
    fence = _ONE_FENCE.fullmatch(text)
    whole = fence[1].strip() if fence else text
    if asks_for_text(schema):
        return _string_in(text, whole, schema or {})
    with suppress(StepFailureError):
        return _strict_json(whole, "The reply")
    spans = [span for span in _spans(text) if not _is_prose(text, span, schema)]
    if not spans:
        return _strict_json(whole, "The reply")
    *earlier, last = spans
    if last.error:
        raise _not_json("The reply", last.error)
    if cut_off or _MORE_WAS_TO_COME.search(text[-_LOOK_BACK:]):
        raise _refusal("The reply was cut off before its answer.")
    if any(_competes(text, span, last) for span in earlier) and not _concludes(text, last):
        raise _refusal("The reply holds several JSON values, and it is unclear which one counts.")
    if not (_is_set_apart(text, last) or _ends_the_reply(text, last)):
        raise _refusal("The reply has JSON inside a sentence, so it is unclear if that counts.")
    return _strict_json(text[last.start : last.end], "The reply")


def asks_for_text(schema: JsonSchema | None) -> bool:
    """Return whether the schema is for a string, so that plain text will do."""
    return schema is not None and schema.get("type") == "string"


def _string_in(text: str, whole: str, schema: JsonSchema) -> str:
    """Return the reply as a JSON string.

    A reply that is a JSON string already is not quoted again. If the schema limits the string's
    values, a JSON string at the end of the reply counts too.
    """
    candidates = [whole]
    if schema.keys() & {"enum", "const", "pattern"} and (last := _scalar_at_the_end(text)):
        candidates.append(text[last.start : last.end])
    for candidate in candidates:
        with suppress(ValueError):
            if isinstance(jsontext.parse(candidate), str):
                return _strict_json(candidate, "The reply")
    return jsontext.dump(text)


def _spans(text: str) -> Iterator[_Span]:
    """Yield the outermost objects and lists, and a scalar if one ends the reply."""
    position = 0
    while opener := _OPENER.search(text, position):
        bracket = _BRACKET.search(text, opener.start())
        assert bracket
        span = _read_at(text, bracket.start())
        yield span
        position = span.end
    if (scalar := _scalar_at_the_end(text)) and scalar.start >= position:
        yield scalar


def _read_at(text: str, start: int) -> _Span:
    try:
        value, end = jsontext.DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        return _Span(start, _end_of_broken(text, start, error.pos), error=str(error))
    except ValueError as error:
        return _Span(start, _end_of_broken(text, start, start), error=str(error))
    except RecursionError:
        return _Span(start, len(text), error=str(jsontext.too_deep_error()))
    return _Span(start, end, value)


def _end_of_broken(text: str, start: int, broken_at: int) -> int:
    """Find where a broken value's brackets close or, if they do not, where prose takes over."""
    depth = 0
    is_inline = not _starts_a_line(text, start)
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        if token.end() <= broken_at:
            continue
        if depth <= 0:
            return token.end()
        if token[0] == "\n":
            goes_on = _text_before(text, token.start()).rstrip().endswith(("[", "{", ",", ":"))
            if _PROSE_OR_FENCE.match(text, token.end()) or (is_inline and not goes_on):
                return token.start()
    return len(text)


def _scalar_at_the_end(text: str) -> _Span | None:
    """Find a number, boolean, null or string that is the last line, or follows its colon."""
    body = text.rstrip(_CLOSING_MARKS)
    line_start = body.rfind("\n") + 1
    if found := _SCALAR_AT_THE_END.search(body[line_start:]):
        with suppress(ValueError):
            value = jsontext.parse(found[1])
            return _Span(line_start + found.start(1), line_start + found.end(1), value)
    return None


def _is_prose(text: str, span: _Span, schema: JsonSchema | None) -> bool:
    """Return whether a value in a sentence is of a kind that was not asked for, as `[1]` may be."""
    if _starts_a_line(text, span.start) and text[span.start] != "[":
        return False
    wanted = (schema or {}).get("type")
    match text[span.start]:
        case "{":
            return False
        case "[":
            return wanted == "object" and not _concludes(text, span)
        case _:
            return not schema or wanted in ("object", "array")


def _competes(text: str, earlier: _Span, last: _Span) -> bool:
    """Return whether an earlier span could be the answer instead of the last.

    Broken JSON inside a sentence does not compete with a value that starts a line.
    """
    if earlier.error:
        return _starts_a_line(text, earlier.start) or not _starts_a_line(text, last.start)
    return json.dumps(earlier.value, sort_keys=True) != json.dumps(last.value, sort_keys=True)


def _concludes(text: str, span: _Span) -> bool:
    return _is_set_apart(text, span) and _ends_the_reply(text, span)


def _is_set_apart(text: str, span: _Span) -> bool:
    """Return whether the value starts a line or follows a colon."""
    follows_a_colon = _text_before(text, span.start).rstrip(" \t`*").endswith(":")
    return follows_a_colon or _starts_a_line(text, span.start)


def _ends_the_reply(text: str, span: _Span) -> bool:
    return span.end >= len(text.rstrip(_CLOSING_MARKS))


def _starts_a_line(text: str, position: int) -> bool:
    before = _text_before(text, position).rstrip(" \t`*")
    return not before or before.endswith("\n")


def _text_before(text: str, position: int) -> str:
    return text[max(0, position - _LOOK_BACK) : position]


def _strict_json(candidate: str, source: str) -> str:
    """Return the JSON as it was written if that is strict JSON, and otherwise written afresh."""
    try:
        value = jsontext.parse(candidate)
    except ValueError as error:
        raise _not_json(source, str(error)) from None
    with suppress(ValueError):
        json.loads(candidate.encode())
        return candidate
    return jsontext.dump(value)


def _not_json(source: str, why: str) -> StepFailureError:
    return StepFailureError(
        f'{source} is not JSON: {why}. A handoff is JSON, unless it has "schema": str.',
        FailureCode.HANDOFF_SCHEMA,
    )


def _refusal(problem: str) -> StepFailureError:
    advice = "End the reply with the answer as one JSON value, and write nothing after it."
    return StepFailureError(f"{problem} {advice}", FailureCode.HANDOFF_SCHEMA)
