"""Turns, questions, rounds and silence."""

import pytest
from pydantic import ValidationError

from relay_domain.planrelay import views
from relay_domain.planrelay.decide import SILENCE_SECONDS
from relay_platform.log.stores import encode_event
from relay_proto.faults import faults_of
from relay_proto.planrelay import commands
from relay_proto.planrelay.events import RelayStalled, SeatReminded
from relay_proto.planrelay.requests import ContractReviewRequest, TurnRequest
from tests.support.planrelay import (
    MODERATED,
    MODERATOR,
    OWNER,
    A,
    B,
    agreed,
    discussing,
    drafting,
    refused,
)


def answering(*ids):
    return [{"question_id": id, "text": "Like this."} for id in ids]


def test_the_rounds_have_their_names_and_later_ones_repeat_the_last():
    table, rounds = discussing(round_limit=7), []
    while table.view.status == "discussing":
        rounds.append(table.task(A).round)
        table.say()
    assert [stage.number for stage in rounds] == [number for number in range(1, 8) for _ in "AB"]
    assert [stage.name for stage in rounds[::2]] == [
        *("Discover", "Contract", "Risks", "Challenge", "Converge", "Converge", "Converge")
    ]
    assert len({stage.goal for stage in rounds}) == 5


@pytest.mark.parametrize("limit", [1, 50])
def test_the_last_turn_closes_the_discussion_and_that_is_no_agreement(limit):
    table = discussing(round_limit=limit)
    for _ in range(limit * 2 - 1):
        table.say()
    assert table.view.status == "discussing"
    table.say(converged=True)
    assert (table.view.status, table.view.closed_by) == ("drafting", "round_limit")
    assert "no agreement" in table.task(A).next_action


def test_only_two_converged_turns_in_a_row_close_it_early():
    table = discussing()
    for converged in (True, False, True):
        table.say(converged=converged)
    assert table.view.status == "discussing"
    table.say(converged=True)
    assert (table.view.status, table.answer.closed_by) == ("drafting", "convergence")


def test_converging_on_the_last_turn_is_convergence():
    assert drafting(round_limit=1).view.closed_by == "convergence"


@pytest.mark.parametrize("most", [0, 2, 5])
def test_a_turn_may_ask_as_many_questions_as_the_limit_and_a_refused_one_is_not_used_up(most):
    table = discussing(max_questions_per_turn=most)
    refusal = refused("TOO_MANY_QUESTIONS", table.say, questions=["Why?"] * (most + 1))
    assert f"asks {most + 1}, and the limit is {most}" in refusal.message
    table.say(turn=1, questions=["Why?"] * most)
    assert table.answer.question_ids == tuple(f"Q{n + 1}" for n in range(most))


def test_a_turn_out_of_order_is_refused_with_what_to_do():
    table = discussing(**MODERATED)
    assert "after=0" in refused("NOT_YOUR_TURN", table.say, B).message
    for turn in (0, 2):
        assert '{"turn": 1' in refused("STALE_TURN", table.say, A, turn=turn).message
    for role in (MODERATOR, OWNER):
        refused("FORBIDDEN", table.say, role)


def test_the_same_turn_sent_twice_counts_once_also_after_it_has_closed_the_discussion():
    table = discussing(round_limit=1)
    table.say(A, questions=["Why?"])
    assert table.say(A, turn=1, questions=["Why?"]) == []
    assert table.answer.question_ids == ("Q1",)
    refused("NOT_YOUR_TURN", table.say, A, "Another thought.", turn=1)
    refused("STALE_TURN", table.say, B, turn=1, questions=["Why?"])
    table.say(B)
    assert table.say(B, turn=2) == []


@pytest.mark.parametrize("by", [A, B, MODERATOR])
def test_a_closed_discussion_outranks_every_other_refusal(by):
    faults = {"turn": 99, "questions": ["?"] * 9, "answers": answering("Q9"), "converged": True}
    refused("DISCUSSION_CLOSED", drafting(**MODERATED).say, by, **faults)


def test_nobody_converges_with_a_question_unanswered_or_while_asking():
    table = discussing()
    refused("OPEN_QUESTIONS", table.say, questions=["Why?"], converged=True)
    table.say(questions=["Why?", "How?"])
    assert [[q.id for q in table.task(role).open_questions] for role in (A, B, OWNER)] == [
        *([], ["Q1", "Q2"], ["Q1", "Q2"])
    ]
    refusal = refused("OPEN_QUESTIONS", table.say, answers=answering("Q1"), converged=True)
    assert "answered Q2." in refusal.message
    table.say(answers=answering("Q1", "Q2"), converged=True)
    assert table.view.open_questions == []


