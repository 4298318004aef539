"""What becomes of a step's reply or stdout, in the caller's own process."""

import asyncio
import json

import pytest

from relay import InvalidInput, ProviderRegistry, create_orchestrator, define_flow, step
from relay.testing import InvocationResponse, MockProvider
from relay_proto.spend import Spend
from tests.support.stacks import flow_of, sh

VERDICT = {
    "type": "object",
    "required": ["verdict"],
    "properties": {"verdict": {"enum": ["pass", "fail"]}, "notes": {"items": {"type": "string"}}},
}
SAMPLE = 'For example:\n```json\n{"verdict": "pass"}\n```\n'
BACKTRACKS = {"type": "string", "pattern": r"^(\w+\s?)*$"}


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def replying(*replies, schema=VERDICT):
    """Run a prompt that gets these replies in turn. Return the result, and the prompts sent."""
    prompts = []

    def respond(request, context):
        prompts.append(request.prompt)
        return InvocationResponse(text=replies[context.call])

    registry = ProviderRegistry()
    registry.register(MockProvider(responses={"judge": respond}))
    output = {"handoff": "out", "schema": schema}
    flow = flow_of(judge=step.prompt(prompt="Judge.", output=output, max_retries=len(replies) - 1))
    orchestrator = create_orchestrator(providers=registry, run_dir="runs")
    return await orchestrator.run(flow, flag_provider="mock"), prompts


async def test_a_quoted_sample_is_not_the_answer():
    result, _ = await replying(SAMPLE + 'Mine:\n{"verdict": "fail"}')
    assert result.handoffs == {"out": {"verdict": "fail"}}


@pytest.mark.parametrize("answer", ['{"verdict": "fa', '{"verdict": "bad"}'])
async def test_an_answer_that_is_cut_off_or_does_not_fit_is_retried(answer):
    result, prompts = await replying(SAMPLE + answer, '{"verdict": "fail"}')
    assert result.handoffs == {"out": {"verdict": "fail"}}
    assert "Your last reply was refused" in prompts[1]


@pytest.mark.parametrize("lines", [1, 2000])
async def test_json_is_read_after_prose_with_a_brace(lines):
    result, _ = await replying('It calls startswith("{") first.\n' * lines + '{"verdict": "fail"}')
    assert result.handoffs == {"out": {"verdict": "fail"}}


async def test_a_misfit_lists_its_faults():
    result, _ = await replying('So: {"notes": ["x", 2]}')
    assert result.error.message == (
        "The reply does not fit the schema:\n"
        "  - $: 'verdict' is a required property\n"
        "  - $.notes.1: 2 is not of type 'string'"
    )


async def test_a_huge_misfit_gives_a_short_message():
    result, _ = await replying(json.dumps(["x" * 100_000]))
    assert (result.error.code, len(result.error.message) < 300) == ("HANDOFF_SCHEMA", True)


@pytest.mark.parametrize(
    ("text", "schema"), [("1" * 400, {"multipleOf": 0.5}), ("1", {"$ref": "#"})], ids=range(2)
)
async def test_a_value_that_cannot_be_checked_is_a_misfit(text, schema):
    result, _ = await replying(text, schema=schema)
    assert "does not fit" in result.error.message


async def test_an_input_on_which_a_pattern_backtracks_is_refused():
    flow = define_flow(name="a", version="1", input=BACKTRACKS, steps={"a": sh("true")})
    with pytest.raises(InvalidInput, match="may backtrack"):
        await create_orchestrator(run_dir="runs").run(flow, "a" * 60 + "!")


async def test_a_maps_output_is_checked_in_a_worker():
    each = step.map(
        over="input",
        body={"say": sh("echo '\"Zoë\"'", output={"handoff": "word"})},
        output={"handoff": "words", "schema": {"items": {"pattern": r"^\p{L}+$"}}},
    )
    result = await create_orchestrator(run_dir="runs").run(flow_of(each=each), [1, 2])
    assert (result.status, result.handoffs) == ("succeeded", {"words": ["Zoë", "Zoë"]})


async def test_a_wait_checks_its_event_in_a_worker():
    output = {"handoff": "heard", "schema": {"properties": {"data": {"pattern": r"^\p{L}+$"}}}}
    orchestrator = create_orchestrator(run_dir="runs")
    paused = await orchestrator.run(flow_of(hear=step.wait(event="a.said", output=output)))
    await orchestrator.emit("a.said", long := "Zoë" * 100_000)
    assert (await orchestrator.result(paused.run_id)).handoffs["heard"]["data"] == long


def leaving(**facts):
    def respond(request, context):
        context.meter.spend = [Spend(model="mock", cost_usd=0.5)]
        vars(context.meter).update(facts)
        return InvocationResponse(text="Done.")

    return respond


def raising(error):
    async def respond(request, context):
        raise error

    return respond


class Unprintable(Exception):
    def __str__(self):
        raise TypeError("no words")


@pytest.mark.parametrize(
    ("respond", "said", "cost_usd"),
    [
        (leaving(session_id=7), "session_id: ", 0.5),
        (leaving(session_id="\ud800"), "cannot be built", 0.5),
        (leaving(spend=["much"]), "cannot be built", None),
        (raising(Unprintable()), "no words", None),
        (raising(asyncio.CancelledError()), "CancelledError", 0),
        (raising(SystemExit(3)), "SystemExit", 0),
    ],
    ids=range(6),
)
async def test_an_attempt_whose_outcome_cannot_be_built_fails(respond, said, cost_usd):
    registry = ProviderRegistry()
    registry.register(MockProvider(responses={"a": respond}))
    orchestrator = create_orchestrator(providers=registry, run_dir="runs")

    result = await orchestrator.run(flow_of(a=step.prompt(prompt="Go.")), flag_provider="mock")

    assert (result.status, result.error.code, result.cost_usd) == (
        "failed",
        "STEP_FAILED",
        cost_usd,
    )
    assert said in result.error.message
