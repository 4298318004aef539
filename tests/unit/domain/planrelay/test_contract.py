"""The validator, revisions, review, concerns and the flags."""

import json

import pytest

from relay_domain.planrelay import views
from relay_domain.planrelay.decide.drafting import preflight
from relay_planrelay.handlers import check_examples
from relay_proto.planrelay import commands
from tests.support.planrelay import (
    MODERATED,
    MODERATOR,
    OWNER,
    A,
    B,
    agreed,
    contract,
    discussing,
    drafting,
    example_faults,
    interface,
    refused,
    task,
)


def faults(draft, **setup):
    table = drafting(**setup)
    refusal = refused("CONTRACT_INVALID", table.propose, draft)
    assert table.state.revisions == []
    checked = preflight(table.state, A, draft, tuple(example_faults(draft)))
    assert (checked.valid, checked.errors) == (False, refusal.faults)
    return {fault.path: fault.message for fault in refusal.faults}


def test_every_fault_comes_at_once_each_with_its_path():
    found = faults(
        contract(
            decisions=[{"id": "D1", "text": "One."}, {"id": "T1", "txt": "Two."}],
            interfaces=[interface({"properties": {"n": {"type": "integer"}}}, {"n": "x"})],
            tasks=[
                task("T1", depends_on=["T2"]),
                task("T2", B, depends_on=["T1", "T9"], repo="Shop-web"),
                task("T3", depends_on=["T3"], repo="shop-api "),
            ],
            coverage={"R1": ["D1", "D7"], "R2": [], "R9": ["D1"]},
        ),
        questions_to_settle="Which size?\nWhich order?",
    )
    assert found.keys() == {
        *("decisions.1.text", "decisions.1.txt", "interfaces.0.example.n", "tasks.0.id"),
        *("tasks.0.depends_on", "tasks.1.depends_on.1", "tasks.1.repo"),
        *("tasks.2.depends_on", "tasks.2.repo"),
        *("coverage.R1.1", "coverage.R2", "coverage.R3", "coverage.R9"),
    }
    assert "Did you mean 'text'" in found["decisions.1.txt"]
    assert "T1 needs T2 needs T1" in found["tasks.0.depends_on"]
    assert "agent_b works in 'shop-web'" in found["tasks.1.repo"]
    assert "'Which order?'" in found["coverage.R3"]


@pytest.mark.parametrize("junk", [None, 7, "x", [None], [[]], [{"id": {}, "agent": []}], {"a": 1}])
def test_a_field_of_any_shape_is_a_fault_and_no_crash(junk):
    found = faults(dict.fromkeys(("decisions", "interfaces", "tasks", "risks", "coverage"), junk))
    assert {"summary", "coverage.R1"} <= found.keys()


def test_the_lists_default_to_empty():
    table = drafting()
    table.propose(
        {"summary": "S", "decisions": [{"id": "D", "text": "T"}], "coverage": {"R1": ["D"]}}
    )
    stored = views.contract(table.state, B).contract
    assert (stored.interfaces, stored.tasks, stored.risks) == ((), (), ())


@pytest.mark.parametrize(
    ("schema", "path", "said"),
    [
        ({"$ref": "http://127.0.0.1:9/s.json"}, "schema", "is not in this schema"),
        ({"$dynamicRef": "http://127.0.0.1:9/s.json"}, "schema", "is not in this schema"),
        ({"$ref": "file:///nowhere.json"}, "schema", "is not in this schema"),
        ({"$ref": "#/title", "title": "t"}, "schema", "leads to no schema"),
        ({"type": "text"}, "schema", "Not a JSON Schema"),
        ({"pattern": "("}, "schema", "Not a JSON Schema"),
        ({"pattern": "(?i)a{99999999999999999999}"}, "schema", "Not a JSON Schema"),
        ({"$ref": "#/x", "x": {"$ref": "http://127.0.0.1:9/"}}, "example", "cannot be applied"),
        ({"$ref": "#"}, "example", "without end"),
    ],
)
def test_a_schema_that_cannot_be_used_is_a_fault(schema, path, said):
    assert said in faults(contract(interfaces=[interface(schema, "a")]))[f"interfaces.0.{path}"]


