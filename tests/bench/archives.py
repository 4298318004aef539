"""Export, import, replay and prune, with few events and with ten times as many. One round each.

The log is filled with copies of one real run. Each size has a new stack, and each operation is the
`relay` command. Meanwhile another workspace publishes events, whose appends need the log's lock.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import asyncpg
import psutil

from relay_cli.stack.state import Stack
from tests.bench.figures import MB
from tests.support.events import Publisher, event
from tests.support.relay_http import ok
from tests.support.stacks import handles, scratch_cli

FEW, MANY, STEPS, SAMPLE_SECONDS = 100_000, 1_000_000, 12, 0.1
FLOW = {
    "name": "sample",
    "version": "1",
    "steps": {f"s{n}": {"kind": "script", "run": ["echo", "done"]} for n in range(STEPS)},
}
FILL = """
WITH model AS (
    SELECT * FROM events WHERE stream = 'run/model/source'
), copies AS (
    SELECT n, 'run/' || left(md5(n::text), 16) || '/source' AS key, length, head
    FROM (SELECT count(*) FROM model) AS m (length), (SELECT max(position) FROM events) AS e (head),
         generate_series(0, {events} / length - 1) AS n
), new_streams AS (
    INSERT INTO streams SELECT key, length, NULL, '{{}}', true, true FROM copies
)
INSERT INTO events (position, stream, version, type, schema_version, time, command_id, actor,
                    traceparent, imported, data)
SELECT head + n * length + version, key, version, type, schema_version, time,
       left(md5(key || version), 16), actor, traceparent, true, data
FROM copies, model ORDER BY 1
"""


def measure(bench):
    few, many = (one_size(bench, events) for events in (FEW, MANY))
    for name in few:
        (seconds, memory), (later_seconds, later_memory) = few[name], many[name]
        each = later_seconds / MANY / (seconds / FEW)
        bench.figure(f"{name}: time an event, many over few", [each], "x", at_most=1.5)
        bench.figure(f"{name}: memory, many over few", [later_memory / memory], "x", at_most=1.25)


def one_size(bench, events):
    """By operation: its seconds, and the most memory of the command and the service together."""
    figures, file = {}, bench.folder / f"{events}.gz"
    with scratch_cli(bench.folder / f"{events} events") as cli:
        cli.json("up")

        def take(name, service, *words):
            figures[name] = seconds, memory = timed(cli, service, words)
            bench.figure(f"{name}, {events:,} events", [seconds], "s")
            bench.figure(f"{name}, {events:,} events: command and {service}", [memory], "MB")

        fill(cli, events)
        take("Export", "gateway", "export", file, "--workspace", "source")
        bench.figure(f"Export, {events:,} events: the file", [file.stat().st_size / MB], "MB")
    with scratch_cli(bench.folder / f"{events} events, imported") as cli:
        cli.json("up")
        with ThreadPoolExecutor() as threads:
            slowest = threads.submit(slowest_append, cli, done := Event())
            try:
                take("Import", "gateway", "import", file)
            finally:
                done.set()
        name = f"Import, {events:,} events: slowest append beside it"
        bench.figure(name, [slowest.result()], "ms", at_most=1000)
        assert cli.sql("SELECT count(*) FROM events WHERE workspace = 'source'") > 0.99 * events
        take("Replay", "projector", "replay", "--check")
        take("Prune", "gateway", "prune", "--older-than", "0s", "--yes", "--workspace", "source")
        assert cli.sql("SELECT count(*) FROM events WHERE type = 'relay.run.started'") == 0
    return figures


def fill(cli, events):
    """The subscribers are moved past the copies: the export reads only the log."""

    async def copy():
        connection = await asyncpg.connect(Stack.of(cli.home).database_url)
        past = "UPDATE subscribers SET position = (SELECT max(position) FROM events)"
        await connection.execute(f"{FILL.format(events=events)}; {past}")
        await connection.close()

    with cli.http() as http:
        source = Publisher(cli, http, "source")
        ok(http.post("/v1/runs", json={"flow": FLOW, "id": "model"}))
        source.run("model", "succeeded")
    asyncio.run(copy())


def timed(cli, service, words):
    [server], most = handles(cli.json("status"), service), 0
    began = time.monotonic()
    with cli.started(*words) as command:
        client = psutil.Process(command.pid)
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess):
                most = max(most, server.memory_info().rss + client.memory_info().rss)
            time.sleep(SAMPLE_SECONDS)
        assert command.returncode == 0, command.stderr.read() + command.stdout.read()
    return time.monotonic() - began, most / MB


def slowest_append(cli, done):
    with cli.http() as http:
        bystander, slowest = Publisher(cli, http, "bystander"), 0
        bystander.publish(event())
        while not done.wait(SAMPLE_SECONDS):
            began = time.monotonic()
            bystander.publish(event())
            slowest = max(slowest, time.monotonic() - began)
    return 1000 * slowest
