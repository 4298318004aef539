import pytest

from relay_flows.schemas.json_schema import path_problem, schema_problem, value_faults

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def fits(value, schema):
    assert schema_problem(schema) is None
    return not value_faults(value, schema, "$")


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"^\p{L}+$", "Zoë", "Zo3"),
        (r"^\d+$", "42", "٤٢"),
        (r"^\w+$", "a_1", "é"),
        (r"^a$", "a", "a\n"),
        (r"^a.b$", "a😀b", "a\rb"),
        (r"^(?<x>a)\k<x>[^]$", "aa\n", "ab\n"),
        (r"^[\p{L}\_]+\-\d$", "é_-1", "é_-1\n"),
        (r"^.$", "\ud800", "ab"),
        (r"(?i)^abc\Z", "ABC", "abcd"),
    ],
    ids=range(9),
)
def test_a_pattern_has_its_json_schema_meaning_wherever_it_stands(pattern, matching, other):
    by_name = {"patternProperties": {pattern: {"const": 1}}}
    places = [
        ({"pattern": pattern}, lambda text: text),
        ({"propertyNames": {"pattern": pattern}}, lambda text: {text: 1}),
        (by_name | {"additionalProperties": False}, lambda text: {text: 1}),
        ({"allOf": [by_name], "unevaluatedProperties": False}, lambda text: {text: 1}),
        ({"$schema": DRAFT_7, "pattern": pattern, "items": {"$ref": "#"}}, lambda text: [text]),
    ]
    for schema, wrap in places:
        assert (fits(wrap(matching), schema), fits(wrap(other), schema)) == (True, False), schema
    assert (fits({matching: 2}, by_name), fits({other: 2}, by_name)) == (False, True)


def test_what_is_no_pattern_is_refused():
    assert "is not a 'regex'" in schema_problem({"pattern": "(a"})


@pytest.mark.parametrize(
    ("names", "fit"),
    [
        ("r", True),
        ("ab", True),
        ("b", False),
        ("c", True),
        ("ac", False),
        ("de", True),
        ("e", False),
    ],
)
def test_a_name_is_evaluated_only_by_a_subschema_that_applies(names, fit):
    def field(name):
        return {"properties": {name: True}, "required": [name]}

    schema = {
        "$defs": {"r": {"properties": {"r": True, "d": True}}},
        "$ref": "#/$defs/r",
        "if": field("a"),
        "then": {"properties": {"b": True}},
        "else": {"anyOf": [field("c"), True]},
        "dependentSchemas": {"d": field("e")},
        "unevaluatedProperties": False,
    }
    assert fits(dict.fromkeys(names), schema) is fit


NESTED = {
    "$defs": {"name": {"properties": {"outer": {}}}},
    "properties": {
        "user": {
            "$id": "https://example.com/user",
            "$defs": {
                "name": {"properties": {"first": {"$ref": "#/$defs/text"}}},
                "text": {"type": "string"},
            },
            "properties": {"name": {"$ref": "#/$defs/name"}},
        }
    },
}


def test_a_reference_is_relative_to_the_nearest_id():
    assert fits({"user": {"name": {"first": "Ada"}}}, NESTED)
    assert not fits({"user": {"name": {"first": 1}}}, NESTED)
    assert path_problem(NESTED, ["user", "name", "first"]) is None
    assert "no field 'outer'" in path_problem(NESTED, ["user", "name", "outer"])


def test_a_reference_under_an_id_cannot_see_the_roots_definitions():
    inner = {"$id": "https://example.com/a", "$ref": "#/$defs/text"}
    assert "is not in this schema" in schema_problem({"$defs": {"text": {}}, "items": inner})
