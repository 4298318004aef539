"""Who an address reaches."""

import pytest

from relay_domain.agents.roster import RosterDecider
from relay_domain.messages.directory import AddressBook, DirectoryDecider
from relay_proto.agents.events import NameAssigned, NameFreed
from relay_proto.errors import NameTaken, UnknownRecipient
from relay_proto.messages.events import MembershipChanged, PersonAdded
from relay_proto.messages.values import Party

USER = Party.person("user")


def agent(name):
    return Party(id=name.lower() + "-id", name=name, is_agent=True)


def folded(decider, events):
    state = None
    for event in events:
        state = decider.evolve(state, event, None)
    return state


@pytest.fixture
def book():
    channels = {"Planner": ["dev"], "Builder": ["dev"], "Prüfer": ["review"], "Gone": ["dev"]}
    given = [NameAssigned(agent_id=agent(n).id, name=n, channels=c) for n, c in channels.items()]
    changes = [
        PersonAdded(name="CI"),
        MembershipChanged(channel="review", member=agent("Prüfer"), joined=False),
        MembershipChanged(channel="review", member=agent("Builder"), joined=True),
        MembershipChanged(channel="review", member=Party.person("CI"), joined=True),
    ]
    roster = folded(RosterDecider(), [*given, NameFreed(agent_id=agent("Gone").id)])
    return AddressBook(roster, folded(DirectoryDecider(), changes))


@pytest.mark.parametrize(
    ("sender", "to", "text", "address", "reached"),
    [
        (USER, "planner", "@Builder", "Planner", ["Planner"]),
        (USER, "@PRÜFER", "", "Prüfer", ["Prüfer"]),
        (agent("Planner"), "ci", "", "CI", ["CI"]),
        (USER, "#DEV", "", "#dev", ["Planner", "Builder"]),
        (agent("Planner"), "#dev", "@Planner", "#dev", ["Builder"]),
        (
            agent("Planner"),
            "#dev",
            "(@prüfer, @user-) @builder",
            "#dev",
            ["Builder", "Prüfer", "user"],
        ),
        (USER, "#dev", "me@Prüfer.example @Gone @nobody", "#dev", ["Planner", "Builder"]),
        (USER, "#review", "", "#review", ["Builder", "CI"]),
        (USER, "#general", "", "#general", []),
        (agent("Builder"), "*", "", "*", ["Planner", "Prüfer"]),
    ],
)
def test_an_address_reaches(book, sender, to, text, address, reached):
    kept, parties = book.resolve(sender, to, text)
    assert (kept, sorted(party.name for party in parties)) == (address, sorted(reached))


@pytest.mark.parametrize(
    ("to", "refusal"),
    [
        ("Planer", "Nobody here is named 'Planer'. Did you mean 'Planner'?"),
        ("dev", "Nobody here is named 'dev'. Did you mean '#dev'?"),
        ("gone", "'gone' has ended. Choose from: Planner, Builder, Prüfer, user, CI."),
        ("#deb", "There is no channel #deb. Joining makes one. Did you mean '#dev'?"),
    ],
)
def test_an_unknown_recipient_is_refused_with_the_nearest_names(book, to, refusal):
    with pytest.raises(UnknownRecipient) as refused:
        book.resolve(USER, to, "")
    assert str(refused.value) == refusal


@pytest.mark.parametrize("name", ["planner", "Relay"])
def test_a_person_cannot_pass_for_an_agent_or_for_relay(book, name):
    with pytest.raises(NameTaken):
        book.is_new_sender(Party.person(name))
