"""Figures and values, as a page shows them."""

import re
from typing import Any

from relay.runs import narration
from relay_proto import jsontext
from relay_proto.limits import KIB, MIB
from relay_proto.spend import Total

_UNITS = (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1))
_FOR_A_TERMINAL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*\x07?|[\0-\x08\x0b-\x1f]"
)


def duration(seconds: float) -> str:
    whole = round(seconds)
    for unit, length, smaller, smaller_length in _UNITS:
        if whole >= length:
            return f"{whole // length}{unit} {whole % length // smaller_length:02}{smaller}"
    return f"{seconds:.1f}s" if seconds >= 1 else f"{max(seconds, 0) * 1000:.0f}ms"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def dollars(amount: float) -> str:
    return narration.cost(Total(cost_usd=amount))


def size(length: int) -> str:
    if length < KIB:
        return count(length, "byte")
    return f"{length / KIB:.1f} KiB" if length < MIB else f"{length / MIB:.1f} MiB"


def pretty(value: Any) -> str:
    return jsontext.dump(value, indent=2)


def printed(output: bytes) -> str:
    """Without colours and other controls. Each state of a progress bar gets a line."""
    text = output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    return _FOR_A_TERMINAL.sub("", text)
