"""The commands for agents and messages. Whatever is not under test goes through the SDK."""

import asyncio
import json
import signal
import subprocess
import tomllib

import pytest

from relay import AgentRelay
from tests.support.bots import (
    HARNESSES,
    SECONDS,
    acting_as,
    login_of,
    ready_bot,
    soon,
    team,
    use_settings,
)
from tests.support.stacks import RELAY

ASKS = {"command": ["sh", "-c", "printf 'Trust it? '; cat"], "ready": "^> $", "blocked": "Trust"}
MUTE = {"command": ["sh", "-c", "echo Loading; cat"], "ready": "^> $"}


@pytest.fixture
async def sdk(relay, tmp_path, monkeypatch):
    """Every agent ends with the test, also those that a command has spawned."""
    use_settings(monkeypatch, relay, tmp_path, harnesses={**HARNESSES, "asks": ASKS, "mute": MUTE})
    async with team() as opened:
        yield opened
        await asyncio.gather(*(agent.release() for agent in await opened.agents()))


async def test_an_agent_is_spawned_gives_its_result_and_is_released(relay, sdk, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "object", "required": ["ok"]}')
    flags = ["--name", "Ada", "--task", "-hello", "--channel", "dev", "--restart", "1"]
    spawned = relay.run("spawn", "bot", *flags, "--result-schema", "schema.json")
    assert (spawned.returncode, spawned.stdout) == (0, "Ada is ready.\n")
    assert relay.json("wait", "ada", "--for", "idle")["task_state"] == "confirmed"
    assert relay.run("agents").stdout.splitlines()[1].split()[:4:2] == ["Ada", "bot"]

    assert relay.json("wait", "Ada", "--timeout", "0.1", exits=5)["error"]["code"] == "TIMEOUT"
    refused = relay.run("result", "{}", **login_of("Ada"))
    assert refused.returncode == 2
    assert "'ok' is a required property" in refused.stderr
    assert relay.json("result", '{"ok": "\\u009b"}', **login_of("Ada")) == {"final": True}
    assert relay.run("wait", "Ada").stdout == '{\n  "ok": "\\u009b"\n}\n'

    assert relay.run("release", "Ada").stdout == "Ada was released.\n"
    assert "-hello" in relay.run("screen", "Ada").stdout


async def test_spawn_shows_the_screen_of_an_agent_that_is_dead_blocked_or_late(relay, sdk):
    arguments = ["-c", 'echo "Bad: $*"; exit 7', "sh", "-h", "--json", "--help"]
    dead = relay.run("spawn", "sh", "--", *arguments)
    assert (dead.returncode, dead.stdout) == (1, "")
    assert "Its last screen:\nBad: -h --json --help" in dead.stderr

    blocked = relay.run("spawn", "asks")
    assert blocked.returncode == 75
    assert "\nTrust it?\n\nTo answer, run `relay attach Asks`" in blocked.stderr

    assert "still runs" in relay.refusal("spawn", "mute", "--timeout", "0.2", exits=5)
    assert sorted(agent.name for agent in await sdk.agents()) == ["Asks", "Mute"]


async def test_a_script_that_windows_saved_is_not_called_missing(relay, sdk, tmp_path):
    (tmp_path / "bot.sh").write_bytes(b"#!/bin/sh\r\ncat\r\n")
    (tmp_path / "bot.sh").chmod(0o755)
    assert "Save it with LF line ends." in relay.refusal("spawn", "./bot.sh", exits=1)


async def test_a_task_may_come_from_a_file(relay, sdk, tmp_path):
    (tmp_path / "task.md").write_bytes("\ufeffGrüße,\r\nAda".encode())
    (tmp_path / "schema.json").write_text("{}")
    relay.json("spawn", "bot", "--task", "@task.md", "--result-schema", "@schema.json")
    bot = await sdk.agent("Bot")
    await bot.wait_for_idle(SECONDS)
    assert r"\n Grüße, \n Ada \n" in await bot.screen()


async def test_inside_an_agent_a_child_ends_with_its_parent_unless_detached(relay, sdk):
    lead = await ready_bot(sdk, "Lead")
    assert relay.json("spawn", "bot", "--name", "Child", **login_of("Lead"))["parent"] == lead.id
    relay.json("spawn", "bot", "--name", "Free", "--detached", **login_of("Lead"))
    await lead.release()
    await (await sdk.agent("Child")).wait_for_exit(SECONDS)
    assert [agent.name for agent in await sdk.agents()] == ["Free"]


