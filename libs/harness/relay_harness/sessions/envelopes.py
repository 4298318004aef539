"""Formats messages as the text that an agent is given.

Each message is a header line, such as `[relay message id=…]`, and a body. The body is escaped, so
that nothing in it can act as a key, a header or a mention of a file.
"""

import re

HEADER = "[relay"
CLOSING = "[relay end]"
"""The last line of a turn. Some CLIs would open a file menu for a text that ends in a mention."""

_LINE_BREAKS = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_CONTROLS = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_INVISIBLE = r"[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*+"
_FORGED = rf"\[(?=[^\w\[]*+{_INVISIBLE.join('relay')}\b)"
_MENTION = r"(?<![A-Za-z0-9_])@(?=\S)"
_UNESCAPED = re.compile(rf"(?<!\\)((?:\\\\)*+)({_FORGED}|{_MENTION})", re.IGNORECASE)
"""Backslashes that come in pairs escape only each other."""
_NOT_IN_A_FIELD = re.compile(r"[^\w.:/#*,-]")


def escape_body(body: str) -> str:
    """Remove control characters, and put a backslash before a forged header or a mention.

    An `@` that follows a letter or a digit is no mention, and stays as it is.
    """
    text = _CONTROLS.sub("", _LINE_BREAKS.sub("\n", body))
    return _UNESCAPED.sub(r"\1\\\2", text)


def envelope(kind: str, id: str, body: str, **fields: str | None) -> str:
    """Return a header line with `fields`, and the escaped body.

    The fields are names. Any character in one that could end the header, or act in a shell, is
    replaced.
    """
    names = {field: _NOT_IN_A_FIELD.sub("_", value) for field, value in fields.items() if value}
    named = "".join(f" {field}={name}" for field, name in names.items())
    return f"{HEADER} {kind} id={id}{named}]\n{escape_body(body)}"


def message_ids(turn: str) -> list[str]:
    """Return the ids of the messages in a turn's input. No escaped body can forge one."""
    return re.findall(rf"^{re.escape(HEADER)} message id=(\w+)", turn, re.MULTILINE)


def as_one_turn(envelopes: list[str]) -> str:
    """Join envelopes into the input of one turn."""
    return "\n".join([*envelopes, CLOSING])
