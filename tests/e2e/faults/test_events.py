"""Events, triggers, waits and webhooks while services die."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx2
import pytest

from tests.support.events import Publisher, event, ids_got, receiver
from tests.support.stacks import eventually


@pytest.fixture
def stack(rig):
    with rig.cli.http() as http:
        yield Publisher(rig.cli, http, f"events-{os.urandom(4).hex()}")


def runs_in(stack):
    return stack.cli.sql(
        "select count(*) from events"
        f" where workspace = '{stack.workspace}' and type = 'relay.run.started'"
    )


@pytest.mark.full
def test_each_event_starts_one_run_whatever_is_repeated_killed_or_replayed(rig, stack, tmp_path):
    def until_stored(body):
        def post():
            with suppress(httpx2.TransportError):
                return stack.post(body).status_code == 202

        eventually(post)

    stack.push(tmp_path)
    stack.add_trigger()
    stack.add_trigger("tell", send="user", text="{{id}}")
    events = [event(id=str(number), data={"ref": "r"}) for number in range(12)]
    with receiver() as target, ThreadPoolExecutor(8) as senders:
        webhook = stack.json("webhook", "add", target.url, "--types", "ci.done")
        for number, services in enumerate([("gateway",), ("orchestrator", "router"), ("nats",)]):
            sending = senders.map(until_stored, events[: 4 * (number + 1)] * 8)
            stack.trigger(fired=4 * number + 1)
            rig.kill(*rig.every(*services))
            list(sending)
            rig.heal()
        assert [run["status"] for run in stack.results(12)] == ["succeeded"] * 12
        eventually(lambda: stack.json("webhook", "list")["webhooks"][0]["delivered"] == 12)

        rig.cli.json("replay")
        rig.kill(*rig.every("orchestrator", "projector"))
        rig.heal()
        until_stored(event(id="last", data={"ref": "r"}))
        stack.trigger(fired=13)
        stack.trigger("tell", fired=13)
        eventually(lambda: "last" in ids_got(target))
        stack.json("webhook", "remove", webhook["id"])

    wanted = sorted([one["id"] for one in events] + ["last"])
    assert sorted(message["text"] for message in stack.json("messages")["messages"]) == wanted
    assert (runs_in(stack), sorted(ids_got(target))) == (13, wanted)


def test_a_downtime_loses_no_awaited_event_and_makes_up_one_tick(rig, stack, tmp_path):
    stack.push(tmp_path, steps="'gate': step.wait(event='go', timeout=3),")
    stack.add_trigger("clock", cron="* * * * * *", send="user", text="{{time}}")
    run = stack.http.post("/v1/runs", json={"flow": "sample", "input": {"ref": "r"}}).json()
    with rig.without(*rig.every("orchestrator")):
        down = datetime.now(UTC)
        stack.publish(event("go"))
        eventually(lambda: datetime.now(UTC) > down + timedelta(seconds=4))
    up = datetime.now(UTC)
    rig.heal()

    def ticks():
        return [datetime.fromisoformat(m["text"]) for m in stack.json("messages")["messages"]]

    assert stack.run(run["run_id"])["status"] == "succeeded"
    eventually(lambda: any(tick > up for tick in ticks()))
    stack.json("trigger", "remove", "clock")
    assert len([tick for tick in ticks() if down < tick < up]) <= 1
