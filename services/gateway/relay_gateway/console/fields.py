"""Form fields that a flow defines, by its input schema or by the questions of an `ask` step.

The pages that start and show a run build these fields, and read back what was typed into them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.datastructures import QueryParams

from relay_flows.schemas.json_schema import schema_at
from relay_gateway.console.forms import INVALID_FORM, normalize_newlines
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest
from relay_proto.faults import Fault
from relay_proto.fields import JsonSchema
from relay_proto.runs.step_options import Question, QuestionKind

FieldKind = Literal[QuestionKind, "json"]
YES_OR_NO = {"Yes": True, "No": False}
_KINDS_BY_JSON_TYPE: dict[str, FieldKind] = {
    "string": "multiline",
    "integer": "number",
    "number": "number",
}


@dataclass(frozen=True)
class FormField:
    """One field of a form."""

    name: str
    """A path such as `input.topic`, or `input` for a field that holds the whole input."""
    label: str
    kind: FieldKind
    required: bool = False
    default: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    """The values to choose from, by the text that shows each."""
    hint: str = ""

    @property
    def default_text(self) -> str:
        """The text that a blank form shows in the field."""
        if self.default is None:
            return ""
        return jsontext.dump(self.default) if self.kind == "json" else _as_text(self.default)

    @property
    def default_choices(self) -> list[str]:
        """The options that a blank form shows as chosen."""
        is_many = self.kind == "multiselect" and isinstance(self.default, list)
        chosen = self.default if is_many else [self.default]
        return [text for text, value in self.options.items() if value in chosen]

    def read(self, typed: QueryParams) -> Any:
        """Return the field's value, or None if it is blank. A `ValueError` says what to type."""
        texts = [normalize_newlines(text) for text in typed.getlist(self.name) if text.strip()]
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
                advice = "Give a number." if self.kind == "number" else f"Give JSON: {error}."
                raise ValueError(advice) from None
        return self.options.get(texts[0], texts[0])


def question_fields(questions: Sequence[Question]) -> list[FormField]:
    """Build a field for each question of an `ask` step."""
    return [
        FormField(
            name=f"answers.{question.id}",
            label=question.label,
            kind=question.kind,
            required=question.default is None,
            default=question.default,
            options=YES_OR_NO if question.kind == "confirm" else _by_text(question.options),
        )
        for question in questions
    ]


def input_fields(schema: JsonSchema | None) -> list[FormField]:
    """Build a field for each property of a flow's input. What no plain field holds is JSON."""
    if schema is None:
        return []
    root = schema_at(schema, ())
    properties = root.get("properties")
    if not isinstance(properties, dict):
        return [FormField("input", "Input", "json", default={})]
    return [_input_field(schema, name, name in root.get("required", ())) for name in properties]


def read_fields(fields: Sequence[FormField], typed: QueryParams) -> Any:
    """Return an object of the fields that are not blank, or the value of a whole-input field."""
    values = {}
    faults = []
    for form_field in fields:
        try:
            value = form_field.read(typed)
        except ValueError as error:
            faults.append(Fault(path=form_field.name, message=str(error)))
            continue
        if value is not None:
            values[form_field.name] = value
    if faults:
        raise InvalidRequest(INVALID_FORM, faults)
    if "input" in values:
        return values["input"]
    return {name.partition(".")[2]: value for name, value in values.items()}


def _input_field(schema: JsonSchema, name: str, required: bool) -> FormField:
    declared = schema_at(schema, ())["properties"][name]
    annotations = declared if isinstance(declared, dict) else {}  # A schema can be a boolean.
    kind, options = _kind_and_options(_without_null(schema_at(schema, [name])))
    return FormField(
        name=f"input.{name}",
        label=annotations.get("title") or name,
        kind=kind,
        required=required and "default" not in annotations,
        default=annotations.get("default"),
        options=options,
        hint=annotations.get("description", ""),
    )


def _without_null(schema: JsonSchema) -> JsonSchema:
    """Reduce a schema such as that of `str | None` to `str`: a text that may be left blank."""
    alternatives = [part for part in schema.get("anyOf", ()) if part != {"type": "null"}]
    if len(alternatives) == 1 and isinstance(alternatives[0], dict):
        return schema_at({**alternatives[0], "$defs": schema["$defs"]}, ())
    return schema


def _kind_and_options(schema: JsonSchema) -> tuple[FieldKind, dict[str, Any]]:
    if "enum" in schema:
        return "select", _by_text(schema["enum"])
    if schema.get("type") == "boolean":
        return "confirm", YES_OR_NO
    if schema.get("type") == "array":
        item_schema = schema_at(schema, ["0"])
        if "enum" in item_schema:
            return "multiselect", _by_text(item_schema["enum"])
    return _KINDS_BY_JSON_TYPE.get(str(schema.get("type")), "json"), {}


def _by_text(values: Sequence[Any]) -> dict[str, Any]:
    return {_as_text(value): value for value in values}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dump(value)
