"""Content, errors, limits and sums."""

import pytest
from pydantic import ValidationError

from relay_proto import errors
from relay_proto.content import INLINE_BYTES, Content
from relay_proto.faults import Fault, message_of
from relay_proto.limits import Limits, read_settings
from relay_proto.runs.failures import MAX_MESSAGE_CHARACTERS, Failure
from relay_proto.runs.values import KeptOutput, truncation_marker
from relay_proto.spend import Spend, SpendTotal
from relay_proto.traces import traceparent_or_new


@pytest.mark.parametrize(
    ("data", "inline"),
    [
        (b"", True),
        (b"x" * INLINE_BYTES, True),
        (b"x" * (INLINE_BYTES + 1), False),
        (b"\xff", False),
    ],
    ids=["empty", "at the limit", "past it", "not text"],
)
def test_small_text_travels_inline_and_the_rest_as_a_blob(data, inline):
    content = Content.of(data)
    assert content.data == data
    assert Content.model_validate_json(content.encode()).loaded is inline


@pytest.mark.parametrize("fields", [{}, {"text": "", "blob": "0" * 64}])
def test_content_is_text_or_a_blob(fields):
    with pytest.raises(ValidationError, match="either text or blob"):
        Content(**fields)


def test_an_error_crosses_the_wire_as_itself():
    sent = errors.InvalidInput("Bad \ud800:", [Fault(path="a", message="No \ud800.")])
    received = errors.RelayError.of(errors.Problem.model_validate_json(sent.problem().encode()))
    assert type(received) is errors.InvalidInput
    assert str(received) == "Bad \\ud800:\n  - a: No \\ud800."


def test_an_error_from_a_later_release_keeps_its_message():
    problem = errors.Problem(title="New", status=400, code="NEW", detail="Do this.")
    assert str(errors.RelayError.of(problem)) == "Do this."


def test_a_failure_always_fits_in_an_event():
    failure = Failure(code="STEP_FAILED", message="\0\ud800" * 5000)
    message = Failure.model_validate_json(failure.encode()).message
    assert message == "\ufffd" * (MAX_MESSAGE_CHARACTERS - 1) + "…"


def test_a_limit_is_set_by_the_variable_that_it_cites(monkeypatch):
    monkeypatch.setenv("RELAY_MAX_HANDOFF_BYTES", "1500")
    cited = read_settings(Limits).describe("handoff_bytes")
    assert cited == "the limit of 1,500 bytes (RELAY_MAX_HANDOFF_BYTES)"


def test_a_bad_limit_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("RELAY_MAX_STEPS", "0")
    with pytest.raises(errors.InvalidSettings, match="RELAY_MAX_STEPS"):
        read_settings(Limits)


@pytest.mark.parametrize(
    ("costs", "total", "incomplete"),
    [([], 0, False), ([0.1, 0.2], 0.3, False), ([0.1, None], 0.1, True), ([None], None, True)],
)
def test_an_unknown_cost_is_never_summed_as_zero(costs, total, incomplete):
    summed = SpendTotal.of(Spend(model="m", cost_usd=cost) for cost in costs)
    assert (summed.cost_usd, summed.cost_incomplete) == (total, incomplete)


def test_an_unknown_total_is_still_unknown_after_the_wire():
    total = SpendTotal.of([Spend(model="m")])
    assert SpendTotal.model_validate_json(total.encode()).cost_usd is None


@pytest.mark.parametrize(
    ("offset", "rest"),
    [
        (1, b"bc" + truncation_marker(4) + b"hij"),
        (5, truncation_marker(2) + b"hij"),
        (8, b"ij"),
        (10, b""),
    ],
)
def test_a_reader_of_cut_output_gets_what_it_has_not_seen(offset, rest):
    data = b"abc" + truncation_marker(4) + b"hij"
    kept = KeptOutput(content=Content.of(data), written=10, cut=4, tail=3)
    assert kept.since(offset, data) == rest


def test_only_a_valid_trace_context_is_kept():
    valid, zeros = traceparent_or_new(), f"00-{'0' * 32}-{'0' * 16}-01"
    assert traceparent_or_new(valid) == valid
    assert traceparent_or_new(zeros) != zeros


def test_a_field_at_the_wrong_level_is_not_offered_as_its_own_correction():
    error = {"type": "extra_forbidden", "loc": ("env", "from")}
    assert message_of(error, ["from", "env"]) == "Unknown field."
    assert message_of(error, ["form"]) == "Unknown field. Did you mean 'form'?"
