"""Asking the orchestrator what a fork keeps."""

import asyncio

from relay_domain.runs.fork_files import FlowSource, compare_files
from relay_gateway.calls import Call
from relay_proto.content import Content
from relay_proto.runs.commands import PlanFork
from relay_proto.runs.events import RunStarted
from relay_proto.runs.values import run_stream
from relay_proto.runs.views import ForkPlan


async def plan_fork(call: Call, query: PlanFork, workspace: str, env: bytes | None) -> ForkPlan:
    """Compare the two flows' files here, so that no bundle holds up the orchestrator.

    `env` is the fork's environment, for the validators of its input.
    """

    async def source(flow: Content, bundle: Content | None) -> FlowSource:
        read = call.platform.blobs.read
        return FlowSource(
            await read(workspace, flow), await read(workspace, bundle) if bundle else None
        )

    [first] = await call.platform.log.read_stream(run_stream(workspace, query.run_id).key, 0, 1)
    if (query.flow or query.input) and isinstance(parent := first.event(), RunStarted):
        before = await source(parent.flow, parent.bundle)
        after = await source(query.flow, query.bundle) if query.flow else before
        files = await asyncio.to_thread(compare_files, before, after, parent.options.provider)
        query = query.model_copy(update={"files": files})
    return await call.ask(query, workspace, secret=env)