def test_an_answer_must_name_a_question_that_was_put_to_the_speaker():
    table = discussing()
    table.say(questions=["Why?"])
    table.say()
    refusal = refused("INVALID_REQUEST", table.say, answers=answering("Q1", "Q7"))
    assert [fault.path for fault in refusal.faults] == [f"answers.{n}.question_id" for n in (0, 1)]


def test_the_longest_turn_fits_in_an_event():
    table = discussing(max_questions_per_turn=5)
    longest = {"message": "\1" * 20_000, "questions": ["\1" * 4000] * 5}
    [taken] = table.say(**longest)
    assert encode_event(taken)
    refusal = refused("LIMIT_EXCEEDED", table.say, **longest, answers=answering("Q1"))
    assert "limit of 40000" in refusal.message


def test_more_rounds_open_a_closed_discussion_again_with_nothing_accepted_or_authorized():
    table = agreed(round_limit=1)
    table.authorize(implement=True)
    table.send(commands.AddRounds, rounds=2)
    view = table.view
    assert (view.status, view.closed_by, view.round_limit) == ("discussing", None, 3)
    assert (view.authorizations.implement, view.revisions[0].accepted_by) == (False, [])
    table.say(A, converged=True)
    assert table.view.status == "discussing"
    table.say(B, converged=True)
    assert table.task(A).due == "contract"


def test_rounds_can_be_added_up_to_a_hundred_in_all():
    table = discussing(round_limit=50)
    table.send(commands.AddRounds, rounds=50)
    refused("LIMIT_EXCEEDED", table.send, commands.AddRounds, rounds=1)


def test_a_silent_seat_is_reminded_and_then_the_relay_stalls_until_it_acts():
    table = discussing()
    assert (table.schedule.wake_at - table.now).total_seconds() == SILENCE_SECONDS
    assert table.after(SILENCE_SECONDS - 1) == []
    assert table.after(1) == [SeatReminded(seat=A)]
    assert table.task(A).next_action.startswith("Reminder")
    assert table.after(SILENCE_SECONDS - 1) == []
    assert table.after(1) == [RelayStalled(seat=A)]
    table.send(commands.PostNote, text="Anyone?")
    assert (table.view.stalled, table.task(B).stalled, table.schedule.wake_at) == (
        True,
        True,
        None,
    )
    table.say(A)
    assert (table.view.stalled, table.view.reminded) == (False, False)
    assert table.after(SILENCE_SECONDS) == [SeatReminded(seat=B)]


def test_an_author_and_a_reviewer_are_reminded_too_and_nobody_once_it_is_agreed():
    table = drafting()
    assert table.after(SILENCE_SECONDS) == [SeatReminded(seat=A)]
    table.propose()
    assert table.after(SILENCE_SECONDS) == [SeatReminded(seat=B)]
    table.review()
    assert table.schedule.wake_at is None


def test_each_text_says_who_wrote_it_and_none_of_an_agents_gets_into_the_next_action():
    table = discussing(**MODERATED)
    table.say(A, "INJECTED", questions=["INJECTED?"])
    table.send(commands.PostNote, MODERATOR, text="INJECTED")
    table.send(commands.PostNote, text="From the top.")
    page = views.transcript(table.state, B, after=0)
    assert [entry.written_by for entry in (*page.turns, *page.notes)] == [
        *("other_agent", "moderator", "owner")
    ]
    assert views.transcript(table.state, A, after=0).turns[0].written_by == "you"
    assert table.task(B).open_questions[0].written_by == "other_agent"
    assert (page.turn, "INJECTED" in page.next_action) == (2, False)


def test_a_long_transcript_comes_in_pages_that_say_how_to_go_on():
    table = discussing()
    for _ in range(3):
        table.say(message="x" * 1000)
    first = views.transcript(table.state, B, after=0, room=2500)
    assert (first.after, first.next_action[-8:]) == (2, "after=2.")
    assert [turn.turn for turn in views.transcript(table.state, B, 2, room=1).turns] == [3]
    assert views.transcript(table.state, B, after=99).after == 3


def test_a_number_or_a_boolean_may_be_in_quotes_and_nothing_else_is_guessed():
    turn = TurnRequest(turn="1", message="m", converged="true")
    assert (turn.turn, turn.converged) == (1, True)
    assert ContractReviewRequest(hash="h", accept="False").accept is False
    with pytest.raises(ValidationError) as raised:
        TurnRequest(turn=True, message="m", questions="why?", converged="no")
    assert list(map(str, faults_of(raised.value))) == [
        "turn: Give a number, and not true or false.",
        "questions: Input should be a valid list",
        "converged: Input should be a valid boolean",
    ]
    with pytest.raises(ValidationError) as raised:
        ContractReviewRequest(hash="h", accept=False, objections=["No."] * 21)
    assert faults_of(raised.value)[0].message == "List should have at most 20 items, not 21"
