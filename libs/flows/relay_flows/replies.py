"""Finding the handoff in what a model or a script wrote."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from relay_flows.schemas import value_faults
from relay_proto import jsontext
from relay_proto.errors import Fault
from relay_proto.failures import FailureCode, StepFailureError
from relay_proto.flow import JsonSchema

_FENCE = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
# Python's and JavaScript's literals open too, so that no part of one is taken for the answer.
_OPENER = re.compile(r"""\{\s*(?:["'}]|\w+\s*:)|\[\s*[-\d"'{\[\]tfn]""")
# Each false start can cost a pass over the reply.
MAX_CANDIDATES = 50


def json_from_stdout(text: str, schema: JsonSchema | None) -> str:
    """A script's stdout must be JSON and nothing else, unless its schema asks for a string.

    Then it is that string, but for one last newline.
    """
    literal = jsontext.dump(re.sub(r"\r?\n\Z", "", text))
    return _first_that_fits(
        [literal if asks_for_text(schema) else text.strip()], schema, "Its stdout"
    )


def json_from_reply(text: str, schema: JsonSchema | None) -> str:
    """A model's JSON may sit in a code fence or in prose."""
    return _first_that_fits(_candidates(text.strip(), schema), schema, "The reply")


def asks_for_text(schema: JsonSchema | None) -> bool:
    return schema is not None and schema.get("type") == "string"


def _candidates(text: str, schema: JsonSchema | None) -> Iterator[str]:
    fences = list(islice(_FENCE.finditer(text), MAX_CANDIDATES))
    fenced = [fence[1].strip() for fence in fences]
    if fences and fences[0][0] == text:
        yield fenced.pop()
    yield text
    if asks_for_text(schema):
        yield jsontext.dump(text)
    yield from reversed(fenced)
    yield from sorted(_embedded(text), key=len, reverse=True)


def _embedded(text: str) -> Iterator[str]:
    """Outermost values only: a part of a broken or cut-off value is not the answer."""
    at = 0
    for _ in range(MAX_CANDIDATES):
        if not (opener := _OPENER.search(text, at)):
            return
        try:
            _, at = jsontext.DECODER.raw_decode(text, opener.start())
            yield text[opener.start() : at]
        except json.JSONDecodeError as error:
            at = _after_brackets(text, opener.start(), error.pos)
        except (ValueError, RecursionError):
            return


def _after_brackets(text: str, start: int, broken_at: int) -> int:
    depth = 0
    for bracket in re.compile(r"[\[\]{}]").finditer(text, start):
        depth += 1 if bracket[0] in "[{" else -1
        if depth <= 0 and bracket.end() > broken_at:
            return bracket.end()
    return len(text)


def _first_that_fits(candidates: Iterable[str], schema: JsonSchema | None, source: str) -> str:
    misfit: list[Fault] = []
    unreadable = ""
    for candidate in candidates:
        try:
            value = jsontext.parse(candidate)
        except ValueError as error:
            unreadable = unreadable or str(error)
            continue
        if faults := value_faults(value, schema, "$") if schema else []:
            misfit = misfit or faults
            continue
        with suppress(ValueError):
            json.loads(candidate.encode())
            return candidate  # As it was written, whenever that is strict JSON.
        return jsontext.dump(value)
    if misfit:
        listed = "".join(f"\n  - {fault}" for fault in misfit)
        raise StepFailureError(
            f"{source} does not fit the schema:{listed}", FailureCode.HANDOFF_SCHEMA
        )
    raise StepFailureError(
        f'{source} is not JSON: {unreadable}. A handoff is JSON, unless it has "schema": str.',
        FailureCode.HANDOFF_SCHEMA,
    )
