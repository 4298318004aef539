"""Follows a person's keys, to know whether they have left half a line in the program."""

import re
from typing import NamedTuple

from relay_host.terminal.escapes import TerminalToken, Tokenizer, parse_numbers
from relay_host.terminal.screen import QUERY_ANSWER

MAX_LINE = 65536
_ESCAPE = "\x1b"
_ENTER, _CLEAR, _ERASE, _ERASE_WORD = ("\r", "\n"), ("\x03", "\x15"), ("\x7f", "\b"), "\x17"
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
_SHIFT, _CONTROL, _LOCKS = 1, 4, 64 | 128


class KeyPress(NamedTuple):
    keys: bytes
    """To pass on. An attached terminal's answers are left out where the screen gave its own."""
    by_a_person: bool
    sent_a_line: bool


class Keyboard:
    """The line is a guess, which errs towards there being one. Enter, Ctrl-C and Ctrl-U end it."""

    def __init__(self) -> None:
        self.line = ""
        self._tokenizer = Tokenizer()
        self._is_pasting = False

    def press(self, keys: bytes) -> KeyPress:
        if self._tokenizer.unfinished == b"\x1b" and not keys.startswith((b"[", b"]")):
            self._tokenizer = Tokenizer()  # That was the Esc key, and not the start of a sequence.
        plain = _TWO_PART_KEY.sub(_as_one_token, _OLD_MOUSE_REPORT.sub(b"", keys))
        by_a_person, sent_a_line = keys == b"\x1b", False
        for token in self._tokenizer.feed(plain):
            if QUERY_ANSWER.fullmatch(token[0]):
                keys = keys.replace(token[0].encode(), b"", 1)
            elif not _REPORT.fullmatch(token[0]):
                by_a_person = True
                sent_a_line |= self._edit(_key_of(token))
        return KeyPress(keys, by_a_person, sent_a_line)

    def _edit(self, key: str) -> bool:
        """Whether that sent a line."""
        line = self.line
        if key in _PASTE_EDGES:
            self._is_pasting = _PASTE_EDGES[key]
        elif key in _CLEAR:
            self.line, self._is_pasting = "", False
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
    """An arrow in its usual form. Alt-Enter adds to the line, and Alt-Backspace erases a word."""
    return b"\x1b[" + key[1] if key[1] else b"\x17" if key[0].endswith(b"\x7f") else b" "


def _key_of(token: TerminalToken) -> str:
    """A key as it always was, also if the program asked for kitty's or xterm's newer forms."""
    match token["final"], parse_numbers(token["parameters"] or ""):
        case ("u", [code, modifiers, *_]) | ("~", [27, modifiers, code]):
            held = max(modifiers - 1, 0) & ~_LOCKS
        case "u", [code]:
            held = 0
        case _:
            return token[0]
    if held == _CONTROL and ord("a") <= code <= ord("z"):
        return chr(code & 0x1F)
    if code == ord("\r") and held:
        return " "
    return chr(code) if code < 0xD800 and held in (0, _SHIFT) else _ESCAPE
