"""Messages and listeners, as a program sees them."""

import asyncio
from collections import defaultdict

import pytest

from relay import AgentRelay, InvalidRequest, Message, NameTaken, Unavailable, UnknownRecipient
from relay_proto.http import POSITION
from relay_proto.messages.requests import MAX_MESSAGES
from relay_proto.streams import new_id
from tests.support.bots import (
    SECONDS,
    acting_as,
    ready_bot,
    shows,
    soon,
    team,
    warnings_in,
    wire_to,
)

pytestmark = pytest.mark.usefixtures("relay")


async def test_a_message_is_followed_to_each_recipient(tmp_path):
    async with team(channels=["dev"]) as relay:
        free, busy = await ready_bot(relay, "Free"), await ready_bot(relay, "Busy", task="toil")
        await soon((tmp_path / "working").exists)
        post = await relay.send("#dev", "Tests pass.", thread="ci")
        assert post.recipients == ("Free", "Busy")
        await shows(free, "Tests pass.")
        with pytest.raises(TimeoutError, match="queued for Busy"):
            await post.wait_for_delivery(0.1)
        await busy.send("Stop that.", mode="steer")
        assert await post.wait_for_delivery(SECONDS) == {"Free": "confirmed", "Busy": "confirmed"}

        await free.leave("#dev")
        await busy.join("ops")
        await relay.join("ops")
        members = {channel.name: channel.members for channel in await relay.channels()}
        assert members == {"dev": ["Busy"], "general": [], "ops": ["Busy", "user"]}
        with pytest.raises(UnknownRecipient, match="Did you mean 'Free'"):
            await relay.send("Fre", "Hello.")

        async def texts(*args, **filters):
            return [message.text for message in await relay.messages(*args, **filters)]

        assert await texts() == ["Tests pass.", "Stop that."]
        assert await texts("#dev") == await texts(thread="ci") == ["Tests pass."]
        assert await texts(search="stop") == await texts(limit=1) == ["Stop that."]
        await relay.send("#ops", "Überholt: Ж")
        assert await texts(search="üBERHOLT: ж") == ["Überholt: Ж"]


async def test_a_program_reads_its_own_mail_once():
    async with team(name="Boss") as relay:
        await (await ready_bot(relay)).send("Report to me.")
        assert await relay.inbox() == []
        waiting = asyncio.create_task(relay.inbox(SECONDS))
        async with acting_as("Bot") as bot:
            reply = await bot.send("boss", "All is well.")
            assert [(m.sender, m.text) for m in await waiting] == [("Bot", "All is well.")]
            assert await reply.wait_for_delivery(SECONDS) == {"Boss": "confirmed"}
        assert await relay.inbox(0.05) == []


async def test_a_named_program_signs_its_tasks_and_no_agent_can_take_its_name():
    async with team(name="Bot") as relay:
        await relay.join("ops")
        with pytest.raises(NameTaken, match="a person or a program has it"):
            await relay.spawn_agent(cli="bot", name="BOT")
        agent = await relay.spawn_agent(cli="bot", task="Report to me.")
        assert agent.name == "Bot-2"
        await shows(agent, "from=Bot]")
        async with acting_as(agent.name) as inside:
            await inside.send("Bot", "All is well.")
        assert [message.text for message in await relay.inbox(SECONDS)] == ["All is well."]
        with pytest.raises(NameTaken, match="an agent's name"):
            await team(name="bot-2").inbox()


async def test_a_dead_letter_goes_again_to_whoever_has_the_name(tmp_path):
    async with team() as relay:
        first = await ready_bot(relay, task="toil")
        await soon((tmp_path / "working").exists)
        lost = await first.send("Look at this.")
        await first.release()
        (letter,) = await relay.dead_letters()
        assert await lost.wait_for_delivery(SECONDS) == {"Bot": "failed"}
        with pytest.raises(UnknownRecipient, match="That agent has ended"):
            await first.send("Too late.")
        assert (letter.message.id, letter.recipient) == (lost.id, "Bot")

        second = await ready_bot(relay)
        with pytest.raises(UnknownRecipient):
            await first.send("This is not for the second.")
        assert await (await letter.resend()).wait_for_delivery(SECONDS) == {"Bot": "confirmed"}
        await shows(second, "Look at this.")
        assert await relay.dead_letters() == []


async def test_listeners_hear_of_every_agent_whoever_is_slow_or_fails(caplog):
    heard, go_on, late = defaultdict(list), asyncio.Event(), []

    def note(event):
        heard[event.name].append(event.type)

    async def slow(event):
        await go_on.wait()
        late.append(event.name)

    relay = team()
    relay.add_listener("agent_spawned", slow)
    relay.add_listener("agent_spawned", lambda event: 1 / 0)
    for name in ("spawned", "ready", "idle", "blocked", "exited", "released"):
        relay.add_listener(f"agent{name.title()}", note)
    relay.add_listener("agent_ready", note)()
    with pytest.raises(InvalidRequest, match="Did you mean 'agent_idle'"):
        relay.add_listener("agentIdl", note)

    async with relay, team() as other:
        own = await ready_bot(relay, "Own")
        assert heard == {"Own": ["agent_spawned", "agent_ready"]}
        await own.send("Show a dialog.")
        await soon(lambda: own.status == "blocked")
        await own.write("y\r")
        await own.wait_for_idle(SECONDS)
        await (await ready_bot(other, "Other", task="crash")).wait_for_exit(SECONDS)
        await soon(lambda: "agent_exited" in heard["Other"])
        assert late == []
        go_on.set()
    assert heard["Own"][2:] == ["agent_blocked", "agent_idle", "agent_released"]
    assert heard["Other"] == ["agent_spawned", "agent_ready", "agent_exited"]
    assert late == ["Own", "Other"]
    assert ["failed" in warning for warning in warnings_in(caplog)] == [True, True]


