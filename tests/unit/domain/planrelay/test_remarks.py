"""Notes, concerns and revisions reach whoever follows `next_action`, and stay in the history."""

import io
import re

import pytest
from rich.console import Console

from relay_cli.commands.planrelay.discussion import DiscussionPrinter
from relay_domain.planrelay import views
from relay_proto.planrelay import commands
from tests.support.planrelay import (
    MODERATED,
    MODERATOR,
    OWNER,
    A,
    B,
    contract,
    discussing,
    drafting,
)


def ids(answer):
    return [remark.id for remark in (*answer.notes, *answer.concerns)]


def remark(table):
    """A note of the owner's, more of the moderator's than the latest few, and a concern."""
    table.send(commands.PostNote, text="Keep v1.")
    for _ in range(6):
        table.send(commands.PostNote, MODERATOR, text="Hm.")
    table.send(commands.RaiseConcern, MODERATOR, text="No rollback.")
    table.send(commands.ClearConcern, MODERATOR, concern_id="C1")
    return [*(f"N{n}" for n in range(1, 8)), "C1"]


def test_what_is_posted_during_a_builders_own_turn_is_in_all_that_it_reads_next():
    table = discussing(**MODERATED)
    table.say(A)
    posted = remark(table)
    table.say(B)
    advice = table.answer.next_action
    assert ", ".join(posted) in advice
    table.say(A)
    page = views.transcript(table.state, B, int(re.search(r"after=(\d+)", advice)[1]))
    for answer in (page, table.task(B)):
        assert ids(answer) == posted
        assert answer.next_action.startswith(f"First read {', '.join(posted)}, under")


def test_a_note_during_the_last_review_is_named_in_the_answer_that_says_agreed():
    table = drafting()
    table.propose()
    table.send(commands.PostNote, text="Keep v1.")
    table.review()
    assert table.answer.status == "agreed"
    assert table.answer.next_action.startswith("If you have not read N1 of `notes`")


def test_a_task_keeps_the_owners_notes_for_good_and_gives_a_new_holder_all():
    table = discussing(**MODERATED)
    posted = remark(table)
    for _ in range(4):
        table.say()
    assert ids(table.task(B)) == ["N1", "N3", "N4", "N5", "N6", "N7"]
    assert table.task(A).next_action.startswith("Turn 5 of 10")
    assert ids(views.transcript(table.state, B, 4)) == []
    table.send(commands.InviteSeat, seat=B, nonce="again")
    table.join("again")
    assert ids(table.task(B)) == posted


@pytest.mark.parametrize("is_accepted", [False, True])
def test_the_moderator_is_sent_to_each_revision_and_from_there_on(is_accepted):
    table = drafting(**MODERATED)
    assert "get_contract" not in table.task(MODERATOR).next_action
    table.propose()
    table.propose(contract(summary="Changed."))
    if is_accepted:
        table.review()
    advice = views.transcript(table.state, MODERATOR, 2).next_action
    assert "revision 2 of the contract, call get_contract" in advice
    assert "get_contract" not in views.contract(table.state, MODERATOR).next_action


@pytest.mark.parametrize("role", [MODERATOR, B])
def test_what_comes_between_two_polls_is_not_waited_for(role):
    table = drafting(**MODERATED)
    for step in (
        lambda: table.send(commands.PostNote, text="Keep v1."),
        lambda: table.send(commands.RaiseConcern, text="Wait."),
        table.propose,
    ):
        page = views.transcript(table.state, role, 2)
        assert f"after=2&since={page.since}&" in page.next_action
        assert not views.has_news(table.state, role, 2, False, page.since)
        step()
        assert views.has_news(table.state, role, 2, False, page.since)


def test_the_discussion_is_printed_whole_and_in_order_whether_followed_or_shown_afterwards():
    table, followed, shown = drafting(round_limit=1), io.StringIO(), io.StringIO()
    watch, told = DiscussionPrinter(Console(file=followed, width=200)), 0
    for step in (
        table.propose,
        lambda: table.review("Too vague."),
        table.review,
        lambda: table.send(commands.RaiseConcern, text="Wait."),
        lambda: table.send(commands.ClearConcern, concern_id="C1"),
        lambda: table.send(commands.AddRounds, rounds=1),
        table.say,
        table.say,
        lambda: table.propose(contract(summary="Changed.")),
    ):
        step()
        turns = views.transcript(table.state, OWNER, 0).turns
        watch.show(table.view, turns[told:])
        told = len(turns)
    DiscussionPrinter(Console(file=shown, width=200)).show(table.view, turns)
    first, second = (revision.hash[:12] for revision in table.view.revisions)
    assert shown.getvalue() == followed.getvalue()
    assert [line for line in shown.getvalue().split("\n") if line and "thought" not in line][
        5:
    ] == [
        "Both have converged, and the discussion is closed.",
        f"Backend submits revision 1 ({first})",
        *("Web rejects revision 1", "│ Too vague.", "Web accepts revision 1"),
        *("Concern C1, from the owner", "│ Wait.", "Concern C1 is cleared."),
        "The owner raises the limit to 2 rounds.",
        *("Round 2: Contract", "Backend (turn 3)", "Web (turn 4)"),
        "The rounds have run out, which is no agreement. The discussion is closed.",
        f"Backend submits revision 2 ({second})",
    ]