async def test_once_the_checks_have_had_their_time_no_more_begin():
    [fault] = await check_examples("r", contract(interfaces=[interface({}, 1)]), seconds=-1)
    assert (fault.path, fault.message[:18]) == ("interfaces.0.schema", "It was not checked")


def test_what_cannot_be_stored_is_a_fault():
    found = faults(contract(interfaces=[interface({"title": "\ud800"}, ["\ud800"], id="\0")]))
    assert found.keys() == {f"interfaces.0.{field}" for field in ("id", "schema", "example")}


def test_it_is_agreed_when_the_other_builder_accepts_the_same_hash():
    table = drafting(contract_author=B)
    table.propose(by=B)
    assert (table.view.status, table.view.revisions[0].accepted_by) == ("drafting", [B])
    assert table.answer.hash in table.task(A).next_action
    table.review(by=A)
    assert (table.view.status, table.view.revisions[0].accepted_by) == ("agreed", [A, B])
    assert table.review(by=A) == []
    refused("DISCUSSION_CLOSED", table.review, "On second thoughts.", by=A)
    assert table.survives_storage()


def test_only_the_author_submits_and_only_the_other_builder_reviews():
    table = drafting(**MODERATED)
    for role in (B, MODERATOR, OWNER):
        refused("NOT_AUTHOR", table.propose, by=role)
    refused("STALE_CONTRACT", table.review)
    table.propose()
    for role in (A, MODERATOR, OWNER):
        refused("FORBIDDEN", table.review, by=role)
    refused("INVALID_REQUEST", table.review, accept=False)


def test_no_contract_is_taken_while_they_discuss():
    refused("NOT_YOUR_TURN", discussing().propose)


def test_the_same_contract_in_another_spelling_is_the_same_revision():
    table = agreed()
    table.authorize(implement=True)
    respelled = json.loads(json.dumps(contract(risks=[]), sort_keys=True))
    assert table.propose(respelled) == []
    assert table.propose(views.contract(table.state, A).contract.model_dump(mode="json")) == []


def test_a_new_revision_clears_acceptances_and_authorizations():
    table = agreed()
    old = table.view.contract_hash
    table.authorize(implement=True, deploy=True)
    table.propose(contract(summary="Changed."))
    view = table.view
    assert (view.status, any(dict(view.authorizations).values())) == ("drafting", False)
    assert [revision.accepted_by for revision in view.revisions] == [[], [A]]
    assert view.contract_hash in refused("STALE_CONTRACT", table.review, hash=old).message
    assert views.contract(table.state, B, old).contract.summary == contract()["summary"]
    table.review()
    refused("STALE_CONTRACT", table.authorize, implement=True, hash=old)


def test_the_fifth_rejected_revision_leaves_it_unresolved_and_shows_what_stayed_open():
    table = discussing(round_limit=1)
    table.say(questions=["Unanswered?"])
    table.say()
    for number in range(1, 6):
        assert table.view.status == "drafting"
        table.propose(contract(summary=f"Try {number // 2}."))
        table.review("A first thought.")
        if number < 5:
            table.review(f"No {number}.")
    assert (table.view.status, table.view.left_open) == (
        *("unresolved", ["A first thought.", "Unanswered?"]),
    )
    assert table.review("A first thought.") == []
    refused("DISCUSSION_CLOSED", table.propose)
    refused("DISCUSSION_CLOSED", table.review)
    table.send(commands.AddRounds, rounds=1)
    assert (table.view.status, table.state.rejections) == ("discussing", 0)


