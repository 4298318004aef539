"""Events a second that are taken in, and the runs that a trigger starts from them."""

import asyncio
import json
import time
from urllib.parse import urlsplit

import nats
import uvloop

from relay_cli.stack.state import Stack
from relay_proto.events.cloudevents import BATCH_MEDIA_TYPE, STRUCTURED_MEDIA_TYPE
from tests.bench.sockets import Socket
from tests.support.events import Publisher, event
from tests.support.stacks import eventually

DATA = {"ref": "main", "log": "A line of a build's log. " * 20}
WORKSPACE, SENDERS, BATCH_SIZE, FIRINGS = "events", 32, 100, 500


def bodies(count, size=None):
    def one():
        return [event(data=DATA) for _ in range(size)] if size else event(data=DATA)

    return [json.dumps(one()).encode() for _ in range(count)]


async def over_http(endpoint, requests, senders, content_type):
    async def send():
        socket = await Socket().open(urlsplit(endpoint.url), endpoint.token)
        headers = {"Content-Type": content_type, "X-Relay-Workspace": WORKSPACE}
        while requests:
            answer = await socket.request("POST", "/v1/events", requests.pop(), headers)
            assert answer["duplicates"] == 0
        socket.writer.close()

    await asyncio.gather(*(send() for _ in range(senders)))


async def over_nats(url, requests):
    async def send():
        while requests:
            reply = await client.request(f"relay.in.{WORKSPACE}", requests.pop(), 30)
            assert json.loads(reply.data)["stored"] == 1

    client = await nats.connect(url)
    await asyncio.gather(*(send() for _ in range(SENDERS)))
    await client.close()


def measure(bench):
    endpoint, nats_url = bench.cli.home.endpoint(), Stack.of(bench.cli.home).nats_url
    behind = "select (select max(position) from events) - min(position) from subscribers"

    def rate(count, sending):
        """Until every subscriber has read them."""
        began = time.perf_counter()
        uvloop.run(sending)
        eventually(lambda: bench.cli.sql(f"{behind} where name <> 'traces'") == 0, 300)
        return count / (time.perf_counter() - began)

    ways = {
        "Events over HTTP, one at a time": lambda: rate(
            2000, over_http(endpoint, bodies(2000), 1, STRUCTURED_MEDIA_TYPE)
        ),
        f"Singly, from {SENDERS} senders": lambda: rate(
            8000, over_http(endpoint, bodies(8000), SENDERS, STRUCTURED_MEDIA_TYPE)
        ),
        f"In batches of {BATCH_SIZE}, from 4 senders": lambda: rate(
            200 * BATCH_SIZE, over_http(endpoint, bodies(200, BATCH_SIZE), 4, BATCH_MEDIA_TYPE)
        ),
        f"Singly over NATS, from {SENDERS} senders": lambda: rate(
            8000, over_nats(nats_url, bodies(8000))
        ),
    }
    rates = [
        bench.figure(name, [take() for _ in range(bench.rounds)], "a second")
        for name, take in ways.items()
    ]
    [(_, one_at_a_time), *_] = ways.items()
    again = [one_at_a_time() for _ in range(bench.rounds)]
    late = bench.figure("One at a time again, with 19 times the events stored", again, "a second")
    bench.figure("The cost of a late event over an early one", [rates[0] / late], "x", at_most=1.5)

    with bench.cli.http() as http:
        stack = Publisher(bench.cli, http, WORKSPACE)
        stack.push(bench.folder, steps="'end': step.terminal(),")
        stack.add_trigger()

        def firings(done):
            began = time.perf_counter()
            stack.publish([event(data=DATA) for _ in range(FIRINGS)])
            stack.trigger(fired=done + FIRINGS)
            return FIRINGS / (time.perf_counter() - began)

        rates = [firings(number * FIRINGS) for number in range(bench.rounds)]
        bench.figure("Runs that one trigger starts", rates, "a second")
        stack.json("trigger", "remove", "review")
