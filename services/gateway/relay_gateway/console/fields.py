"""Fields that a flow defines, by its input schema or its questions, and reading what was typed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.datastructures import QueryParams

from relay_flows.schemas.json_schema import schema_at
from relay_gateway.console.forms import MEND, with_lf
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest
from relay_proto.faults import Fault
from relay_proto.fields import JsonSchema
from relay_proto.runs.step_options import Question, QuestionKind

Kind = Literal[QuestionKind, "json"]
YES_OR_NO = {"Yes": True, "No": False}
_KINDS: dict[str, Kind] = {"string": "multiline", "integer": "number", "number": "number"}


@dataclass(frozen=True)
class Field:
    name: str
    """`input.topic`, or `input` for all of it."""
    label: str
    kind: Kind
    required: bool = False
    default: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    """By the text that shows each."""
    hint: str = ""

    @property
    def default_text(self) -> str:
        if self.default is None:
            return ""
        return jsontext.dump(self.default) if self.kind == "json" else _as_text(self.default)

    @property
    def default_choices(self) -> list[str]:
        many = self.kind == "multiselect" and isinstance(self.default, list)
        chosen = self.default if many else [self.default]
        return [text for text, value in self.options.items() if value in chosen]

    def read(self, typed: QueryParams) -> Any:
        """None if it was left blank. A ValueError says what to type."""
        texts = [with_lf(text) for text in typed.getlist(self.name) if text.strip()]
        if self.kind == "multiselect":
            return [self.options.get(text, text) for text in texts]
        if not texts:
            if self.required:
                raise ValueError("Choose one." if self.options else "Fill this in.")
            return None
        if self.kind in ("number", "json"):
            try:
                return jsontext.parse(texts[0])
            except ValueError as error:
                wanted = "Give a number." if self.kind == "number" else f"Give JSON: {error}."
                raise ValueError(wanted) from None
        return self.options.get(texts[0], texts[0])


def question_fields(questions: Sequence[Question]) -> list[Field]:
    return [
        Field(
            name=f"answers.{question.id}",
            label=question.label,
            kind=question.kind,
            required=question.default is None,
            default=question.default,
            options=YES_OR_NO if question.kind == "confirm" else _by_text(question.options),
        )
        for question in questions
    ]


def input_fields(schema: JsonSchema | None) -> list[Field]:
    """What no plain field can hold is typed as JSON."""
    if schema is None:
        return []
    top = schema_at(schema, ())
    if not isinstance(properties := top.get("properties"), dict):
        return [Field("input", "Input", "json", default={})]
    return [_input_field(schema, name, name in top.get("required", ())) for name in properties]


def read_fields(fields: Sequence[Field], typed: QueryParams) -> Any:
    """An object without the blank fields, or the value of the one that holds everything."""
    values, faults = {}, []
    for one in fields:
        try:
            if (value := one.read(typed)) is not None:
                values[one.name] = value
        except ValueError as error:
            faults.append(Fault(path=one.name, message=str(error)))
    if faults:
        raise InvalidRequest(MEND, faults)
    return values.get("input", {name.partition(".")[2]: value for name, value in values.items()})


def _input_field(schema: JsonSchema, name: str, required: bool) -> Field:
    declared = schema_at(schema, ())["properties"][name]
    notes = declared if isinstance(declared, dict) else {}
    kind, options = _shape(_without_null(schema_at(schema, [name])))
    return Field(
        name=f"input.{name}",
        label=notes.get("title") or name,
        kind=kind,
        required=required and "default" not in notes,
        default=notes.get("default"),
        options=options,
        hint=notes.get("description", ""),
    )


def _without_null(schema: JsonSchema) -> JsonSchema:
    """`str | None` is a text that may be left blank."""
    others = [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]
    if len(others) == 1 and isinstance(others[0], dict):
        return schema_at({**others[0], "$defs": schema["$defs"]}, ())
    return schema


def _shape(schema: JsonSchema) -> tuple[Kind, dict[str, Any]]:
    if "enum" in schema:
        return "select", _by_text(schema["enum"])
    if schema.get("type") == "boolean":
        return "confirm", YES_OR_NO
    if schema.get("type") == "array" and "enum" in (item := schema_at(schema, ["0"])):
        return "multiselect", _by_text(item["enum"])
    return _KINDS.get(str(schema.get("type")), "json"), {}


def _by_text(values: Sequence[Any]) -> dict[str, Any]:
    return {_as_text(value): value for value in values}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dump(value)
