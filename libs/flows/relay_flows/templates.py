"""Renders and checks the templates of prompts, agents' tasks, questions and triggers.

Templates are strict, unescaped Handlebars. Only the template itself is expanded, so braces in the
data stay text.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from pydantic_handlebars import (
    HandlebarsEnvironment,
    HandlebarsError,
    check_template_compatibility,
    extract_dependencies,
)

from relay_flows.graph import Graph, known_handoffs, nearest_map, schemas_of_value
from relay_flows.references import INPUT, RESERVED_NAMES
from relay_flows.schemas.json_schema import SCHEMA_SECONDS, SCHEMA_SECONDS_PER_MIB, path_problem
from relay_proto import jsontext
from relay_proto.caches import cached_by_length
from relay_proto.decider import Computation, result_of
from relay_proto.faults import Fault, did_you_mean
from relay_proto.fields import JsonSchema
from relay_proto.limits import KIB, MIB
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import PromptStep

_HANDLEBARS = HandlebarsEnvironment(strict=True, max_output_size=64 * MIB)
_QUICK_CHARACTERS = 16 * KIB
"""Templates that are longer than this together are checked in a worker process."""


class _JsonObject(dict[str, Any]):
    def __str__(self) -> str:
        return jsontext.dump(self)


class _JsonList(list[Any]):
    def __str__(self) -> str:
        return jsontext.dump(self)


_MISSING_KEY_MESSAGE = re.compile(r"(@?)'([^']*)' references missing context key")
"""The Handlebars library's error for a missing value, which Relay rewords."""


def json_printable(value: Any) -> Any:
    """Return `value` with objects and lists that print as JSON. A second call copies nothing."""
    if type(value) is dict:
        return _JsonObject({key: json_printable(item) for key, item in value.items()})
    if type(value) is list:
        return _JsonList(map(json_printable, value))
    return value


@cached_by_length(2 * MIB)
def _compile(template: str) -> Callable[[Any], str]:
    # The public `compile` copies the values into plain dicts and lists, which print as Python.
    return _HANDLEBARS._compile_fn(template)


def render_prompt(
    step: PromptStep, values: Mapping[str, Any], correction: str | None = None
) -> str:
    """Render a step's prompt. On a retry, `correction` says why the last reply was refused."""
    prompt = render_with_context(step.prompt or "", step.context_from, values)
    if correction:
        prompt += f"\n\nYour last reply was refused. {correction}\nReply again, corrected."
    return jsontext.clean(prompt)


def render_with_context(
    template: str, context_from: Sequence[str], values: Mapping[str, Any]
) -> str:
    """Render a template, after a `<context>` block with the handoffs in `context_from`."""
    prompt = render_step_template(template, context_from, values)
    blocks = []
    for name in (entry.removesuffix("?") for entry in context_from):
        if name in values:
            # In JSON, `<\/` means `</`, and no value can then close its own block.
            text = jsontext.dump(values[name]).replace("</", "<\\/")
            blocks.append(f'<handoff name="{name}">\n{text}\n</handoff>\n')
    return f"<context>\n{''.join(blocks)}</context>\n\n{prompt}" if blocks else prompt


def render_step_template(
    template: str, context_from: Sequence[str], values: Mapping[str, Any]
) -> str:
    """Render a template over the input, the item and the handoffs in `context_from`.

    Raise `StepFailureError` if a required value is missing.
    """
    context = {name: values[name] for name in RESERVED_NAMES if name in values}
    for entry in context_from:
        name = entry.removesuffix("?")
        if name == entry and name not in values:
            raise _missing_value_error(
                f"No step has written the handoff {name!r}. Write '{name}?' to allow it"
            )
        context[name] = values.get(name)
    try:
        return render_template(template, context)
    except ValueError as error:
        raise _missing_value_error(str(error)) from None


def render_template(template: str, context: Mapping[str, Any]) -> str:
    """Render a template over any values, or raise a `ValueError` that says what is wrong."""
    try:
        return _compile(template)(json_printable(dict(context)))
    except (HandlebarsError, RecursionError) as error:
        problem = str(error).removeprefix("Strict mode: ")
        raise ValueError(
            _MISSING_KEY_MESSAGE.sub(r"{{\1\2}} has no value: there is no", problem)
        ) from None


def syntax_problem(template: str) -> str | None:
    """Return why a template is wrong whatever its values are, or None if it is not."""
    try:
        _compile(template)
        problem = next(_tag_problems(template), None)
        if not problem:
            _names_in(template)  # This raises for some tags that compile.
            return None
    except (HandlebarsError, RecursionError) as error:
        problem = f"{error}."
    except AssertionError:  # The library asserts that each tag starts with a path.
        problem = "A tag starts with something other than a name."
    return f"{problem} Mend the template, which is Handlebars, or write \\{{{{ for literal braces."


