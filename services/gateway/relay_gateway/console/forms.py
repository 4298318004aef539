"""A form's state for the templates, and the functions that turn its texts into a request model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.datastructures import QueryParams

from relay_proto.errors import InvalidRequest
from relay_proto.faults import Fault, faults_of

ModelT = TypeVar("ModelT", bound=BaseModel)

INVALID_FORM = "Some values do not fit. Correct them, and try again."


@dataclass(frozen=True)
class Form:
    """A form as a template shows it: blank, or as it was typed, with its faults.

    A field is named by its path in the request model, which is how a fault finds its field.
    """

    action: str
    id: str
    typed: QueryParams | None = None
    """None for a form that was not posted."""
    faults: Sequence[Fault] = ()

    def text(self, name: str, default: object = "") -> str:
        """Return the text to show in a field."""
        return str(default) if self.typed is None else self.typed.get(name, "")

    def choices(self, name: str, default: Sequence[str] = ()) -> Sequence[str]:
        """Return the options to show as chosen in a field."""
        return default if self.typed is None else self.typed.getlist(name)

    def fault(self, *names: str) -> str:
        """Return what is wrong with these fields, or with any part of them."""
        return " ".join(fault.message for fault in self.faults if _is_about(fault, names))

    @property
    def unplaced_faults(self) -> list[Fault]:
        """The faults that belong to no field, and so are shown above the page."""
        return [fault for fault in self.faults if not _is_about(fault, list(self.typed or ()))]


def validate_form(model: type[ModelT], fields: Mapping[str, Any]) -> ModelT:
    """Build a model from a form's fields. Even a strict number is read from a text."""
    try:
        return model.model_validate(fields, strict=False)
    except ValidationError as error:
        raise InvalidRequest(INVALID_FORM, faults_of(error)) from None


def nested_fields(typed: Mapping[str, str], *names: str) -> dict[str, Any]:
    """Return the named fields, with a field such as `agent_a.repo` nested inside `agent_a`."""
    fields: dict[str, Any] = {}
    for path, text in typed.items():
        name, _, part = path.partition(".")
        if name not in names:
            continue
        if not part:
            fields[name] = text
        elif isinstance(fields.get(name), dict):
            fields[name][part] = text
        else:
            fields[name] = {part: text}
    return fields


def filled_fields(typed: Mapping[str, str], *names: str) -> dict[str, str]:
    """Return the named fields that are not blank, so that the others keep their defaults."""
    texts = {name: typed.get(name, "").strip() for name in names}
    return {name: text for name, text in texts.items() if text}


def normalize_newlines(text: str) -> str:
    """Replace CRLF, as which a browser sends each line's end, by LF."""
    return text.replace("\r\n", "\n")


def _is_about(fault: Fault, names: Sequence[str]) -> bool:
    return any(fault.path == name or fault.path.startswith(f"{name}.") for name in names)