@pytest.mark.parametrize("clearer", [MODERATOR, OWNER])
def test_a_concern_blocks_agreement_until_it_is_cleared(clearer):
    table = drafting(**MODERATED)
    table.send(commands.RaiseConcern, MODERATOR, text="No rollback.")
    table.propose()
    table.review()
    assert (table.view.status, "C1" in table.task(B).next_action) == ("drafting", True)
    for builder in (A, B):
        refused("FORBIDDEN", table.send, commands.ClearConcern, builder, concern_id="C1")
        refused("FORBIDDEN", table.send, commands.PostNote, builder, text="Out of turn.")
    refused("NOT_FOUND", table.send, commands.ClearConcern, clearer, concern_id="C2")
    table.send(commands.ClearConcern, clearer, concern_id="C1")
    assert table.view.status == "agreed"
    assert table.send(commands.ClearConcern, clearer, concern_id="C1") == []


def test_a_concern_about_an_agreed_contract_withdraws_its_authorizations():
    table = agreed()
    table.authorize(publish=True)
    table.send(commands.RaiseConcern, text="Wait.")
    assert table.view.status == "drafting"
    table.send(commands.ClearConcern, concern_id="C1")
    assert (table.view.status, table.view.authorizations.publish) == ("agreed", False)


def test_only_the_owner_sets_a_flag_only_once_it_is_agreed_and_may_withdraw_it():
    table = drafting(**MODERATED)
    refused("NOT_AGREED", table.authorize, implement=True)
    assert table.authorize(implement=False) == []
    table.propose()
    table.review()
    for role in (A, B, MODERATOR):
        refused("FORBIDDEN", table.authorize, role, implement=True)
    assert "Do not change code" in table.task(B).next_action
    table.authorize(implement=True, publish=True)
    table.authorize(publish=False)
    assert dict(table.task(B).authorizations) == {
        "implement": True,
        "publish": False,
        "deploy": False,
    }
    assert "may change code. Do not push" in table.task(B).next_action
    table.send(commands.CancelRelay)
    assert not table.view.authorizations.implement


def test_the_printed_start_of_a_hash_names_its_revision():
    table = agreed()
    old = table.view.contract_hash
    table.propose(contract(summary="Changed."))
    table.review()
    new = table.view.contract_hash
    for hash, said in (
        (old[:12], "Another revision"),
        (new[:11], "first 12"),
        ("0" * 12, "No rev"),
    ):
        assert said in refused("STALE_CONTRACT", table.authorize, implement=True, hash=hash).message
    table.authorize(implement=True, hash=new[:12])
    assert table.view.authorizations.implement
    assert views.contract(table.state, OWNER, old[:12].upper()).revision == 1
    refused("NOT_FOUND", views.contract, table.state, OWNER, "")
    table.state.revisions[0].hash = new[:12] + "0" * 52
    refused("AMBIGUOUS_ID", table.authorize, deploy=True, hash=new[:12])


def test_an_acceptance_with_objections_is_refused():
    table = drafting()
    table.propose()
    [fault] = refused("INVALID_REQUEST", table.review, "But.", accept=True).faults
    assert (fault.path, table.view.due) == ("objections", "review")
    assert '"accept": false' in fault.message


def test_one_revision_can_be_rejected_ten_times_and_still_be_accepted():
    table = drafting()
    table.propose()
    for number in range(10):
        table.review(f"No {number}.")
    refused("LIMIT_EXCEEDED", table.review, "No again.")
    table.review()
    assert table.view.status == "agreed"


def test_a_null_example_is_checked_and_a_missing_one_stays_missing():
    found = faults(contract(interfaces=[interface({"type": "object"}, None)]))
    assert "Give an example, or leave the field out" in found["interfaces.0.example"]
    nullable = interface({"type": ["object", "null"]}, None)
    bare = {"id": "I2", "schema": {"type": "object"}}
    table = agreed(contract(interfaces=[nullable, bare, interface(None, None, "I3")]))
    read = json.loads(views.contract(table.state, A).model_dump_json())["contract"]
    assert table.propose(read) == []