def syntax_faults(templates: Mapping[str, str]) -> list[Fault]:
    """Return a fault for each template with bad syntax, by its key. May raise `WorkDeferred`."""
    tagged = {path: text for path, text in templates.items() if "{{" in text}
    size = sum(map(len, tagged.values()))
    if size <= _QUICK_CHARACTERS:
        return _syntax_faults(tagged)
    seconds = SCHEMA_SECONDS + SCHEMA_SECONDS_PER_MIB * size / MIB
    too_slow = [Fault(path="steps", message=f"Reading the templates took over {seconds:.0f} s.")]
    return result_of(Computation(_syntax_faults, (tagged,), seconds, too_slow))


def _syntax_faults(templates: Mapping[str, str]) -> list[Fault]:
    problems = {path: syntax_problem(text) for path, text in templates.items()}
    return [Fault(path=path, message=problem) for path, problem in problems.items() if problem]


def _missing_value_error(problem: str) -> StepFailureError:
    return StepFailureError(f"The prompt cannot be rendered. {problem}.", FailureCode.MISSING_VALUE)


def template_problems(
    template: str, context_from: Sequence[str], graph: Graph, input_schema: JsonSchema | None
) -> Iterator[str]:
    """Yield what is sure to keep a template from rendering, as far as the schemas tell."""
    given = RESERVED_NAMES if nearest_map(graph) else (INPUT,)
    visible = [*given, *(entry.removesuffix("?") for entry in context_from)]
    if problem := syntax_problem(template):
        yield problem
        return
    for name in sorted(_names_in(template)):
        if name in visible:
            schemas = schemas_of_value(graph, name, input_schema)
            found = [_field_problems(template, name, jsontext.dump(schema)) for schema in schemas]
            if all(found):  # A field is wrong only if no possible schema has it.
                yield from found[0]
        elif name in RESERVED_NAMES:
            yield f"It uses {name!r}, which is there only in the body of a map."
        elif name in known_handoffs(graph):
            yield f"It uses the handoff {name!r}. Add that to context_from."
        else:
            yield f"It uses {name!r}, which is no input or handoff.{did_you_mean(name, visible)}"


@cached_by_length(2 * MIB)
def _names_in(template: str) -> set[str]:
    return extract_dependencies(template)


@cached_by_length(2 * MIB)
def _field_problems(template: str, name: str, schema_text: str) -> list[str]:
    schema = jsontext.parse(schema_text)
    context = {"type": "object", "properties": {name: schema}, "$defs": schema.get("$defs", {})}
    issues = check_template_compatibility(template, context).issues
    problems = []
    # The library also reports paths into open schemas, so each report is checked again.
    for reported in dict.fromkeys(issue.field_path for issue in issues):
        root, *path = reported.removeprefix("@root.").split(".")
        if root == name and (problem := path_problem(schema, path)):
            problems.append(f"It uses {reported!r}. {problem}")
    return problems


BLOCK_HELPERS = ("if", "unless", "each", "with")
HELPERS = (*BLOCK_HELPERS, "lookup", "log")

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\[[^\]]*\]"""
_TAG = re.compile(
    rf"""
      \\\{{\{{+                                                  # escaped braces
    | \{{\{{\{{\{{.*?\{{\{{\{{\{{/.*?\}}\}}\}}\}}                # a raw block
    | \{{\{{~?!--.*?--~?\}}\}} | \{{\{{~?!.*?\}}\}}              # comments
    | \{{\{{[~\s]*(?P<mark>[\#^/&{{]?)(?P<body>(?:{_QUOTED}|[^}}])*+)\}}\}}
    """,
    re.VERBOSE | re.DOTALL,
)
_WORD = re.compile(rf"[()]|(?:{_QUOTED}|[^\s()~])+")
_BLOCK_PARAMETERS = re.compile(r"\bas\s*\|[^|]*\|")
_LITERAL = re.compile(r"""-?\d+(\.\d+)?|true|false|null|undefined|["'].*""", re.DOTALL)


def _tag_problems(template: str) -> Iterator[str]:
    """Yield a problem for each tag that parses but cannot work, such as a misused helper."""
    for tag in _TAG.finditer(template):
        if tag["body"] is None or tag["mark"] == "/":
            continue
        words = _WORD.findall(_BLOCK_PARAMETERS.sub("", tag["body"]))
        is_block = tag["mark"] in ("#", "^") or words[:1] == ["else"]
        if problem := _tag_problem(words[1:] if words[:1] == ["else"] else words, is_block):
            shown = tag[0] if len(tag[0]) <= 60 else f"{tag[0][:60]}…"
            yield f"{shown} {problem}"


def _tag_problem(words: list[str], is_block: bool) -> str | None:
    if not words:
        return None
    first = words[0]
    if _LITERAL.fullmatch(first):
        return "is a constant, and names no value."
    called = [word for before, word in pairwise(words) if before == "("]
    if first != "(" and len(words) > 1:
        called.insert(0, first)
    for name in called:
        if name not in HELPERS:
            hint = did_you_mean(name, HELPERS) or f" There are {', '.join(HELPERS)}."
            return f"calls {name[:60]!r}, which is no helper.{hint}"
        if name in BLOCK_HELPERS and not (is_block and name == first):
            return f"needs a block, as in {{{{#{name} …}}}}…{{{{/{name}}}}}."
    return None
