"""The events of a small run, and a replay that is asked until it is done."""

from relay_projector.replay import ReplayHandler
from relay_proto.content import Content
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptStarted,
    RunEnded,
    RunStarted,
    StepEnded,
    StepQueued,
)
from relay_proto.runs.values import RunOptions, run_stream
from relay_proto.spend import Spend
from relay_proto.stack import Replay, ReplayReport
from tests.integration.platform.toys import WORKSPACE, appending, eventually, origin


async def log_run(platform, run_id, flow="review"):
    started = RunStarted(
        run_id=run_id,
        flow_name=flow,
        flow_version="1",
        step_count=1,
        flow=Content(text="{}"),
        input=Content(text="{}"),
        options=RunOptions(provider="scripted"),
        env_source="spawner",
        traceparent="",
    )
    spend = (Spend(model="small", cost_usd=0.25),)
    events = [
        started,
        StepQueued(step="lint", pool="default"),
        AttemptStarted(step="lint", attempt=1, node="node", holder="node.1"),
        AttemptEnded(step="lint", attempt=1, status="succeeded", spend=spend),
        StepEnded(step="lint", status="succeeded"),
        RunEnded(status="succeeded"),
    ]
    await platform.log.append(appending(run_stream(WORKSPACE, run_id), *events))


async def replay(database, check=False):
    replays, sender = ReplayHandler(database), origin()

    async def ask():
        answer = await replays.handle(sender, Replay(check=check))
        report = ReplayReport.model_validate_json(answer.body)
        return report if report.done else None

    return await eventually(ask)
