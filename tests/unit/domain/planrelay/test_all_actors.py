"""Every actor tries every command, in a seeded order. The checks read only the log."""

import random
from collections import Counter

from relay_domain.planrelay.contract_checks import validate_contract
from relay_proto.errors import RelayError
from relay_proto.planrelay import commands, events
from relay_proto.streams import event_types
from tests.support.planrelay import MODERATED, MODERATOR, OWNER, A, B, Table, contract, task

DRAFTS = [
    *(contract(summary=f"Draft {number}.") for number in range(3)),
    contract(coverage={}),
    contract(tasks=[task("T1", repo="elsewhere")]),
]


def try_something(table, chance):
    """Mostly what is due, or no Relay would get far. Gives who acted."""
    relay, duty = table.state, table.state.duty
    who = chance.choice(list(table.holders))
    kind = chance.choice(["turn", "contract", "review", "oversee", "oversee", "seat", "wait"])
    if duty and duty.seat in table.holders and chance.random() < 0.6:
        who, kind = duty
    if kind == "turn":
        asked = chance.choice([0, 0, 0, 1, relay.setup.max_questions_per_turn + 1])
        ids = chance.choice([relay.unanswered_by(who)] * 3 + [[], ["Q1"]])
        table.say(
            who,
            turn=relay.next_turn + chance.choice([0, 0, 0, 0, -1, 1]),
            questions=["Why?"] * asked,
            answers=[{"question_id": id, "text": "So."} for id in ids],
            converged=chance.random() < 0.5,
        )
    elif kind == "contract":
        table.propose(chance.choice(DRAFTS), who)
    elif kind == "review":
        hashes = [revision.hash for revision in relay.revisions] or ["none"]
        objections = ["No."] * (chance.random() < table.strictness)
        table.review(*objections, by=who, hash=chance.choice([hashes[0], *[hashes[-1]] * 4]))
    elif kind == "seat":
        table.join(chance.choice(list(relay.invitations)))
    elif kind == "wait":
        table.after(chance.choice([1, 600]))
    else:
        oversee(table, who, chance)
    return who


def oversee(table, who, chance):
    concern = chance.choice([*table.state.open_concerns, "C1"])
    seat = chance.choice([A, B, MODERATOR])
    flag = {chance.choice(["implement", "publish", "deploy"]): chance.random() < 0.8}
    options = [
        (12, lambda: table.authorize(who, **flag)),
        (1, lambda: table.send(commands.PostNote, who, text="A note.")),
        (2, lambda: table.send(commands.RaiseConcern, who, text="A concern.")),
        (6, lambda: table.send(commands.ClearConcern, who, concern_id=concern)),
        (2, lambda: table.send(commands.AddRounds, who, rounds=1)),
        (2, lambda: table.send(commands.InviteSeat, who, seat=seat, nonce=str(chance.random()))),
        (0.2, lambda: table.send(commands.CancelRelay, who)),
    ]
    weights, acts = zip(*options, strict=True)
    chance.choices(acts, weights)[0]()


def check(table, actors):
    log, view = [event for event, _ in table.log], table.view

    def all_of(kind):
        return [event for event in log if isinstance(event, kind)]

    turns = all_of(events.TurnTaken)
    assert [(t.turn, t.seat) for t in turns] == [(n + 1, (A, B)[n % 2]) for n in range(len(turns))]
    assert len(turns) <= 2 * (log[0].setup.round_limit + len(all_of(events.RoundsAdded)))
    assert all(len(turn.questions) <= log[0].setup.max_questions_per_turn for turn in turns)
    assert not any(turn.converged and turn.questions for turn in turns)
    if view.closed_by == "convergence":
        assert [turn.converged for turn in turns[-2:]] == [True, True]
    if view.status == "agreed":
        check_agreement(table, log, actors)
    else:
        assert not any(dict(view.authorizations).values())
    assert {actors[n] for n, e in enumerate(log) if isinstance(e, events.AuthorizationsSet)} <= {
        OWNER
    }


def check_agreement(table, log, actors):
    def last(kind):
        return max(n for n, event in enumerate(log) if isinstance(event, kind))

    submitted, reviewed = last(events.ContractSubmitted), last(events.ContractReviewed)
    author = log[0].setup.contract_author
    assert last(events.DiscussionClosed) < submitted < reviewed
    assert (actors[submitted], {actors[submitted], actors[reviewed]}) == (author, {A, B})
    assert log[reviewed].accept
    stored = validate_contract(log[submitted].contract.value, log[0].setup, ())
    assert stored.hash() == log[submitted].hash == log[reviewed].hash == table.view.contract_hash
    assert stored.summary.startswith("Draft")
    raised, cleared = (
        {event.id for event in log if isinstance(event, kind)}
        for kind in (events.ConcernRaised, events.ConcernCleared)
    )
    assert raised == cleared


def test_whatever_anyone_tries_the_rules_hold():
    seen, refusals = Counter(), Counter()
    for seed in range(60):
        chance = random.Random(seed)
        table = Table(
            **MODERATED,
            round_limit=chance.randint(1, 4),
            max_questions_per_turn=chance.randint(0, 2),
            contract_author=chance.choice([A, B]),
        )
        table.strictness, actors = chance.choice([0.2, 0.95]), [OWNER] * len(table.log)
        for _ in range(120):
            try:
                who = try_something(table, chance)
            except RelayError as refusal:
                refusals[refusal.code] += 1
                assert len(table.log) == len(actors) == table.state.version
                continue
            if len(table.log) > len(actors):
                actors += [who] * (len(table.log) - len(actors))
                check(table, actors)
        assert table.survives_storage()
        seen.update(type(event) for event, _ in table.log)

    of_a_relay = {name for name in event_types() if name.startswith("relay.planrelay.")}
    assert {kind.type for kind in seen} == of_a_relay
    assert refusals.keys() >= {
        *("NOT_YOUR_TURN", "STALE_TURN", "TOO_MANY_QUESTIONS", "DISCUSSION_CLOSED", "NOT_AUTHOR"),
        *("OPEN_QUESTIONS", "CONTRACT_INVALID", "STALE_CONTRACT", "NOT_AGREED", "FORBIDDEN"),
        *("INVITATION_EXPIRED", "INVITATION_USED", "UNAUTHENTICATED"),
    }
