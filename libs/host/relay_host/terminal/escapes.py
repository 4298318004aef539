"""Cuts what passes through a terminal, either way, into text, controls and escape sequences."""

import codecs
import re

MAX_UNFINISHED = 1024
"""Of a sequence that goes on and on, such as an image, only this much is kept."""

_TOKEN = re.compile(
    r"""
      (?P<text>[^\x00-\x1f\x7f-\x9f]+)
    | (?P<csi>\x1b\[ (?P<prefix>[<=>?]?) (?P<parameters>[0-?]*+) (?P<final>[ -/]*+[@-~]))
    | (?P<unfinished>\x1b (?: \[[0-?]*+[ -/]*+ | [\]PX^_][^\x07\x18\x1a\x1b]*+\x1b? | [ -/]*+ ) \Z)
    | (?P<string>\x1b (?P<body>[\]PX^_][^\x07\x18\x1a\x1b]*+) (?:[\x07\x18\x1a]|\x1b\\)?)
    | (?P<escape>\x1b[ -/]*+[0-~])
    | (?P<control>.)
    """,
    re.VERBOSE | re.DOTALL,
)

TerminalToken = re.Match[str]
"""Its `lastgroup` is its kind: `text`, `csi`, `string`, `escape` or `control`."""


class Tokenizer:
    """A character or a sequence may be split over any number of pieces."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def feed(self, data: bytes) -> list[TerminalToken]:
        tokens = list(_TOKEN.finditer(self._unfinished + self._decoder.decode(data)))
        rest = tokens.pop()[0] if tokens and tokens[-1].lastgroup == "unfinished" else ""
        # The last character may be the first half of a terminator.
        self._unfinished = rest[:-1][:MAX_UNFINISHED] + rest[-1:]
        return tokens

    @property
    def unfinished(self) -> bytes:
        return self._unfinished.encode() + self._decoder.getstate()[0]


def parse_numbers(parameters: str) -> list[int]:
    """Those of a control sequence. One that is left out, or is no number, is 0."""
    firsts = (parameter.partition(":")[0] for parameter in parameters.split(";"))
    return [int(first[:6]) if first.isdecimal() else 0 for first in firsts]
