"""Invitations, and who holds a seat."""

from datetime import timedelta

from relay_domain.planrelay.decide.seats import SeatPilots
from relay_proto.planrelay import commands
from tests.support.planrelay import MODERATED, MODERATOR, A, B, Table, discussing, refused


def test_a_new_relay_is_in_setup_with_no_flag_and_an_hours_invitation_for_each_seat():
    table = Table()
    assert (table.view.status, set(dict(table.view.authorizations).values())) == ("setup", {False})
    assert [
        (invited.seat, invited.expires_at - table.now) for invited in table.answer.invitations
    ] == [(seat, timedelta(minutes=60)) for seat in (A, B)]
    assert [invited.seat for invited in Table(**MODERATED).answer.invitations] == [A, B, MODERATOR]


def test_the_discussion_opens_when_both_builders_have_joined_and_agent_a_speaks_first():
    table = Table(**MODERATED)
    table.join(B)
    assert "Missing: agent_a" in refused("NOT_YOUR_TURN", table.say, B).message
    table.join(A)
    assert (table.view.status, table.task(A).your_turn, table.task(B).your_turn) == (
        *("discussing", True, False),
    )


def test_an_invitation_is_good_until_the_end_of_its_hour():
    table = Table()
    table.wait(3599.999)
    table.join(A)
    table.wait(0.001)
    assert "relay planrelay invite" in refused("INVITATION_EXPIRED", table.join, B).message


def test_an_invitation_is_good_once():
    table = Table()
    table.join(A)
    refused("INVITATION_USED", table.join, A)
    table.wait(7200)
    refused("INVITATION_USED", table.join, A)


def test_an_agent_can_set_its_client_when_it_redeems():
    table = Table()
    table.join(A)
    table.join(B, client="Cursor")
    assert [seat.client for seat in table.view.seats.values()] == ["Claude Code", "Cursor"]


def test_a_new_invitation_revokes_the_seat_and_the_invitation_before_it():
    table = discussing()
    table.send(commands.InviteSeat, seat=A, nonce="second")
    refused("UNAUTHENTICATED", table.say, A)
    table.send(commands.InviteSeat, seat=A, nonce="third")
    refused("INVITATION_EXPIRED", table.join, "second")
    refused("INVITATION_USED", table.join, A)
    table.join("third")
    assert table.say(A)
    assert table.survives_storage()


def test_only_a_seat_that_exists_can_be_invited():
    refused("INVALID_REQUEST", Table().send, commands.InviteSeat, seat=MODERATOR, nonce="n")


def test_nobody_joins_a_cancelled_relay():
    table = Table()
    table.send(commands.CancelRelay)
    refused("DISCUSSION_CLOSED", table.join, A)
    refused("DISCUSSION_CLOSED", table.send, commands.InviteSeat, seat=A, nonce="n")
    assert table.send(commands.CancelRelay) == []


def test_a_pilot_takes_its_seat_from_an_invitation_and_is_told_not_to_poll():
    table = Table()
    table.join(A)
    seat_b = {"agent_ids": {B: "agent"}, "clients": {B: "codex"}}
    table.send(SeatPilots, **seat_b)
    refused("INVITATION_EXPIRED", table.join, B)
    assert table.view.status == "discussing"
    assert "End your turn now" in table.task(B).next_action
    assert table.send(SeatPilots, **seat_b) == []
