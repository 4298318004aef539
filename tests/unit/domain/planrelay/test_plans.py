"""Plans, the allowance, templates and presets."""

from datetime import UTC, datetime

from relay_domain.planrelay.plan import PlanDecider
from relay_domain.planrelay.template_store import MAX_SAVED, TemplateStoreDecider
from relay_proto.planrelay.commands import (
    CreateRelay,
    DeleteSaved,
    SavePreset,
    SaveTemplate,
    SetPlan,
)
from relay_proto.planrelay.requests import PlanRequest
from relay_proto.planrelay.values import Preset, RelaySetup, Template
from tests.support.deciders import Driven
from tests.support.planrelay import MODERATED, SETUP, A, refused


def create(**fields):
    return CreateRelay(relay_id="r", setup=RelaySetup(**SETUP | fields), nonces={})


def set_plan(plan, allowance=None):
    return SetPlan(request=PlanRequest(plan=plan, allowance=allowance))


def save_preset(name, repo="shop-api"):
    return SavePreset(preset=Preset(name=name, agent=SETUP[A] | {"repo": repo}))


def test_the_default_plan_has_no_allowance_and_counts_nothing():
    account = Driven(PlanDecider())
    for _ in range(5):
        account.do(create(**MODERATED))
    assert dict(account.state.view(account.now)) == {"plan": "developer", "allowance": 3, "used": 0}


def test_starter_allows_three_in_each_utc_month():
    account = Driven(PlanDecider())
    account.do(set_plan("starter"))
    account.now = datetime(2026, 12, 31, 23, 59, 59, tzinfo=UTC)
    for _ in range(3):
        account.do(create())
    assert "allowance of 3" in refused("ALLOWANCE_USED", account.do, create()).message
    account.wait(1)
    account.do(create())
    assert account.state.view(account.now).used == 1
    assert account.survives_storage()


def test_changing_the_plan_keeps_the_count_and_the_allowance():
    account = Driven(PlanDecider())
    for command in (set_plan("starter", 1), create(), set_plan("developer"), set_plan("starter")):
        account.do(command)
    refused("ALLOWANCE_USED", account.do, create())
    account.do(set_plan("starter", 2))
    assert account.do(create())


def test_starter_has_no_moderator_template_or_preset():
    account = Driven(PlanDecider())
    account.do(set_plan("starter"))
    template = SaveTemplate(template=Template(name="t", **SETUP))
    for command in (create(**MODERATED), template, save_preset("p")):
        assert "--plan developer" in refused("PLAN_REQUIRED", account.do, command).message
    assert account.state.view(account.now).used == 0


def test_a_name_that_is_saved_again_is_replaced_also_on_a_full_store():
    store = Driven(TemplateStoreDecider())
    for number in range(MAX_SAVED):
        store.do(save_preset(f"p{number}"))
    refused("LIMIT_EXCEEDED", store.do, save_preset("one more"))
    store.do(save_preset("p0", repo="other"))
    store.do(DeleteSaved(kind="preset", name="p1"))
    refused("NOT_FOUND", store.do, DeleteSaved(kind="template", name="p0"))
    assert (store.state.presets["p0"].agent.repo, len(store.state.presets)) == ("other", 99)
    assert store.survives_storage()
