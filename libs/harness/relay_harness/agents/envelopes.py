"""The text that is typed into an agent. Nothing in a body can act as anything but text."""

import re

HEADER = "[relay"
CLOSING = "[relay end]"
"""Last, since some CLIs open a file menu for a text that ends in a mention."""

_LINE_BREAKS = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_CONTROLS = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_FORGED = re.compile(r"\[(?=\W*relay\b)", re.IGNORECASE)
_MENTION = re.compile(r"(?<![A-Za-z0-9_])@(?=\S)")


def defuse(body: str) -> str:
    """A header in a body gets a backslash. So does `@`, unless it follows a letter or a digit."""
    text = _CONTROLS.sub("", _LINE_BREAKS.sub("\n", body))
    return _MENTION.sub(r"\\@", _FORGED.sub(r"\\[", text))


def envelope(kind: str, id: str, body: str, **fields: str | None) -> str:
    """The fields are names, which hold no space or bracket."""
    named = "".join(f" {field}={value}" for field, value in fields.items() if value)
    return f"{HEADER} {kind} id={id}{named}]\n{defuse(body)}"


def as_one_turn(envelopes: list[str]) -> str:
    return "\n".join([*envelopes, CLOSING])
