import json
from functools import partial

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from relay_domain.runs.replies import json_in_reply, json_in_stdout
from relay_proto.runs.failures import FailureCode, StepFailureError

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
        "The answer is %s.",
        "Here it is: %s I hope that helps.",
        "As [1] says, {name} is [the plan](x): %s",
        'First:\n```json\n{"a": 0}\n```\nNo, better:\n```json\n%s\n```',
        "```json\n%s",
    ],
)
def test_json_is_found_in_a_fence_or_in_prose_and_kept_exactly(reply):
    assert json_in_reply(reply % VALUE, None) == VALUE


def test_the_schema_does_not_choose_among_several_values():
    assert "unclear" in refusal(json_in_reply, '{"a": 1} beats {"much longer": 2}', NEEDS_A)


PASS, FAIL = '{"verdict": "pass"}', '{"verdict": "fail"}'


@pytest.mark.parametrize(
    "reply",
    [
        f"The format is {PASS}.\n{FAIL}",
        f"For example:\n```json\n{PASS}\n```\nMy answer: {FAIL}",
        f"Like {PASS}. **Verdict:** `{FAIL}`.",
        f"```json\n{PASS}\n```\n```json\n{FAIL}\n```",
        f'I changed startswith("{{") in the parser.\n{FAIL}',
        f'It calls startswith("{{") and endswith("["), so: {FAIL}',
        f'The test has {{"verdict": and no more.\n{FAIL}',
        f"It passes {{retries: 3}} on.\n```json\n{FAIL}\n```\nThat is all.",
        f"```js\nif (a) {{\n  b: 1\n```\n{FAIL}",
        f"{FAIL}\n- [ ] mend it, as [1] says\nConfidence: 0.9",
        f"It is {FAIL}, and I repeat {FAIL}.",
        'Use {"a": 1}.\n' * 500 + FAIL,
    ],
    ids=range(12),
)
def test_the_final_answer_counts(reply):
    assert json_in_reply(reply, NEEDS_A) == FAIL


@pytest.mark.parametrize(
    "reply",
    [
        f"It is {FAIL}, and not {PASS}",
        f"{FAIL}\nHad the tests run, I would have said {PASS}.",
        f"It is {FAIL}. The other is\n```\n{PASS}\n```\nif you mend it.",
        f'Like {PASS}:\n{{"verdict" "fail"}}',
        f"Like {PASS}.\nMy answer:",
        f"Like {PASS}.\n```json",
        f'Answer: {{"verdict": fail}}. The sample was {PASS}.',
        f"[\n{FAIL}\n{FAIL}\n{PASS}",
        f"Answer: {{'all': [\n  {PASS}",
        f"I would answer {PASS} if the tests ran, but they do not.",
        f"The format is {PASS}. Having read the diff, my verdict is",
    ],
    ids=range(11),
)
def test_a_sample_or_a_part_is_not_taken_for_the_answer(reply):
    assert refusal(json_in_reply, reply, NEEDS_A).startswith("The reply")


@pytest.mark.parametrize("answer", ["false", "So: false.", "```\nfalse\n```"])
def test_a_scalar_that_ends_the_reply_is_its_answer(answer):
    reply = f"For example:\n```\ntrue\n```\n{answer}"
    assert json_in_reply(reply, {"type": "boolean"}) == "false"


def test_a_choice_among_strings_may_follow_prose():
    schema = STRING | {"enum": ["pass", "fail"]}
    assert json_in_reply('Not "pass".\n```json\n"fail"\n```', schema) == '"fail"'


def test_a_reply_that_the_vendor_cut_off_has_no_answer():
    read = partial(json_in_reply, cut_off=True)
    assert "cut off" in refusal(read, f"I will answer like {PASS}, once I have")
    assert read(FAIL, None) == FAIL


PROSE = st.sampled_from(
    ["I looked.", 'It has startswith("{") in it.', "See [1].", "Use {name} or } or ].", 'A " mark.']
)
OBJECTS = st.dictionaries(
    st.text("ab", min_size=1, max_size=2),
    st.recursive(
        st.none() | st.integers(0, 9) | st.text('a{}[]":`\n', max_size=4),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("k"), inner),
        max_leaves=4,
    ),
    min_size=1,
    max_size=2,
)
WRITTEN = st.builds(json.dumps, OBJECTS, indent=st.sampled_from([None, 0, 2]))
SET_APART = st.sampled_from(["%s", "```json\n%s\n```", "My answer: %s"])
SAMPLES = st.builds(str.__mod__, SET_APART | st.just("Like %s, say."), WRITTEN)
LEAD_INS = st.lists(PROSE | SAMPLES, max_size=4).map(lambda parts: "\n".join([*parts, ""]))
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@seeded
@given(LEAD_INS, SET_APART, WRITTEN)
def test_whatever_comes_first_an_answer_that_ends_the_reply_is_read(lead_in, layout, answer):
    assert json_in_reply(lead_in + layout % answer, NEEDS_A) == answer


@seeded
@given(LEAD_INS, SET_APART, WRITTEN)
def test_wherever_the_answer_is_cut_off_nothing_is_read(lead_in, layout, answer):
    for length in range(1, len(answer)):
        refusal(json_in_reply, lead_in + layout.partition("%s")[0] + answer[:length], NEEDS_A)


@seeded
@given(LEAD_INS, SET_APART, WRITTEN, WRITTEN)
def test_a_sample_in_a_later_sentence_is_never_the_answer(lead_in, layout, answer, sample):
    assume(json.loads(answer) != json.loads(sample))
    refusal(json_in_reply, f"{lead_in}{layout % answer}\nIt is not {sample}.", NEEDS_A)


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
    assert refusal(json_in_reply, reply).startswith("The reply is not JSON")


@pytest.mark.parametrize(("text", "value"), [("a [1] b\n", "a [1] b"), ('"a"', "a"), ("4", "4")])
def test_a_string_schema_accepts_a_reply_in_plain_text(text, value):
    assert json.loads(json_in_reply(text, STRING)) == value


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
@pytest.mark.parametrize("text", ["a [1] b", '"a"', "4", "  a\n ", ""])
def test_under_a_string_schema_stdout_is_taken_literally_but_for_its_last_newline(text, end):
    assert json.loads(json_in_stdout(text + end, STRING)) == text


def test_a_reply_that_is_one_fenced_string_is_that_string():
    assert json_in_reply('```json\n"a"\n```', STRING) == '"a"'


@pytest.mark.parametrize("text", ['["\0\ud800\n"]', r'["\u0000\ud800\n"]'], ids=["raw", "escaped"])
def test_nul_and_lone_surrogates_survive_as_strict_json(text):
    assert json.loads(json_in_reply(text, None).encode()) == ["\0\ud800\n"]


def test_nesting_is_allowed_up_to_the_limit():
    assert json_in_reply("[" * 100 + "]" * 100, None) == "[" * 100 + "]" * 100
    for depth in (101, 100_000):
        assert "RELAY_MAX_JSON_DEPTH" in refusal(json_in_reply, "[" * depth + "]" * depth)


def test_stdout_must_be_json_and_nothing_else():
    assert json_in_stdout(f"{VALUE}\n", NEEDS_A) == VALUE
    assert refusal(json_in_stdout, f"Working...\n{VALUE}").startswith("Its stdout is not JSON")
    assert refusal(json_in_stdout, "Hello").endswith('unless it has "schema": str.')
