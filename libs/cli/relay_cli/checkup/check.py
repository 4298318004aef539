"""One line of the report."""

from typing import Any, Literal

from relay_proto.model import Model

Status = Literal["ok", "note", "fault"]


class Check(Model):
    name: str
    status: Status
    message: str
    """What was found and, for a fault, how to mend it. It holds no credential."""
    facts: dict[str, Any] = {}


def check(name: str, status: Status, message: object, **facts: Any) -> Check:
    return Check(name=name, status=status, message=str(message), facts=facts)
