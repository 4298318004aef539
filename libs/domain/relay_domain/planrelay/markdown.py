"""Anyone's text as Markdown. Code stays code, and nothing becomes a heading, a link or HTML."""

import re
from collections.abc import Iterator

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FENCED = re.compile(
    r"^[ \t]*(`{3,}+|~{3,}+) *+[\w+#.-]* *\n(.*?)(?:^[ \t]*\1[`~]*[ \t]*$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_INDENTED = re.compile(r"^[^\S\n]+\S", re.MULTILINE)
_INLINE = re.compile(
    r"(?P<code>(?<!`)(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`))"
    r"|[\\`*\[<~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[#>+=|:-]|^\d+[.)](?!\S)"
)
"""A span of code, or what ends in a mark to escape. An underscore inside a word is no mark."""


def line(text: str) -> str:
    return _inline(_visible(" ".join(text.split())))


def blocks(text: str, lead: str = "") -> str:
    """`lead` is Markdown that comes before it, on the same line if it can."""
    body = "\n\n".join(filter(None, _blocks(_visible(text))))
    gap = "\n\n" if re.match(r"`{3,}\n", body) else " "
    return f"{lead}{gap}{body}" if lead else body


def fenced(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def _blocks(text: str) -> Iterator[str]:
    """A fence loses its language, since some, like mermaid, are drawn with links of their own."""
    end = 0
    for found in _FENCED.finditer(text):
        yield from _unfenced(text[end : found.start()])
        yield fenced(found[2].removesuffix("\n"))
        end = found.end()
    yield from _unfenced(text[end:])


def _unfenced(text: str) -> Iterator[str]:
    """Only a fence keeps indentation. One holds all from the first such paragraph to the last."""
    paragraphs = text.split("\n\n")
    indented = [n for n, one in enumerate(paragraphs) if _INDENTED.search(one)]
    first, after = (indented[0], indented[-1] + 1) if indented else (0, 0)
    yield from map(_paragraph, paragraphs[:first])
    if indented:
        yield fenced("\n\n".join(paragraphs[first:after]).strip("\n"))
    yield from map(_paragraph, paragraphs[after:])


def _paragraph(text: str) -> str:
    """Two spaces keep the end of each line."""
    return "  \n".join(_inline(one.strip()) for one in text.split("\n") if one.strip())


def _inline(text: str) -> str:
    return _INLINE.sub(lambda found: found["code"] or f"{found[0][:-1]}\\{found[0][-1]}", text)


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
