"""A form, blank or as it was typed, and the way from its texts to a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.datastructures import QueryParams

from relay_proto.errors import InvalidRequest
from relay_proto.faults import Fault, faults_of

ModelT = TypeVar("ModelT", bound=BaseModel)
MEND = "Some values do not fit. Correct them, and try again."


@dataclass(frozen=True)
class Form:
    """A field is named by its path in the request, which is how a fault finds it."""

    action: str
    id: str
    typed: QueryParams | None = None
    faults: Sequence[Fault] = ()

    def text(self, name: str, default: object = "") -> str:
        return str(default) if self.typed is None else self.typed.get(name, "")

    def choices(self, name: str, default: Sequence[str] = ()) -> Sequence[str]:
        return default if self.typed is None else self.typed.getlist(name)

    def fault(self, *names: str) -> str:
        """What is wrong with these fields, or with any part of one."""
        return " ".join(fault.message for fault in self.faults if _is_about(fault, names))

    @property
    def stray_faults(self) -> list[Fault]:
        """Those that no field shows."""
        return [fault for fault in self.faults if not _is_about(fault, list(self.typed or ()))]


def checked(kind: type[ModelT], fields: Mapping[str, Any]) -> ModelT:
    """A form has only texts, so even a strict number is read from one."""
    try:
        return kind.model_validate(fields, strict=False)
    except ValidationError as error:
        raise InvalidRequest(MEND, faults_of(error)) from None


def nested_fields(typed: Mapping[str, str], *names: str) -> dict[str, Any]:
    """The fields with these names. `agent_a.repo` goes inside `agent_a`."""
    fields: dict[str, Any] = {}
    for path, text in typed.items():
        name, _, part = path.partition(".")
        if name in names:
            group = fields.get(name)
            fields[name] = (
                (group if isinstance(group, dict) else {}) | {part: text} if part else text
            )
    return fields


def filled(typed: Mapping[str, str], *names: str) -> dict[str, str]:
    """Those of the named fields that are not blank. The rest keep their defaults."""
    return {name: text for name in names if (text := typed.get(name, "").strip())}


def with_lf(text: str) -> str:
    """A browser sends each line's end as CRLF."""
    return text.replace("\r\n", "\n")


def _is_about(fault: Fault, names: Sequence[str]) -> bool:
    return f"{fault.path}.".startswith(tuple(f"{name}." for name in names))
