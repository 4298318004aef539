"""A sender is told at once when a mailbox has no room."""

import pytest

from relay import LimitExceeded
from relay_proto.limits import Limits
from tests.support.bots import login_of, ready_bot, team
from tests.support.mcp_tools import http_at, tools_at

FULL = "The mailbox of reader is at"


async def test_a_full_mailbox_refuses_every_sender_and_silences_no_channel(relay):
    async with team(channels=["dev"]) as sdk, team(name="reader") as reader:
        await ready_bot(sdk)
        await reader.join("dev")
        login = login_of("Bot").values()
        async with http_at(*login) as http, tools_at(*login) as tools:
            batch = {"messages": [{"to": "reader", "text": "Hello."}] * 20}
            for _ in range(Limits().mailbox_messages // 20):
                if FULL in (await http.post("/v1/messages/batch", json=batch)).text:
                    break

            assert FULL in relay.refusal("send", "reader", "One more.", exits=2)
            with pytest.raises(LimitExceeded, match=FULL):
                await sdk.send("reader", "One more.")
            answer = await http.post("/v1/messages", json={"to": "reader", "text": "One more."})
            assert answer.json()["code"] == "LIMIT_EXCEEDED"
            assert FULL in await tools.refusal("send_message", to="reader", text="One more.")
        assert await sdk.messages(search="One more") == []

        post = relay.json("send", "#dev", "To all.", exits=1)
        assert (post["recipients"], post["failed"]) == (["Bot", "reader"], ["reader"])
        assert relay.run("dead-letters", "--resend").returncode == 1
        await reader.inbox()
        assert relay.run("dead-letters", "--resend").returncode == 0
