"""Secrets go in by every door, and show up nowhere."""

import asyncio
import json
from contextlib import suppress

import httpx2
import psutil
import pytest

from relay_cli.stack.state import Stack
from tests.support.bots import login_of, ready_bot, team
from tests.support.console import new_link
from tests.support.events import Publisher, event, receiver
from tests.support.otlp import otlp_sink
from tests.support.relay_http import Hosted, ok
from tests.support.stacks import eventually, fetch, handles, scratch_cli

STEPS = """
    'tell': step.script(run=['sh', '-c', 'env | grep _KEY=; env | grep _TOKEN=; true']),
    'gate': step.wait(event='go', depends_on=['tell']),
"""
GIVEN = ("caller", "run", "resume", "fork", "http", "push", "trigger", "agent", "webhook", "otel")
MARKED = {way: f"marked-secret-of-{way}" for way in (*GIVEN, "metrics")}


async def rows_of_every_table(url):
    """Bytes come out as hex."""
    tables = await fetch(
        url, "select array_agg(tablename::text) from pg_tables where schemaname = 'public'"
    )
    assert {"events", "blob_chunks", "commands", "runs", "secrets"} < set(tables)
    return {
        name: (await fetch(url, f"select string_agg(t::text, ' ') from {name} t") or "").encode()
        for name in tables
    }


def command_lines(cli):
    lines = []
    for root in handles(cli.json("status")):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                lines += process.cmdline()
    return " ".join(lines).encode()


def use_flows(stack, folder):
    def variable(way):
        return {f"{way.upper()}_KEY": MARKED[way]}

    def with_env(way, *command, **more):
        return stack.json(*command, "--env", f"{way.upper()}_KEY", **variable(way), **more)

    stack.push(folder, "--env", f"PUSH_KEY={MARKED['push']}", steps=STEPS)
    stack.add_trigger(env=variable("trigger"))
    stack.publish(event(data={"ref": "a"}))
    ok(
        stack.http.post(
            "/v1/runs", json={"flow": "sample", "input": {"ref": "a"}, "env": variable("http")}
        )
    )
    run = with_env("run", "run", folder / "flow", "--ref", "a", exits=75, **variable("caller"))[
        "run_id"
    ]
    assert "CALLER_KEY=" in stack.cli.run("logs", run).stdout
    stack.json("cancel", run)
    with_env("resume", "resume", run, exits=75)
    with_env("fork", "fork", run, "--from", "tell", exits=75)
    stack.run(stack.trigger(fired=1)["recent"][0]["run_id"], "paused")


def credentials_made(stack, target):
    hosted, link = Hosted(stack.http, moderator={"name": "M"}).join(), new_link(stack.http)
    url = f"{target.url}/{MARKED['webhook']}?key={MARKED['webhook']}"
    made = [
        stack.json("token", "create", "--role", "viewer")["token"],
        stack.json("hook", "add", "gh", "--kind", "github")["secret"],
        stack.json("webhook", "add", url, "--types", "go")["secret"],
        stack.json("nats-user", "create")["password"],
        *hosted.tokens.values(),
        *(invitation["code"] for invitation in hosted.created["invitations"].values()),
        link.rpartition("=")[2],
        *httpx2.get(link, trust_env=False).cookies.values(),
    ]
    for secret in made:  # A refusal must not repeat one either.
        stack.http.post("/v1/replay", headers={"Authorization": f"Bearer {secret}"})
    return made


@pytest.mark.full
def test_no_secret_reaches_a_table_a_span_a_log_or_a_command_line(tmp_path, monkeypatch):
    async def with_an_agent():
        async with team() as relay:
            bot = await ready_bot(relay, env={"AGENT_KEY": MARKED["agent"]})
            await asyncio.to_thread(stack.json, "send", bot.name, "Hello.", "--wait")
            return await asyncio.to_thread(command_lines, cli)

    with otlp_sink() as sink, receiver(lambda _: 500) as target, scratch_cli(tmp_path) as cli:
        cli.json(
            "up",
            OTEL_EXPORTER_OTLP_ENDPOINT=sink.url,
            OTEL_EXPORTER_OTLP_HEADERS=f"x-api-key={MARKED['otel']}",
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true",
            RELAY_METRICS_TOKEN=MARKED["metrics"],
        )
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("RELAY_HOME", str(cli.home.path))
        monkeypatch.setenv("RELAY_WORKSPACE", "default")
        with cli.http() as http:
            use_flows(stack := Publisher(cli, http, "default"), tmp_path)
            secrets = [*MARKED.values(), *credentials_made(stack, target)]
            places = {"command lines": asyncio.run(with_an_agent())}
            stack.publish(event("go"))
            eventually(
                lambda: (
                    target.got
                    and sum("invoke_workflow sample" in s.name for s in sink.spans()) >= 4
                )
            )

        local = Stack.of(cli.home)
        secrets += [
            login_of("Bot")["RELAY_TOKEN"],
            *local.identity.model_dump(exclude={"id"}).values(),
        ]
        places |= asyncio.run(rows_of_every_table(local.database_url))
        places |= {
            "spans": b"".join(sink.bodies),
            "webhooks": json.dumps(target.got, default=repr).encode(),
        }
        for folder in (local.layout.logs, local.layout.nats_store, local.layout.spool("spawner")):
            places |= {str(file): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    def found(text):
        forms = (text.encode(), text.encode().hex().encode())
        return [place for place, data in places.items() if any(form in data for form in forms)]

    assert {"events", "messages"} <= set(found("Hello."))
    assert {secret: found(secret) for secret in secrets if found(secret)} == {}
