"""What a session with no terminal shows in place of one, and the line that a person types there."""

import codecs
import re
from collections.abc import Callable, Iterator

from relay_proto.errors import LimitExceeded

KEPT_CHARACTERS = 64 * 1024
MAX_TYPED_CHARACTERS = 256 * 1024
INTERRUPT = "\x03"

_SEQUENCE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O[A-Z])"
_CONTROLS = re.compile(f"{_SEQUENCE}|[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_KEY = re.compile(f"{_SEQUENCE}|\r\n|[^\0-\x1f\x7f-\x9f]+|.", re.DOTALL)


class Transcript:
    """Lines of plain text. Nothing that an agent says can move the cursor of whoever watches."""

    def __init__(self, printed: Callable[[bytes], None]) -> None:
        self._printed = printed
        self._lines = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.typed = ""
        """Not yet sent. It stays below the last line."""

    def add(self, text: str) -> None:
        lines = _CONTROLS.sub("", text).rstrip("\n") + "\n"
        self._lines = (self._lines + lines)[-KEPT_CHARACTERS:]
        self._print(f"\n{lines}{self.typed}" if self.typed else lines)

    def type(self, keys: bytes) -> Iterator[str]:
        """Each line that `keys` finish, and `INTERRUPT` for Ctrl-C or Esc."""
        if len(self.typed) + len(keys) > MAX_TYPED_CHARACTERS:
            raise LimitExceeded(
                f"A typed line holds at most {MAX_TYPED_CHARACTERS} characters. "
                "Clear it with Ctrl-U, and send the text as a message."
            )
        for key in _KEY.findall(self._decoder.decode(keys)):
            if key in ("\r", "\n", "\r\n"):
                if line := self._erase(len(self.typed)).strip():
                    yield line
            elif key in ("\x7f", "\b"):
                self._erase(1)
            elif key in ("\x15", "\x03", "\x1b"):
                self._erase(len(self.typed))
                if key != "\x15":
                    yield INTERRUPT
            elif not _CONTROLS.match(key):
                self.typed += key
                self._print(key)

    def tail(self, rows: int) -> str:
        return "\n".join((self._lines + self.typed).split("\n")[-rows:])

    def _erase(self, count: int) -> str:
        cut = max(len(self.typed) - count, 0)
        self.typed, erased = self.typed[:cut], self.typed[cut:]
        self._print("\b \b" * len(erased))
        return erased

    def _print(self, text: str) -> None:
        if text:
            self._printed(for_terminal(text))


def for_terminal(text: str) -> bytes:
    return text.replace("\n", "\r\n").encode()
