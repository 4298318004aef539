import json

import pytest

from relay_flows.replies import json_from_reply, json_from_stdout
from relay_proto.failures import FailureCode, StepFailureError

VALUE = '{ "b":1.50,\n "a": ["é", "\\u00e9", "}", 12345678901234567890] }'
NEEDS_A = {"type": "object", "required": ["a"]}
STRING = {"type": "string"}


def refusal(read, text, schema=None):
    with pytest.raises(StepFailureError) as raised:
        read(text, schema)
    assert raised.value.failure.code is FailureCode.HANDOFF_SCHEMA
    return raised.value.failure.message


@pytest.mark.parametrize(
    "reply",
    [
        "\n%s\n",
        "```json\n%s\n```",
        "Here:\r\n```\r\n%s\r\n```\r\nDone.",
        "The answer is %s, I think.",
        "As [1] says, {name} is [the plan](x): %s",
        'First:\n```json\n{"a": 0}\n```\nNo, better:\n```json\n%s\n```',
        "```json\n%s",
    ],
)
def test_json_is_found_in_a_fence_or_in_prose_and_kept_exactly(reply):
    assert json_from_reply(reply % VALUE, None) == VALUE


def test_the_schema_chooses_among_several_values():
    assert json_from_reply('{"a": 1} beats {"much longer": 2}', NEEDS_A) == '{"a": 1}'


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "No JSON here.",
        '{"done": [1, 2], "cut": ',
        '{"list": [1, 2],}',
        "{'list': [1, 2]}",
        "{list: [1, 2]}",
        '{"a": NaN}',
        "[1e999]",
    ],
)
def test_what_is_not_json_is_refused_and_no_part_of_it_is_taken(reply):
    assert refusal(json_from_reply, reply).startswith("The reply is not JSON")


def test_a_misfit_lists_its_faults():
    schema = NEEDS_A | {"properties": {"b": {"items": STRING}}}
    assert refusal(json_from_reply, 'So: {"b": ["x", 2]}', schema) == (
        "The reply does not fit the schema:\n"
        "  - $: 'a' is a required property\n"
        "  - $.b.1: 2 is not of type 'string'"
    )


def test_a_huge_misfit_gives_a_short_message():
    assert len(refusal(json_from_reply, json.dumps(["x" * 100_000]), NEEDS_A)) < 300


@pytest.mark.parametrize(
    ("text", "schema"), [("1" * 400, {"multipleOf": 0.5}), ("1", {"$ref": "#"})], ids=range(2)
)
def test_a_value_that_cannot_be_checked_is_a_misfit(text, schema):
    assert "does not fit" in refusal(json_from_reply, text, schema)


@pytest.mark.parametrize(("text", "value"), [("a [1] b\n", "a [1] b"), ('"a"', "a"), ("4", "4")])
def test_a_string_schema_accepts_a_reply_in_plain_text(text, value):
    assert json.loads(json_from_reply(text, STRING)) == value


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
@pytest.mark.parametrize("text", ["a [1] b", '"a"', "4", "  a\n ", ""])
def test_under_a_string_schema_stdout_is_taken_literally_but_for_its_last_newline(text, end):
    assert json.loads(json_from_stdout(text + end, STRING)) == text


def test_a_reply_that_is_one_fenced_string_is_that_string():
    assert json_from_reply('```json\n"a"\n```', STRING) == '"a"'


@pytest.mark.parametrize("text", ['["\0\ud800\n"]', r'["\u0000\ud800\n"]'], ids=["raw", "escaped"])
def test_nul_and_lone_surrogates_survive_as_strict_json(text):
    assert json.loads(json_from_reply(text, None).encode()) == ["\0\ud800\n"]


def test_nesting_is_allowed_up_to_the_limit():
    assert json_from_reply("[" * 100 + "]" * 100, None) == "[" * 100 + "]" * 100
    for depth in (101, 100_000):
        assert "RELAY_MAX_JSON_DEPTH" in refusal(json_from_reply, "[" * depth + "]" * depth)


def test_stdout_must_be_json_and_nothing_else():
    assert json_from_stdout(f"{VALUE}\n", NEEDS_A) == VALUE
    assert refusal(json_from_stdout, f"Working...\n{VALUE}").startswith("Its stdout is not JSON")
    assert refusal(json_from_stdout, "Hello").endswith('unless it has "schema": str.')
