import json
from types import SimpleNamespace

import pytest

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.scripted import ScriptedProvider
from relay_proto.errors import InvalidSettings
from relay_proto.runs.failures import StepFailureError


@pytest.fixture
def ask(tmp_path):
    async def ask(replies, call=0):
        (tmp_path / "replies.json").write_text(json.dumps(replies))
        context = SimpleNamespace(flow_dir=tmp_path, step_id="plan", call=call)
        return await ScriptedProvider().invoke(InvocationRequest(prompt="Plan it."), context)

    return ask


async def test_text_is_given_as_it_is_and_is_marked_as_scripted_and_free(ask):
    response = await ask({"plan": "Héllo", "other": "no"})
    assert (response.text, response.model, response.cost_usd) == ("Héllo", "scripted", 0)


@pytest.mark.parametrize("value", [{"n": [1]}, {}, 0, False, None])
async def test_any_other_value_is_given_as_json(ask, value):
    assert json.loads((await ask({"plan": value})).text) == value


async def test_a_list_gives_one_reply_a_call_and_the_last_repeats(ask):
    texts = [(await ask({"plan": ["first", [2]]}, call)).text for call in range(3)]
    assert texts == ["first", "[2]", "[2]"]


@pytest.mark.parametrize("replies", [{"other": "text"}, {"plan": []}])
async def test_a_step_with_no_reply_fails(ask, replies):
    with pytest.raises(StepFailureError, match=r"replies\.json has no reply for 'plan'"):
        await ask(replies)


@pytest.mark.parametrize(("text", "why"), [("{", "is not JSON"), ("[]", "must hold a JSON object")])
def test_a_broken_file_is_refused_before_the_run(tmp_path, text, why):
    (tmp_path / "replies.json").write_text(text)
    with pytest.raises(InvalidSettings, match=why):
        ScriptedProvider().check(tmp_path, [])


def test_a_step_with_no_reply_is_warned_of_before_the_run(tmp_path):
    (tmp_path / "replies.json").write_text('{"plan": "text"}')
    assert ScriptedProvider().check(tmp_path, ["plan"]) == []
    assert "no reply for 'build'" in ScriptedProvider().check(tmp_path, ["plan", "build"])[0]
