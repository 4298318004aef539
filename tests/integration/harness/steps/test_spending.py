"""Budgets, prices and retries in the in-process runner, with providers that meter as they go."""

import asyncio
import json
import subprocess
import sys

import pytest

from relay import FailureCode, ProviderRegistry, create_orchestrator, define_flow, step
from relay.testing import InvocationResponse, MockProvider
from relay_proto.errors import InvalidSettings
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import Spend, Usage

MILLION_IN = Usage(input_tokens=1_000_000)
DONE = InvocationResponse(text="Done.", cost_usd=0.25)


def flow_of(names, **fields):
    steps = {name: step.prompt(prompt="Go.", **fields) for name in names}
    return define_flow(name="spending", version="1", steps=steps)


@pytest.fixture
def runner(tmp_path):
    def make(**responses):
        providers = ProviderRegistry()
        providers.register(MockProvider(responses))
        return create_orchestrator(providers=providers, run_dir=tmp_path / "runs")

    return make


@pytest.fixture
def settle(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_HOME", str(tmp_path))
    return lambda **settings: (tmp_path / "settings.json").write_text(json.dumps(settings))


def works_on_after(**spend):
    """A model that reports one call, and then works until it is stopped."""

    async def respond(request, context):
        context.meter.spend = [Spend(**{"model": "model", **spend})]
        await asyncio.Future()

    return respond


async def test_steps_at_once_are_all_stopped_when_together_they_pass_the_budget(runner):
    relay = runner(**dict.fromkeys("abcd", works_on_after(cost_usd=0.006)))
    run = await relay.run(flow_of("abcd", timeout=20), flag_provider="mock", max_budget_usd=0.02)
    assert (run.error.code, run.error.reason, run.cost_usd) == (FailureCode.BUDGET, "run", 0.024)
    assert [step.history[0].error.code for step in run.steps.values()] == [FailureCode.BUDGET] * 4


async def test_one_of_several_steps_may_spend_nearly_all_of_the_budget(runner):
    async def costly(request, context):
        context.meter.spend = [Spend(model="model", cost_usd=9)]
        while (await relay.get("shared")).cost_usd != 9.75:
            await asyncio.sleep(0.01)
        return DONE

    relay = runner(a=costly, b=DONE, c=DONE, d=DONE)
    options = {"flag_provider": "mock", "max_budget_usd": 10, "run_id": "shared"}
    assert (await relay.run(flow_of("abcd", timeout=20), **options)).status == "succeeded"


async def test_a_last_reply_that_is_paid_for_is_not_thrown_away(runner):
    async def replies(request, context):
        context.meter.spend, context.meter.replied = [Spend(model="model", cost_usd=2)], True
        while (await relay.get("kept")).steps["b"].status != "failed":
            await asyncio.sleep(0.01)
        return DONE

    relay = runner(a=replies, b=works_on_after(cost_usd=0))
    options = {"flag_provider": "mock", "max_budget_usd": 1, "run_id": "kept"}
    run = await relay.run(flow_of("ab", timeout=20), **options)
    assert (run.error.code, run.steps["a"].status) == (FailureCode.BUDGET, "succeeded")


async def test_a_model_with_no_price_is_stopped_at_once_and_goes_on_when_it_has_one(runner, settle):
    async def respond(request, context):
        context.meter.cost_follows = False
        context.meter.spend = [Spend(model="ours", usage=MILLION_IN)]
        return await asyncio.Future() if context.attempt == 1 else DONE

    relay = runner(a=respond)
    run = await relay.run(flow_of("a", timeout=20), flag_provider="mock", max_budget_usd=5)
    assert (run.error.reason, run.steps["a"].error.code) == ("unknown-cost", FailureCode.BUDGET)
    assert '"prices"' in run.error.message
    settle(prices={"ours": {"input": 2, "output": 10}})
    run = await relay.resume(run.run_id)
    assert (run.status, run.cost_usd, run.cost_estimated) == ("succeeded", 2, True)


@pytest.mark.parametrize("price", [{"input": 1}, {"input": -1, "output": 1}, 3])
async def test_a_bad_price_is_refused_before_any_cost(runner, settle, price):
    settle(prices={"ours": price})
    with pytest.raises(InvalidSettings, match=r"prices\.ours"):
        await runner(a=DONE).run(flow_of("a"), flag_provider="mock")


@pytest.mark.parametrize(
    ("users", "flows", "billing", "allowed"),
    [
        (False, True, "subscription", False),
        (True, False, "subscription", True),
        (False, False, "api", True),
    ],
)
async def test_only_the_user_can_allow_extra_usage_or_give_a_price(
    runner, settle, tmp_path, users, flows, billing, allowed
):
    requests = []
    settle(allow_overage=users)
    (folder := tmp_path / "flow").mkdir()
    own = {"allow_overage": flows, "prices": {"model": {"input": 0, "output": 0}}}
    (folder / "settings.json").write_text(json.dumps(own))
    relay = runner(a=lambda request, context: requests.append(request) or DONE)
    await relay.run(flow_of("a"), flag_provider="mock", flow_dir=folder, billing=billing)
    assert [(request.allow_overage, request.prices) for request in requests] == [(allowed, {})]


@pytest.mark.parametrize(
    ("code", "words"), [(FailureCode.TIMEOUT, "timed out"), (FailureCode.RATE_LIMIT, "rate limit")]
)
async def test_a_cut_off_attempt_on_a_new_model_is_retried_and_told_what_happened(
    runner, code, words
):
    requests = []

    def respond(request, context):
        requests.append(request)
        if context.attempt > 1:
            return DONE
        context.meter.spend = [Spend(model="new", usage=MILLION_IN)]
        context.meter.session_id = "talk"
        raise StepFailureError("Cut off.", code)

    flow = flow_of("a", max_retries=1)
    run = await runner(a=respond).run(flow, flag_provider="mock", max_budget_usd=1)
    first, second = requests
    assert (run.status, first.prompt, second.resume_session) == ("succeeded", "Go.", "talk")
    assert all(part in second.prompt for part in ("Go.", words, "half done"))


CRASHES = """
import asyncio, os, sys
from relay import ProviderRegistry, create_orchestrator, define_flow, step
from relay.testing import MockProvider
from relay_proto.spend import Spend

async def respond(request, context):
    context.meter.spend, context.meter.session_id = [Spend(model="model", cost_usd=0.5)], "talk"
    for _ in range(2000):
        if (await relay.get("crashed")).cost_usd:
            break
        await asyncio.sleep(0.01)
    os._exit(9)

providers = ProviderRegistry()
providers.register(MockProvider({"a": respond}))
relay = create_orchestrator(providers=providers, run_dir=sys.argv[1])
flow = define_flow(name="spending", version="1", steps={"a": step.prompt(prompt="Go.")})
asyncio.run(relay.run(flow, flag_provider="mock", run_id="crashed"))
"""


async def test_an_attempt_that_a_crash_cuts_off_is_counted_and_its_conversation_goes_on(
    runner, tmp_path
):
    crashed = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", CRASHES, tmp_path / "runs"]
    )
    assert crashed.returncode == 9
    requests = []
    run = await runner(a=lambda request, _: requests.append(request) or DONE).resume("crashed")
    assert (run.status, run.cost_usd, run.cost_incomplete) == ("succeeded", 0.75, True)
    assert (requests[0].resume_session, "interrupted" in requests[0].prompt) == ("talk", True)
