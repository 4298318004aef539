"""Follows a person's keys, to know whether they have left half a line in the program.

A session delivers no message while there is such a line, because the two would be sent as one.
"""

import re
from typing import NamedTuple

from relay_host.terminal.escapes import TerminalToken, Tokenizer, parse_numbers
from relay_host.terminal.screen import QUERY_ANSWER

MAX_LINE = 65536
_ESCAPE = "\x1b"
_ENTER = ("\r", "\n")
_CLEAR = ("\x03", "\x15")
_ERASE = ("\x7f", "\b")
_ERASE_WORD = "\x17"
_RECALL = ("\x1b[A", "\x1bOA", "\x10", "\x12", "\x19")
"""Up, Ctrl-P, Ctrl-R and Ctrl-Y, which bring back text."""
_RECALLED = "? " * 500
"""Stands for text of unknown length, which Backspace is not trusted to remove."""
_PASTE_EDGES = {"\x1b[200~": True, "\x1b[201~": False}
_LAST_WORD = re.compile(r"\S*\s*")
_REPORT = re.compile(r"\x1b(\[([IO]|[<>?].*|[\d;]*[Mnty]|[\d;]*\$y)|[\]P_].*)", re.DOTALL)
"""Focus, the mouse and answers: what a terminal sends by itself."""
_OLD_MOUSE_REPORT = re.compile(rb"\x1b\[M...", re.DOTALL)
_TWO_PART_KEY = re.compile(rb"\x1b(?:O([A-Za-z])|[\r\n\x7f])")
_SHIFT = 1
_CONTROL = 4
_LOCKS = 64 | 128


class KeyPress(NamedTuple):
    """What one batch of keys turned out to be."""

    keys: bytes
    """The keys to pass on, without an attached terminal's answers to queries.

    The screen has already given its own answers.
    """
    by_a_person: bool
    """False if the bytes were only what a terminal sends by itself."""
    sent_a_line: bool


class Keyboard:
    """Keeps a guess at the line being typed, which errs towards there being one.

    Enter, Ctrl-C and Ctrl-U end the line.
    """

    def __init__(self) -> None:
        self.line = ""
        self._tokenizer = Tokenizer()
        self._is_pasting = False

    def press(self, keys: bytes) -> KeyPress:
        """Apply keys to `line`, and return what they were."""
        if self._tokenizer.unfinished == b"\x1b" and not keys.startswith((b"[", b"]")):
            self._tokenizer = Tokenizer()  # That was the Esc key, and not the start of a sequence.
        plain = _TWO_PART_KEY.sub(_as_one_token, _OLD_MOUSE_REPORT.sub(b"", keys))
        by_a_person = keys == b"\x1b"
        sent_a_line = False
        for token in self._tokenizer.feed(plain):
            if QUERY_ANSWER.fullmatch(token[0]):
                keys = keys.replace(token[0].encode(), b"", 1)
            elif not _REPORT.fullmatch(token[0]):
                by_a_person = True
                sent_a_line |= self._edit(_key_of(token))
        return KeyPress(keys, by_a_person, sent_a_line)

    def _edit(self, key: str) -> bool:
        """Apply one key to the line. Return whether the key sent the line."""
        line = self.line
        if key in _PASTE_EDGES:
            self._is_pasting = _PASTE_EDGES[key]
        elif key in _CLEAR:
            self.line = ""
            self._is_pasting = False
        elif key in _RECALL:
            self.line = _RECALLED
        elif self._is_pasting or (key[0] >= " " and key != "\x7f"):
            self.line = (line + key)[-MAX_LINE:]
        elif key in _ENTER:
            self.line = ""
            return bool(line)
        elif key in _ERASE:
            self.line = line[:-1]
        elif key == _ERASE_WORD:
            self.line = _LAST_WORD.sub("", line.rstrip()[::-1], count=1)[::-1]
        return False


def _as_one_token(key: re.Match[bytes]) -> bytes:
    """Rewrite a key that would be two tokens as one with the same effect on the line.

    An arrow gets its usual form, Alt-Enter adds to the line, and Alt-Backspace erases a word.
    """
    if key[1]:
        return b"\x1b[" + key[1]
    return _ERASE_WORD.encode() if key[0].endswith(b"\x7f") else b" "


def _key_of(token: TerminalToken) -> str:
    """Return a key in its classic form, also if it came in kitty's or xterm's newer encoding."""
    match token["final"], parse_numbers(token["parameters"] or ""):
        case ("u", [code, modifiers, *_]) | ("~", [27, modifiers, code]):
            held_modifiers = max(modifiers - 1, 0) & ~_LOCKS
        case "u", [code]:
            held_modifiers = 0
        case _:
            return token[0]
    if held_modifiers == _CONTROL and ord("a") <= code <= ord("z"):
        return chr(code & 0x1F)
    if code == ord("\r") and held_modifiers:
        return " "
    return chr(code) if code < 0xD800 and held_modifiers in (0, _SHIFT) else _ESCAPE