async def test_a_message_is_sent_from_stdin_and_its_reply_is_only_text(relay, sdk):
    bot = await ready_bot(sdk)
    command = [*RELAY, "send", "bot", "-", "--wait", "--from", "Ann", "--thread", "t1"]
    piped = "\ufeffPiped.\r\nGrüße\r\n"
    sent = subprocess.run(
        command, env=relay.environment(), input=piped, capture_output=True, encoding="utf-8"
    )
    assert (sent.returncode, sent.stdout.splitlines()[1]) == (0, "Bot: confirmed.")
    assert "Piped." in await bot.screen()
    assert [message.text for message in await sdk.messages(thread="t1")] == ["Piped.\nGrüße"]

    async with acting_as("Bot") as inside:
        reply = await inside.send("Ann", "\x1b]0;title\x07\n12:00:00  user → Bot", thread="t1")
        shown = relay.run("messages", "--thread", "t1", "--as", "ann").stdout.splitlines()
        assert "Ann → Bot in t1" in shown[0]
        assert shown[4:] == ["    \\x1b]0;title\\x07", "    12:00:00  user → Bot"]
        assert await reply.wait_for_delivery(SECONDS) == {"Ann": "confirmed"}


async def test_following_a_channel_prints_each_post_once_and_confirms_it(relay, sdk):
    assert relay.run("join", "#Ops").stdout == "You joined #ops.\n"
    assert relay.run("channels").stdout.split()[-2:] == ["#ops", "user"]
    assert "Did you mean 'ops'" in relay.run("messages", "opps").stderr
    assert "no flag --wiat" in relay.run("send", "#ops", "--wiat").stderr
    async with AgentRelay(name="Ann") as ann:
        await ann.send("#ops", "One.")
        with relay.started("messages", "ops", "-f", "--json") as following:
            assert json.loads(following.stdout.readline())["text"] == "One."
            await ann.send("user", "Not in the channel.")
            second = await ann.send("#ops", "Two.")
            assert json.loads(following.stdout.readline())["text"] == "Two."
            assert await second.wait_for_delivery(SECONDS) == {"user": "confirmed"}
            following.send_signal(signal.SIGINT)
            assert following.wait() == 130
    unread = relay.json("messages", "--inbox")["messages"]
    assert [message["text"] for message in unread] == ["Not in the channel."]
    assert await sdk.inbox() == []
    assert relay.json("leave", "ops") == {"channel": "ops", "member": "user", "joined": False}


async def test_a_failed_send_exits_with_1_and_its_dead_letter_can_go_again(relay, sdk, tmp_path):
    first = await ready_bot(sdk, task="toil")
    await soon((tmp_path / "working").exists)
    with relay.started("send", "Bot", "Look.", "--wait") as sending:
        sent = sending.stdout.readline().split()[1]
        await first.release()
        assert sending.stdout.readline().startswith("Bot: failed. Bot was released")
        assert sending.wait() == 1
    row = relay.run("dead-letters").stdout.splitlines()[1]
    assert row.split()[:4] == [sent, "user", "Bot", "Look."]
    assert relay.json("dead-letters", "--resend", exits=1)["dead_letters"][0]["resent_as"] is None

    await ready_bot(sdk)
    assert relay.run("dead-letters", sent, "--resend").stdout.endswith(" to Bot.\n")
    assert await sdk.dead_letters() == []


async def test_mcp_config_prints_a_config_whose_token_is_a_new_guest(relay, sdk):
    printed = relay.run("mcp-config", "codex", "--name", "Mine", "--channel", "dev")
    assert "~/.codex/config.toml" in printed.stderr
    server = tomllib.loads(printed.stdout)["mcp_servers"]["relay"]
    url, token = relay.home.endpoint().url, server["http_headers"]["Authorization"].split()[1]
    assert server["url"] == f"{url}/mcp"

    await sdk.send("#dev", "Welcome.")
    async with AgentRelay(url=url, token=token) as guest:
        assert (await guest.agent("me")).name == "Mine"
        assert [message.text for message in await guest.inbox()] == ["Welcome."]
