"""A message's way through a mailbox."""

import random
from collections import Counter

import pytest

from relay_domain.messages.decide import HEADER_BYTES, Enqueue, MailboxDecider, RemoveReader
from relay_domain.messages.loop_throttle import LastExchange
from relay_proto.content import Content
from relay_proto.errors import LimitExceeded
from relay_proto.messages.commands import (
    ConfirmMessages,
    FetchMessages,
    SettleMessages,
    TakeMessages,
)
from relay_proto.messages.events import DeliveryStateChanged, LoopThrottleApplied
from relay_proto.messages.values import RELAY_SENDER, Message, Party
from tests.support.deciders import Driven

USER, PEER = Party.person("user"), Party(id="peer", name="Peer", is_agent=True)
OTHER = Party(id="other", name="Other", is_agent=True)


class DrivenMailbox(Driven):
    def __init__(self):
        super().__init__(MailboxDecider())

    def post(self, id, sender=USER, text="x", mode="wait", answering=None):
        message = Message(id=id, sender=sender, to="Bot", mode=mode, text=Content.of(text.encode()))
        last = answering and LastExchange(exchanges=answering, at=self.now)
        return self.do(Enqueue(recipient="Bot", message=message, answers=last))

    def take(self, life=1):
        self.do(TakeMessages(party_id="bot", life=life))
        return [message.id for message in self.answer.letters]

    def fetch(self, cursor=0, limit=2):
        self.do(FetchMessages(party_id="bot", cursor=cursor, limit=limit))
        return self.answer

    def settle(self, ids, receipt, life=1):
        return self.do(SettleMessages(party_id="bot", life=life, message_ids=ids, receipt=receipt))

    def leave(self, life=1, for_good=None):
        return self.do(RemoveReader(incarnation=life, for_good=for_good))

    @property
    def states(self):
        moves = [event for event, _ in self.log if isinstance(event, DeliveryStateChanged)]
        return {id: move.state for move in moves for id in move.message_ids}


@pytest.fixture
def box():
    yield (box := DrivenMailbox())
    assert box.survives_storage()


def test_all_that_queued_up_goes_in_as_one_turn_in_order(box):
    for id in "abc":
        box.post(id)
    assert box.take() == ["a", "b", "c"]
    assert set(box.states.values()) == {"injected"}
    box.settle(["a", "b", "c"], "confirmed")
    assert set(box.states.values()) == {"confirmed"}
    assert (box.take(), box.answer.left.queued, box.answer.left.injected) == ([], 0, 0)


@pytest.mark.parametrize(("spare", "first_turn"), [(0, ["a", "b"]), (-1, ["a"])])
def test_a_turn_holds_up_to_its_limit(box, set_limits, spare, first_turn):
    set_limits(turn_bytes=2 * (HEADER_BYTES + 10) + spare)
    box.post("a", text="0123456789")
    box.post("b", text="0123456789")
    assert box.take() == first_turn


def test_a_message_longer_than_a_turn_goes_in_alone(box, set_limits):
    set_limits(turn_bytes=1000)
    box.post("long", text="x" * 2000)
    box.post("short")
    assert box.take() == ["long"]


def test_what_was_not_typed_goes_back_in_front(box):
    box.post("a", mode="steer")
    box.take()
    box.post("b")
    box.settle(["a"], "untyped")
    assert box.answer.steers
    assert box.take() == ["a", "b"]


def test_what_may_have_been_typed_is_never_given_again(box):
    box.post("typed")
    box.take()
    box.post("waiting")
    box.leave()
    assert box.settle(["typed"], "untyped") == []
    assert box.take(life=1) == []
    assert box.take(life=2) == ["waiting"]
    assert box.states["typed"] == "unconfirmed"


def test_a_new_incarnation_that_is_ahead_of_the_news_of_the_crash_loses_nothing_by_it(box):
    box.post("old")
    box.take()
    box.post("new")
    assert box.take(life=2) == ["new"]
    assert box.leave(life=1) == []
    assert box.states == {"old": "unconfirmed", "new": "injected"}


def test_a_late_receipt_confirms_what_the_end_left_unconfirmed(box):
    box.post("a")
    box.take()
    box.leave(for_good="released")
    box.settle(["a"], "confirmed")
    assert box.states == {"a": "confirmed"}
    assert box.settle(["a"], "confirmed") == []


def test_what_waits_for_an_agent_that_ends_is_a_dead_letter_and_so_is_what_comes_late(box):
    box.post("early")
    box.leave(for_good="exited")
    *_, late = box.post("late")
    assert box.states == {"early": "failed", "late": "failed"}
    assert late.reason == "Bot exited before it could take this."
    assert box.schedule.closed
    assert box.leave(for_good="exited") == []


