"""What an agent can do with its token, through MCP and HTTP, and what it cannot."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

from tests.support.bots import SECONDS, login_of, ready_bot, shows, soon, team
from tests.support.mcp_tools import http_at, tools_at
from tests.support.stacks import EXCHANGES

pytestmark = pytest.mark.usefixtures("relay")


class Note(BaseModel):
    line: int


class Verdict(BaseModel):
    notes: list[Note]


def http_as(name):
    return http_at(*login_of(name).values())


@asynccontextmanager
async def tools_of(name):
    async with tools_at(*login_of(name).values()) as tools:
        yield tools


async def test_the_contract_is_the_tools_schema_and_an_invalid_result_goes_back():
    async with team() as relay:
        bot = await ready_bot(relay, result={"schema": Verdict})
        async with tools_of("Bot") as tools:
            listed = {
                tool.name: tool.input_schema for tool in (await tools.client.list_tools()).tools
            }
            refusal = await tools.refusal("submit_result", data={"notes": [{"line": "x"}]})
            assert (await bot.refresh()).result is None
            await tools.call("submit_result", data={"notes": [{"line": 3}]}, metadata={"n": 1})
        result = await bot.wait_for_result(SECONDS)

    assert listed.keys() == {
        *("send_message", "read_messages", "search_messages", "list_agents", "list_channels"),
        *("join_channel", "leave_channel", "spawn_agent", "wait_for_result", "release_agent"),
        "submit_result",
    }
    schema = listed["submit_result"]
    assert schema["properties"]["data"]["properties"]["notes"]["items"] == {"$ref": "#/$defs/Note"}
    assert schema["$defs"]["Note"]["required"] == ["line"]
    assert "data.notes.0.line: 'x' is not of type 'integer'" in refusal
    assert (result.data, result.metadata) == (Verdict(notes=[Note(line=3)]), {"n": 1})


async def test_an_agent_that_goes_idle_with_no_result_is_reminded_once():
    async with team() as relay:
        bot = await relay.spawn_agent(cli="cat", task="Look.", result={"schema": {"type": "null"}})
        await shows(bot, "no final result")
        for text in ("One.", "Two."):
            await bot.send(text)
            await bot.wait_for_idle(SECONDS)
        inputs = [turn.input.split(" id=")[0] for turn in await bot.turns()]
    assert inputs == ["[relay task", "[relay reminder", "[relay message", "[relay message"]


async def test_messages_are_sent_once_and_read_without_being_used_up():
    async with team() as relay:
        reader, _ = await ready_bot(relay, "Reader"), await ready_bot(relay, "Other")
        await reader.write("half a line")
        await relay.send("Other", "A secret plan.")
        async with tools_of("Reader") as tools, tools_of("Other") as other:
            await tools.call("join_channel", channel="#Dev")
            post = {"to": "#dev", "text": "The plan\0 " + "long " * 3000, "request_id": "1"}
            sent = await other.call("send_message", **post)
            assert await other.call("send_message", **post) == sent
            assert "IDEMPOTENCY" in await other.refusal("send_message", **post | {"text": "No."})

            first, again = await tools.call("read_messages"), await tools.call("read_messages")
            assert [message["id"] for message in first["messages"]] == [sent["id"]]
            assert again == first
            [stored] = await relay.messages("#dev")
            assert stored.deliveries[0].state == "unconfirmed"
            assert (await tools.call("read_messages", cursor=first["cursor"]))["messages"] == []
            [stored] = await relay.messages("#dev")
            assert stored.deliveries[0].state == "confirmed"

            found = (await tools.call("search_messages", query="PLAN"))["messages"]
            assert [(m["sender"], len(m["text"])) for m in found] == [("Other", 501)]
            await tools.call("leave_channel", channel="dev")
            assert {"name": "dev", "members": []} in (await tools.call("list_channels"))["channels"]
            assert "Did you mean 'Other'" in await tools.refusal(
                "send_message", to="Othr", text="x"
            )
            assert "Did you mean 'text'" in await tools.refusal("send_message", to="Other", txt="x")


async def test_what_an_agent_has_fetched_over_http_is_not_typed_as_well():
    async with team() as relay:
        bot = await ready_bot(relay)
        await bot.write("half a line")
        await bot.send("Only once.")
        async with http_as("Bot") as http:
            page = (await http.get("/v1/messages", params={"inbox": "me"})).json()
        assert [message["text"] for message in page["messages"]] == ["Only once."]
        await bot.write("\r")
        await (await bot.send("The next.")).wait_for_delivery(SECONDS)
        assert "Only once." not in await bot.output()


async def test_an_agent_has_a_hold_on_its_descendants_alone_and_its_token_dies_with_it():
    async with team() as relay:
        parent, _ = await ready_bot(relay, "Parent"), await ready_bot(relay, "Stranger")
        async with tools_of("Parent") as tools, http_as("Parent") as http:
            await tools.call("spawn_agent", cli="bot", name="Child")
            await (await relay.agent("Child")).wait_for_ready(SECONDS)
            assert not (await tools.call("wait_for_result", name="child", timeout=0))["done"]
            async with tools_of("Child") as childs:
                await childs.call("spawn_agent", cli="bot", name="Grandchild")
                await childs.call("submit_result", data=[1])
                assert "FORBIDDEN" in await childs.refusal("release_agent", name="Parent")
            assert (await tools.call("wait_for_result", name="child"))["data"] == [1]
            listed = (await tools.call("list_agents"))["agents"]
            assert [a.get("spawned_by") for a in listed] == [None, None, "Parent", "Child"]

            closed = [
                http.get("/v1/runs"),
                http.get("/v1/events"),
                http.get("/v1/dead-letters"),
                http.get("/v1/agents/Stranger/screen"),
                http.get("/v1/messages", params={"inbox": "user"}),
                http.post("/v1/agents/Child/keys", json={"text": "y"}),
                http.post("/v1/agents/guests", json={"cli": "x"}),
                http.post("/v1/agents", json={"cli": "bot", "billing": "api"}),
                http.post("/v1/agents", json={"cli": "bot", "env": {"A": "b"}}),
                http.post("/v1/messages", json={"to": "Child", "text": "x", "sender": "user"}),
                http.delete("/v1/channels/general/members/Stranger"),
            ]
            assert {answer.status_code for answer in await asyncio.gather(*closed)} == {403}
            await (await ready_bot(relay, "Gone")).release()
            assert (await http.get("/v1/agents/Gone")).json()["screen"] is None
            assert "ready>" not in await tools.refusal("wait_for_result", name="Gone")

            await parent.release()
            assert (await http.get("/v1/agents/me")).status_code == 401
        await (await relay.agent("Grandchild")).wait_for_exit(SECONDS)
        assert [agent.name for agent in await relay.agents()] == ["Stranger"]


async def test_two_agents_that_keep_answering_are_held_until_a_person_speaks():
    async with team() as sdk:
        bots = {name: await ready_bot(sdk, name) for name in ("Ping", "Pong")}
        async with tools_of("Ping") as ping, tools_of("Pong") as pong:
            for number in range(1, 100):
                tools, to = (ping, "Pong") if number % 2 else (pong, "Ping")
                sent = await tools.call("send_message", to=to, text=f"Thanks {number}.")
                if "held" in sent["note"]:
                    break
                await bots[to].wait_for_idle(SECONDS)
        assert number == EXCHANGES + 1
        [notice] = await soon(sdk.inbox)
        assert f"send {to} any message" in notice.text
        assert f"Thanks {number}." not in await bots[to].output()
        await sdk.send(to, "Go on.")
        await shows(bots[to], f"Thanks {number}.")


async def test_a_reused_name_inherits_no_mail_and_no_result():
    async with team() as relay:
        first = await ready_bot(relay)
        async with tools_of("Bot") as tools:
            await tools.call("submit_result", data=1)
        await first.write("half a line")
        old = await first.send("For the first.")
        await first.release()
        second = await ready_bot(relay, "bot")
        await (await second.send("For the second.")).wait_for_delivery(SECONDS)

        assert await old.wait_for_delivery(SECONDS) == {"Bot": "failed"}
        assert "For the first." not in await second.output()
        assert ((await first.refresh()).result.data, (await second.refresh()).result) == (1, None)
