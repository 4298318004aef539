"""Sample Relays, and one that is driven through its decider."""

import json

import pytest

from relay_domain.planrelay import views
from relay_domain.planrelay.contract_checks import interface_faults, interfaces_with_schemas
from relay_domain.planrelay.decide import RelayDecider
from relay_domain.planrelay.decide.drafting import Propose
from relay_proto.decider import Wake
from relay_proto.errors import RelayError
from relay_proto.planrelay import commands
from relay_proto.planrelay.requests import AuthorizeRequest, ContractReviewRequest, TurnRequest
from relay_proto.planrelay.values import Participant, RelaySetup, relay_stream
from tests.support.deciders import Driven

A, B, MODERATOR, OWNER = "agent_a", "agent_b", "moderator", "owner"
SETUP = {
    "title": "Page the orders",
    "objective": "Agree on how orders are paged.",
    A: {"name": "Backend", "repo": "shop-api", "client": "Claude Code"},
    B: {"name": "Web", "repo": "shop-web"},
}
MODERATED = {"moderator": {"name": "Architect"}}


def example_faults(draft):
    return [fault for one in interfaces_with_schemas(draft) for fault in interface_faults(*one)]


def task(id, agent=A, **more):
    return {"id": id, "agent": agent, "repo": SETUP[agent]["repo"], "title": f"Do {id}", **more}


def contract(**fields):
    """It is valid for `SETUP`."""
    return {
        "summary": "Orders come in pages.",
        "decisions": [{"id": "D1", "text": "Use a cursor.", "rationale": "Offsets skip rows."}],
        "tasks": [task("T1"), task("T2", B, depends_on=["T1"], acceptance=["It pages."])],
        "coverage": {"R1": ["D1"]},
        **fields,
    }


def interface(schema, example, id="I1"):
    return {"id": id, "provider": A, "consumer": B, "schema": schema, "example": example}


def refused(code, act, *args, **fields):
    with pytest.raises(RelayError) as raised:
        act(*args, **fields)
    assert raised.value.code == code, raised.value
    return raised.value


class Table(Driven):
    """Each seat's first invitation has the seat's name as its nonce."""

    def __init__(self, **fields):
        super().__init__(RelayDecider())
        self.holders = {OWNER: None}
        nonces = {seat: seat for seat in (A, B, MODERATOR)}
        self.send(commands.CreateRelay, setup=RelaySetup(**SETUP | fields), nonces=nonces)

    def send(self, kind, by=OWNER, **fields):
        who = Participant(role=by, holder=self.holders[by])
        return self.do(kind(relay_id="r", by=who, **fields))

    def join(self, nonce, client=None):
        self.send(commands.RedeemInvitation, nonce=nonce, holder=f"holds {nonce}", client=client)
        self.holders[self.answer.seat] = self.answer.holder

    def say(self, by=None, message="A thought.", **fields):
        request = TurnRequest(**{"turn": self.state.next_turn, "message": message, **fields})
        return self.send(commands.SubmitTurn, by or self.state.speaker, request=request)

    def propose(self, draft=None, by=A):
        draft = draft or contract()
        faults = tuple(example_faults(draft))
        return self.send(Propose, by, draft=json.dumps(draft), example_faults=faults)

    def review(self, *objections, by=B, **fields):
        last = self.state.revisions[-1].hash if self.state.revisions else "none"
        asked = {"hash": last, "accept": not objections, "objections": objections, **fields}
        return self.send(commands.ReviewContract, by, request=ContractReviewRequest(**asked))

    def authorize(self, by=OWNER, **flags):
        return self.send(commands.Authorize, by, request=AuthorizeRequest(**flags))

    def after(self, seconds):
        self.wait(seconds)
        return self.do(Wake())

    def task(self, role):
        return views.task(self.state, "r", role)

    @property
    def view(self):
        return views.overview(self.state, relay_stream("w", "0123456789abcdef"))


def discussing(**fields):
    table = Table(**fields)
    for seat in table.state.seats:
        table.join(seat)
    return table


def drafting(**fields):
    table = discussing(**fields)
    table.say(converged=True)
    table.say(converged=True)
    return table


def agreed(draft=None, **fields):
    table = drafting(**fields)
    table.propose(draft)
    table.review()
    return table
