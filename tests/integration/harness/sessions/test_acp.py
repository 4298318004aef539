"""Any ACP agent, played by a small program."""

import json
import sys

import pytest
from acp import schema

from relay_harness.providers.gemini.headless import GeminiHeadless
from relay_harness.sessions.headless.acp import AcpSession
from relay_harness.sessions.headless.acp_turn import spend_of
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend, Usage
from tests.support import acp_agent
from tests.support.sessions import mail, running

URL = "http://127.0.0.1:1/mcp"
"""Only ever passed on. Nothing connects to it."""
RELAY = {"mcp_url": URL, "instructions": "Be brief.", "env": {"RELAY_TOKEN": "agent.secret"}}
ABLE = {
    "loadSession": True,
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {"systemPrompt": {}},
}


def agent_in(folder, able=ABLE, **fields):
    command = [sys.executable, "-IS", acp_agent.__file__, json.dumps(able)]
    return running(AcpSession, folder, command, **fields)


async def turn(agent, body, receipt="confirmed"):
    assert await agent.send(body) == receipt
    await agent.becomes("idle")
    return agent.turns[-1]


async def requests_to(agent):
    return json.loads((await turn(agent, "Hello")).reply)


async def test_an_agent_gets_relays_server_instructions_and_model_and_each_turn_is_costed(tmp_path):
    async with agent_in(tmp_path, model="large", **RELAY) as agent:
        assert await agent.session.submit(*mail("Too soon")) == "untyped"
        requests = await requests_to(agent)
        await turn(agent, "Again")
    header = {"name": "Authorization", "value": "Bearer agent.secret"}
    assert requests["session/new"] == {
        "cwd": str(tmp_path / "project"),
        "mcpServers": [{"type": "http", "name": "relay", "url": URL, "headers": [header]}],
        "systemPrompt": {"mode": "append", "content": [{"type": "text", "text": "Be brief."}]},
    }
    assert requests["session/set_config_option"]["configId"] == "brain"
    one = Spend(model="large", usage=Usage(input_tokens=10, output_tokens=2), cost_usd=0.25)
    assert [turn.spend for turn in agent.turns] == [[one], [one]]
    assert agent.story == ["idle", "busy", "turn", "idle", "busy", "turn", "idle"]
    assert agent.conversations == ["new"]


async def test_each_request_is_whole_as_the_protocols_schema_reads_it(tmp_path):
    models = {
        "initialize": schema.InitializeRequest,
        "session/load": schema.LoadSessionRequest,
        "session/new": schema.NewSessionRequest,
        "session/set_config_option": schema.SetSessionConfigOptionSelectRequest,
        "session/prompt": schema.PromptRequest,
    }
    async with agent_in(tmp_path, model="large", resume="lost", **RELAY) as agent:
        requests = await requests_to(agent)
    assert requests == {
        method: model.model_validate(requests[method]).model_dump(by_alias=True, exclude_unset=True)
        for method, model in models.items()
    }
    assert requests["initialize"]["clientInfo"]["name"] == "relay"


async def test_a_plain_agent_gets_its_instructions_once_in_front_of_a_prompt(tmp_path):
    async with agent_in(tmp_path, able={}, resume="earlier", **RELAY) as agent:
        first, second = await requests_to(agent), await requests_to(agent)
    assert first["session/new"]["mcpServers"] == []
    assert first["session/prompt"]["prompt"][0]["text"] == "Be brief."
    assert len(second["session/prompt"]["prompt"]) == 1
    assert "session/load" not in first
    assert agent.turns[0].spend[0].model == "small"
    assert b"takes no MCP server" in agent.output


@pytest.mark.parametrize(("resume", "conversation"), [("earlier", "earlier"), ("lost", "new")])
async def test_a_conversation_is_resumed_or_begun_anew(tmp_path, resume, conversation):
    async with agent_in(tmp_path, resume=resume) as agent:
        requests = await requests_to(agent)
    assert agent.conversations == [requests["session/prompt"]["sessionId"]] == [conversation]
    assert requests["session/load"]["mcpServers"] == []
    assert "systemPrompt" not in requests["session/load"]
    assert (b"a new one begins" in agent.output) == (resume == "lost")
    assert b"earlier life" not in agent.output


@pytest.mark.parametrize("ask", ["ASK", "ASK BY ID"])
async def test_a_question_blocks_until_a_person_answers_or_interrupts(tmp_path, ask):
    async with agent_in(tmp_path, **RELAY) as agent:
        for keys in (b"y\r", b"n\r", b"\x03"):
            assert await agent.send(ask) == "confirmed"
            await agent.becomes("blocked")
            assert agent.session.reason == "It asks for permission: rm -r build"
            agent.session.write(keys)
            await agent.becomes("idle")
        await turn(agent, f"{ask} about a tool of RELAY")
    assert [(turn.status, turn.reply) for turn in agent.turns] == [
        ("completed", "allow_once"),
        ("completed", "reject_once"),
        ("interrupted", None),
        ("completed", "allow_once"),
    ]
    assert agent.story.count("blocked") == 3


async def test_full_permission_answers_for_the_person(tmp_path):
    async with agent_in(tmp_path, permission_mode="full") as agent:
        assert (await turn(agent, "ASK")).reply == "allow_once"
    assert "blocked" not in agent.story


async def test_receipts_and_turns_are_true_when_things_go_wrong(tmp_path):
    async with agent_in(tmp_path) as agent:
        assert await agent.send("STALL") == "confirmed"
        await agent.session.interrupt()
        await turn(agent, "FAIL")
        await turn(agent, "INVALID", receipt="unconfirmed")
        assert await agent.send("DIE") == "unconfirmed"
        assert await agent.exit_code() == 3
    assert [(turn.status, turn.reply, turn.error) for turn in agent.turns] == [
        ("interrupted", "Thinking", None),
        ("failed", None, "The model is down"),
        ("failed", None, "Invalid params"),
    ]


@pytest.mark.parametrize(
    ("fields", "code", "advice"),
    [
        ({"args": ["--logged-out"]}, FailureCode.AUTHENTICATION, "Log in"),
        ({"model": "unheard-of"}, StepFailureError("").failure.code, "Check its `model`"),
        ({"permission_mode": "read-only"}, FailureCode.PERMISSION_DENIED, "cannot hold"),
    ],
)
async def test_a_start_that_cannot_work_says_why(tmp_path, fields, code, advice):
    async with agent_in(tmp_path, **fields) as agent:
        with pytest.raises(StepFailureError, match=advice) as raised:
            await agent.exit_code()
    assert (raised.value.failure.code, agent.story) == (code, [])


def test_geminis_thoughts_are_counted_though_its_total_leaves_them_out():
    told = {"inputTokens": 1200, "cachedReadTokens": 400, "outputTokens": 200, "totalTokens": 1400}
    response = {"usage": told | {"thoughtTokens": 100}}
    [spend] = spend_of("m", response, None, GeminiHeadless.total_has_thoughts)
    assert spend.usage == Usage(input_tokens=800, cache_read_tokens=400, output_tokens=300)
