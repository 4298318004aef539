"""What it costs a run's waits to find the events that came before them."""

import json

import pytest

from relay_domain.runs.decide import RunDecider
from relay_flows import step
from relay_orchestrator import backlogs
from relay_orchestrator.waits import WaitMatcher
from relay_platform.log import event_log
from relay_platform.log.event_log import read_between
from relay_platform.log.runtime import Runtime
from relay_proto.runs.values import run_stream
from tests.integration.platform.runs import log_run
from tests.integration.platform.toys import WORKSPACE, origin
from tests.support.runs import flow_of, start_run

COUNT = 20


@pytest.mark.parametrize("has_room", [True, False])
async def test_each_wait_gets_its_event_and_with_room_reads_no_other(
    platform, database, monkeypatch, has_room
):
    if not has_room:
        monkeypatch.setattr(backlogs, "MAX_ENTRIES", 3)
        monkeypatch.setattr(event_log, "PAGE", 5)
    ids = [f"other-{number}" for number in range(COUNT)]
    wait = step.wait(event="relay.run.ended", match={"subject": {"from": "item"}})
    flow = flow_of({"m": step.map(over="input", body={"w": wait}, concurrency=1)})
    start = start_run(flow.spec, json.dumps(ids[::-1]).encode())
    runtime, stream = Runtime([RunDecider()], platform.stores), run_stream(WORKSPACE, start.run_id)
    await runtime.execute(origin(), start, stream)
    for id in ids:
        await log_run(platform, id)
    read, rows = platform.log.read_awaitable, []

    async def counting(*arguments):
        rows.extend(page := await read(*arguments))
        return page

    monkeypatch.setattr(platform.log, "read_awaitable", counting)
    waits, after = WaitMatcher(platform, runtime), 0
    while batch := await read_between(database, after, 10_000, 1000, "true"):
        await waits.follow(batch)
        after = batch[-1].position

    assert await runtime.read(stream, lambda run: run.status) == "succeeded"
    assert (len(rows) <= 2 * COUNT) == has_room