async def test_a_listener_misses_nothing_of_an_outage_and_confirms_its_mail(relay):
    endpoint, texts, states = relay.home.endpoint(), [], []
    async with (
        wire_to(endpoint.url) as wire,
        AgentRelay(url=wire.url, token=endpoint.token, request_timeout=SECONDS) as listener,
        AgentRelay(name="Other") as other,
    ):
        listener.add_listener("message", lambda message: texts.append(message.text))
        listener.add_listener("delivery", lambda e: states.append((e.message_id, e.state)))
        sent = []
        for text in ("Before any event.", "long " * 5000):
            wire.cut()
            sent.append(await other.send("user", text))
            wire.is_cut = False
            assert await sent[-1].wait_for_delivery(SECONDS) == {"user": "confirmed"}
        reply = await listener.send("Other", "Not for the listener.")
        await soon(lambda: (reply.id, "queued") in states)

        assert texts == ["Before any event.", "long " * 5000, "Not for the listener."]
        assert states[:4] == [(m.id, state) for m in sent for state in ("queued", "confirmed")]
        assert [message.id for message in await other.inbox()] == [reply.id]


async def test_a_send_is_one_request_on_a_kept_connection_and_gives_up_in_time(relay):
    endpoint = relay.home.endpoint()
    async with wire_to(endpoint.url) as wire:
        async with AgentRelay(url=wire.url, token=endpoint.token) as sender:
            await sender.send("#general", "The first.")
            connections, wire.requests = wire.connections, []
            for _ in range(3):
                await sender.send("#general", "Another.")
            assert (wire.connections, wire.requests) == (connections, ["POST /v1/messages"] * 3)
        wire.cut()
        with pytest.raises(Unavailable, match="does not answer"):
            await AgentRelay(url=wire.url, token=endpoint.token, request_timeout=0.2).send("a", "b")


async def test_sends_side_by_side_share_a_request_and_each_has_its_own_outcome(relay):
    endpoint = relay.home.endpoint()
    async with (
        wire_to(endpoint.url) as wire,
        AgentRelay(url=wire.url, token=endpoint.token, broker_name=new_id()) as sender,
    ):

        async def outcomes(*sends):
            wire.requests = []
            return [type(one) for one in await asyncio.gather(*sends, return_exceptions=True)]

        sends = [sender.send("#general", f"{number}") for number in range(MAX_MESSAGES + 1)]
        kinds = await outcomes(*sends, sender.send("Nobody", "Lost."), sender.send("#general", " "))
        assert kinds == [*[Message] * len(sends), UnknownRecipient, InvalidRequest]
        assert wire.requests == ["POST /v1/messages/batch"] * 2

        for malformed in (sender.send("#general", "Lost.", mode="shout"), sender.send(sender, "?")):
            kinds = await outcomes(malformed, sender.send("#general", "x"))
            assert kinds == [InvalidRequest, Message]
        texts = [message.text for message in await sender.messages(limit=200)]
        assert sorted(texts) == sorted([*map(str, range(len(sends))), "x", "x"])


async def test_a_batch_that_is_repeated_is_stored_once(relay):
    headers = {"Idempotency-Key": new_id(), "Relay-Workspace": new_id()}
    batch = {"messages": [{"to": "#general", "text": "Again."}] * 2}
    with relay.http() as http:
        first, again, other = (
            http.post("/v1/messages/batch", json=body, headers=headers)
            for body in (batch, batch, {"messages": batch["messages"][:1]})
        )
        listed = http.get("/v1/messages", headers=headers | {POSITION: first.headers[POSITION]})

    assert first.json() == again.json()
    assert other.json()["code"] == "IDEMPOTENCY_CONFLICT"
    stored = sorted(message["id"] for message in listed.json()["messages"])
    assert stored == sorted(sent["id"] for sent in first.json()["results"])
    assert len(stored) == 2


async def test_a_batch_is_given_up_once_all_its_senders_are_cancelled(relay):
    endpoint = relay.home.endpoint()
    async with (
        wire_to(endpoint.url) as wire,
        AgentRelay(url=wire.url, token=endpoint.token, broker_name=new_id()) as sender,
    ):
        before = asyncio.all_tasks()
        wire.cut()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(
                asyncio.gather(*(sender.send("#general", "Never.") for _ in range(2))), 0.05
            )
        await soon(lambda: not any("_Batch" in repr(t) for t in asyncio.all_tasks() - before))
        wire.is_cut = False
        await sender.send("#general", "Later.")
        assert [message.text for message in await sender.messages()] == ["Later."]


async def test_on_stderr_gets_what_the_stack_logs_from_now_on(relay):
    lines, log = [], relay.home.logs / "sample.log"
    log.write_text("Earlier.\n")
    async with AgentRelay(on_stderr=lines.append):
        with log.open("a") as file:
            file.write("Later.\n")
        await soon(lambda: "sample: Later." in lines)
    assert "sample: Earlier." not in lines
