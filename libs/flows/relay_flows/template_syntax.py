"""Finds the tags that Handlebars parses, but that can never give what their author meant."""

import re
from collections.abc import Iterator
from itertools import pairwise

from relay_proto.errors import did_you_mean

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


def tag_problems(template: str) -> Iterator[str]:
    """Yield a sentence for each tag that is a bare literal, or that misuses a helper."""
    for tag in _TAG.finditer(template):
        if tag["body"] is None or tag["mark"] == "/":
            continue
        words = _WORD.findall(_BLOCK_PARAMETERS.sub("", tag["body"]))
        is_block = tag["mark"] in ("#", "^") or words[:1] == ["else"]
        if problem := _problem(words[1:] if words[:1] == ["else"] else words, is_block):
            shown = tag[0] if len(tag[0]) <= 60 else f"{tag[0][:60]}…"
            yield f"{shown} {problem}"


def _problem(words: list[str], is_block: bool) -> str | None:
    if not words:
        return None
    head = words[0]
    if _LITERAL.fullmatch(head):
        return "is a constant, and names no value."
    called = [word for before, word in pairwise(words) if before == "("]
    if head != "(" and len(words) > 1:
        called.insert(0, head)
    for name in called:
        if name not in HELPERS:
            hint = did_you_mean(name, HELPERS) or f" There are {', '.join(HELPERS)}."
            return f"calls {name[:60]!r}, which is no helper.{hint}"
        if name in BLOCK_HELPERS and not (is_block and name == head):
            return f"needs a block, as in {{{{#{name} …}}}}…{{{{/{name}}}}}."
    return None
