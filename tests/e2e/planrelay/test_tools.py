"""Relays through MCP."""

import json

from tests.support.mcp_tools import tools_at
from tests.support.planrelay import MODERATED, MODERATOR, SETUP, A, B, contract, task
from tests.support.relay_http import Hosted, ok

SEAT_TOOLS = {
    *("get_task", "wait_for_turn", "submit_turn", "preflight_contract", "submit_contract"),
    *("get_contract", "review_contract", "post_note", "raise_concern", "clear_concern"),
}


async def test_three_seats_get_to_agreed_with_their_tools(http, relay):
    hosted, url = Hosted(http, **MODERATED).join(), relay.home.endpoint().url
    async with (
        tools_at(url, hosted.tokens[A]) as a,
        tools_at(url, hosted.tokens[B]) as b,
        tools_at(url, hosted.tokens[MODERATOR]) as moderator,
    ):
        schemas = {tool.name: tool.input_schema for tool in (await a.client.list_tools()).tools}
        assert schemas.keys() == SEAT_TOOLS
        assert "$ref" not in json.dumps([one["properties"] for one in schemas.values()]).replace(
            "no outside $ref", ""
        )
        tasks = schemas["submit_contract"]["properties"]["tasks"]["items"]
        assert tasks["required"] == ["id", "agent", "repo", "title"]
        assert "There is no tool" in await a.refusal("spawn_agent", cli="sh")
        assert await a.call("get_task") == ok(hosted.call(A, "GET", "task"))

        turn = {"turn": 1, "message": "Cursors.", "questions": ["Fine?"], "request_id": "1"}
        assert (await b.refusal("submit_turn", **turn)).startswith("NOT_YOUR_TURN: ")
        assert await a.call("submit_turn", **turn) == await a.call("submit_turn", **turn)
        assert (await b.call("wait_for_turn"))["turns"][0]["questions"][0]["id"] == "Q1"
        answers = [{"question_id": "Q1", "text": "Yes."}]
        await b.call("submit_turn", turn=2, message="Yes.", answers=answers, converged=True)
        await moderator.call("post_note", text="Mind the rollback.")
        concern = await moderator.call("raise_concern", text="No rollback yet.")
        await a.call("submit_turn", turn=3, message="Done.", converged=True)

        faulty = contract(tasks=[task("T1", repo="api"), {"id": "T2"}], coverage={})
        paths = {
            fault["path"] for fault in (await a.call("preflight_contract", **faulty))["errors"]
        }
        assert paths >= {"tasks.0.repo", "tasks.1.title", "coverage.R1"}
        refusal = await a.refusal("submit_contract", **faulty)
        assert all(f"- {path}: " in refusal for path in paths)
        await a.call("submit_contract", **contract(), request_id="2")
        hash = (await b.call("get_contract"))["hash"]
        assert "FORBIDDEN" in await moderator.refusal("review_contract", hash=hash, accept=True)
        assert (await b.call("review_contract", hash=hash, accept=True))["status"] == "drafting"
        assert (await moderator.call("clear_concern", concern_id=concern["id"]))[
            "status"
        ] == "agreed"


async def test_the_owner_creates_a_relay_and_names_it_in_each_call(relay):
    endpoint = relay.home.endpoint()
    async with tools_at(endpoint.url, endpoint.token) as owner:
        refusal = await owner.refusal("create_relay", **SETUP, round_limit=51)
        assert "round_limit: Input should be less than or equal to 50" in refusal
        created = await owner.call("create_relay", **SETUP)
        assert created["invitations"].keys() == {A, B}
        assert "relay_id" in await owner.refusal("post_note", text="Hello.")
        await owner.call("post_note", text="Hello.", relay_id=created["id"])
        assert (await owner.call("get_task", relay_id=created["id"]))["notes"][0][
            "text"
        ] == "Hello."
