"""Splits a terminal's input or output into text, control characters and escape sequences.

The screen, the keyboard and `relay attach` all read their bytes through `Tokenizer`.
"""

import codecs
import re

MAX_UNFINISHED = 1024
"""Only this many characters are kept of a sequence that goes on and on, such as an image."""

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
"""One token. Its `lastgroup` is its kind: `text`, `csi`, `string`, `escape` or `control`."""


class Tokenizer:
    """Tokenizes a stream in which a character or a sequence may be split over many pieces."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def feed(self, data: bytes) -> list[TerminalToken]:
        """Return the tokens that `data` completes, and keep an unfinished one for the next call."""
        tokens = list(_TOKEN.finditer(self._unfinished + self._decoder.decode(data)))
        rest = tokens.pop()[0] if tokens and tokens[-1].lastgroup == "unfinished" else ""
        # The last character may be the first half of a terminator.
        self._unfinished = rest[:-1][:MAX_UNFINISHED] + rest[-1:]
        return tokens

    @property
    def unfinished(self) -> bytes:
        """The bytes of the sequence or character that has not ended yet."""
        return self._unfinished.encode() + self._decoder.getstate()[0]


def parse_numbers(parameters: str) -> list[int]:
    """Parse the parameters of a control sequence. One that is missing, or no number, is 0."""
    values = (parameter.partition(":")[0] for parameter in parameters.split(";"))
    return [int(value[:6]) if value.isdecimal() else 0 for value in values]