def test_a_full_mailbox_refuses_and_names_the_limit(box, set_limits):
    set_limits(mailbox_messages=2)
    box.post("a")
    box.post("b")
    with pytest.raises(LimitExceeded, match=r"the limit of 2 \(RELAY_MAX_MAILBOX_MESSAGES\)"):
        box.post("c")
    assert box.take() == ["a", "b"]
    box.post("c")
    assert list(box.state.queued) == ["c"]


def test_a_person_can_lift_the_throttle_of_a_mailbox_that_held_messages_have_filled(
    box, set_limits
):
    set_limits(mailbox_messages=1)
    box.post("held", PEER, answering=1000)
    box.post("go on")
    assert box.take() == ["held", "go on"]


def test_what_an_agent_fetched_is_not_typed_and_is_confirmed_only_by_its_word(box):
    box.post("a")
    assert box.fetch().message_ids == ("a",)
    assert (box.states, box.take()) == ({"a": "unconfirmed"}, [])
    box.do(ConfirmMessages(party_id="bot", message_ids=["a", "a", "unknown"]))
    assert box.states == {"a": "confirmed"}


def test_a_cursor_confirms_only_what_its_answer_held(box):
    box.post("typed")
    box.take()
    for id in "abc":
        box.post(id)
    first = box.fetch()
    assert (
        first.message_ids == box.fetch().message_ids == box.fetch(10**6).message_ids == ("a", "b")
    )
    lost, again = box.fetch(first.cursor), box.fetch(first.cursor)
    assert lost.message_ids == again.message_ids == ("c",)
    assert box.states == {
        "typed": "injected",
        "a": "confirmed",
        "b": "confirmed",
        "c": "unconfirmed",
    }


def test_a_message_that_the_loop_throttle_held_is_fetched_behind_a_later_cursor(box):
    box.post("held", PEER, answering=40)
    box.post("other", OTHER)
    cursor = box.fetch().cursor
    box.post("go on")
    assert box.fetch(cursor).message_ids == ("held", "go on")


@pytest.mark.parametrize(("answering", "seconds"), [(19, 0), (20, 0.25), (39, 5)])
def test_answers_are_slowed_from_half_the_limit_on(box, answering, seconds):
    box.post("a", PEER, answering=answering)
    if seconds:
        box.wait(seconds - 0.01)
        assert box.take() == []
        box.wait(0.01)
    assert box.take() == ["a"]
    assert box.state.last_exchanges["peer"].exchanges == answering + 1


def test_past_the_limit_only_that_sender_is_held_and_is_reported_once(box):
    events = box.post("a", PEER, answering=40) + box.post("b", PEER)
    box.post("other", OTHER)
    box.post("notice", RELAY_SENDER)
    assert [e for e in events if isinstance(e, LoopThrottleApplied)] == [
        LoopThrottleApplied(recipient="Bot", sender="Peer", exchanges=40)
    ]
    assert box.take() == ["other", "notice"]


def test_a_persons_message_lifts_the_loop_throttle_and_the_count_begins_anew(box):
    box.post("a", PEER, answering=40)
    box.post("go on")
    box.post("b", PEER, answering=40)
    assert box.take() == ["a", "go on", "b"]
    assert box.state.last_exchanges["peer"].exchanges == 1


def test_an_answer_after_ten_minutes_begins_a_new_count(box):
    message = Message(id="a", sender=PEER, to="Bot", text=Content.of(b"x"))
    slow = Enqueue(recipient="Bot", message=message, answers=LastExchange(exchanges=40, at=box.now))
    box.wait(601)
    assert box.do(slow)[0].exchanges == 1


@pytest.mark.parametrize("seed", range(25))
def test_whatever_happens_each_message_is_typed_at_most_once_and_in_order(seed):
    dice, box = random.Random(seed), DrivenMailbox()
    posted, typed, taken_in, life, unheard_ends = [], [], [], 1, []
    for _ in range(120):
        match dice.choices(["post", "deliver", "crash", "hear"], [5, 4, 1, 1])[0]:
            case "post":
                posted.append(f"m{len(posted):03}")
                box.post(posted[-1])
            case "deliver" if posted and (ids := box.take(life)):
                receipt = dice.choice(["confirmed", "confirmed", "unconfirmed", "untyped"])
                typed += ids * (receipt != "untyped")
                taken_in += ids * (receipt == "confirmed")
                if dice.random() < 0.8:
                    box.settle(ids, receipt, life)
                else:
                    unheard_ends, life = [*unheard_ends, life], life + 1
            case "crash":
                unheard_ends, life = [*unheard_ends, life], life + 1
            case "hear" if unheard_ends:
                box.leave(unheard_ends.pop(0))
    box.leave(life, "released")

    assert typed == sorted(set(typed))
    assert Counter(box.states.values()).keys() <= {"confirmed", "unconfirmed", "failed"}
    assert box.states.keys() == set(posted)
    assert {id for id, state in box.states.items() if state == "confirmed"} <= set(taken_in)
    assert not {id for id, state in box.states.items() if state == "failed"} & set(typed)
