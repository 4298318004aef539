"""From a schema to fields, and from what was typed to values."""

from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field
from starlette.datastructures import QueryParams

from relay_gateway.console import formatting
from relay_gateway.console.fields import input_fields, read_fields
from relay_gateway.console.forms import Form, nested_fields
from relay_proto.errors import InvalidRequest
from relay_proto.faults import Fault


class Size(Enum):
    SMALL, LARGE = 1, 2


class Input(BaseModel):
    goal: str = Field(description="What to build.")
    count: int = 3
    size: Size | None = None
    draft: bool = False
    parts: list[Literal["api", "web"]] = ["api"]
    files: list[str] = ["a.py"]


FIELDS = input_fields(Input.model_json_schema())


def read(typed, fields=FIELDS):
    return read_fields(fields, QueryParams(typed))


def test_each_property_gets_the_plainest_field_that_holds_it():
    assert [(f.label, f.kind, f.required, f.default_text) for f in FIELDS] == [
        ("Goal", "multiline", True, ""),
        ("Count", "number", False, "3"),
        ("size", "select", False, ""),
        ("Draft", "confirm", False, "false"),
        ("Parts", "multiselect", False, '["api"]'),
        ("Files", "json", False, '["a.py"]'),
    ]
    assert [f.default_choices for f in FIELDS[2:5]] == [[], ["No"], ["api"]]


def test_texts_become_values_and_a_blank_field_keeps_its_default():
    typed = "input.goal=a%0D%0Ab&input.count=&input.size=2&input.draft=No&input.files=[]"

    assert read(typed) == {"goal": "a\nb", "size": 2, "draft": False, "parts": [], "files": []}


def test_all_faults_come_at_once():
    with pytest.raises(InvalidRequest) as raised:
        read("input.goal=+&input.count=NaN&input.files=[a]")

    goal, count, files = map(str, raised.value.faults)
    assert (goal, count) == ("input.goal: Fill this in.", "input.count: Give a number.")
    assert files.startswith("input.files: Give JSON: Expecting value")


def test_an_input_with_no_properties_is_typed_whole():
    assert read("input=[1]", input_fields({"type": "array"})) == [1]
    assert read("", input_fields(None)) == {}


@pytest.mark.parametrize("odd", [True, {}, {"type": ["string", "null"]}, {"anyOf": [True]}])
def test_an_unusual_property_is_typed_as_json(odd):
    [field] = input_fields({"properties": {"x": odd}})

    assert field.kind == "json"


def test_a_fault_finds_its_field_and_no_other():
    faults = [Fault(path="input.files.0", message="No."), Fault(path="input", message="Nor.")]
    form = Form("start", "start", QueryParams("input.file=&input.files="), faults)

    assert (form.fault("input.files"), form.fault("input.file")) == ("No.", "")
    assert form.unplaced_faults == faults[1:]


def test_dotted_names_are_grouped_and_unknown_ones_left_out():
    typed = {"title": "T", "a.name": "N", "a.repo": "R", "_key": "k"}

    assert nested_fields(typed, "title", "a") == {"title": "T", "a": {"name": "N", "repo": "R"}}


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-1, "0ms"),
        (0.25, "250ms"),
        (1, "1.0s"),
        (59.6, "1m 00s"),
        (3661, "1h 01m"),
        (9e4, "1d 01h"),
    ],
)
def test_a_duration_has_at_most_two_units(seconds, text):
    assert formatting.format_duration(seconds) == text


def test_output_loses_what_only_a_terminal_understands():
    output = b"\x1b[1;31mred\x1b[0m\r\n\x1b]0;title\x0750%\r100%\0\xff\t"

    assert formatting.format_output(output) == "red\n50%\n100%\ufffd\t"
