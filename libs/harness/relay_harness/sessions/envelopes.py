"""The text that is typed into an agent. Nothing in a body can act as anything but text."""

import re

HEADER = "[relay"
CLOSING = "[relay end]"
"""Last, since some CLIs open a file menu for a text that ends in a mention."""

_LINE_BREAKS = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_CONTROLS = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_INVISIBLE = r"[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*+"
_FORGED = rf"\[(?=[^\w\[]*+{_INVISIBLE.join('relay')}\b)"
_MENTION = r"(?<![A-Za-z0-9_])@(?=\S)"
_UNESCAPED = re.compile(rf"(?<!\\)((?:\\\\)*+)({_FORGED}|{_MENTION})", re.IGNORECASE)
"""Backslashes that come in pairs escape only each other."""
_NOT_IN_A_FIELD = re.compile(r"[^\w.:/#*,-]")


def escape_body(body: str) -> str:
    """A header in a body gets a backslash. So does `@`, unless it follows a letter or a digit."""
    text = _CONTROLS.sub("", _LINE_BREAKS.sub("\n", body))
    return _UNESCAPED.sub(r"\1\\\2", text)


def envelope(kind: str, id: str, body: str, **fields: str | None) -> str:
    """The fields are names. Nothing else in one can end the header, or act in a shell."""
    names = {field: _NOT_IN_A_FIELD.sub("_", value) for field, value in fields.items() if value}
    named = "".join(f" {field}={name}" for field, name in names.items())
    return f"{HEADER} {kind} id={id}{named}]\n{escape_body(body)}"


def message_ids(turn: str) -> list[str]:
    """Find the ids of the messages in a turn's input. No body has a line that starts as theirs."""
    return re.findall(rf"^{re.escape(HEADER)} message id=(\w+)", turn, re.MULTILINE)


def as_one_turn(envelopes: list[str]) -> str:
    return "\n".join([*envelopes, CLOSING])
