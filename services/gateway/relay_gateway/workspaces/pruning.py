"""A prune, or its dry run: ended streams a few at a time, and then the blobs."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from relay_gateway.calls import READ_MODELS, Call
from relay_platform.workspaces.imports import refuse_if_importing
from relay_platform.workspaces.prune import Ended, Pruner
from relay_proto.agents.values import AGENT
from relay_proto.errors import Lagging
from relay_proto.messages.values import NOTICES
from relay_proto.runs.values import RUN
from relay_proto.streams import Origin, Stream
from relay_proto.subjects import PRUNED, Committed
from relay_proto.workspaces.pruning import MAX_AGE_SECONDS, PruneReport, PruneRequest

_MUST_HAVE_SEEN = (READ_MODELS, "listeners", NOTICES, "publisher")
"""Not the tracer or a webhook: someone else's dead server must not keep the disk full."""


async def prune(call: Call, request: PruneRequest) -> PruneReport:
    database, now = call.platform.database, datetime.now(UTC)
    await refuse_if_importing(database, call.workspace)
    as_of = max(min(request.as_of or now, now), now - timedelta(seconds=MAX_AGE_SECONDS))
    pruner = Pruner(database, call.workspace, as_of, timedelta(seconds=request.older_than_seconds))
    after, total = "", Counter[str]()
    while streams := await pruner.ended(after):
        if request.dry_run or await _remove(call, pruner, streams):
            after = streams[-1].stream
            for one in streams:
                total.update({Stream.of(one.stream).category: 1})
                total.update(events=one.version, size=one.size)
    swept = await (pruner.would_sweep() if request.dry_run else pruner.sweep())
    if not request.dry_run:
        await call.platform.bus.publish(PRUNED, Committed(versions={}, resting=[]))
        with suppress(Lagging):
            await call.until_projected()
    return PruneReport(
        workspace=call.workspace,
        dry_run=request.dry_run,
        as_of=as_of,
        runs=total[RUN],
        agents=total[AGENT],
        events=total["events"],
        blobs=swept.blobs,
        size=total["size"] + swept.size,
    )


async def _remove(call: Call, pruner: Pruner, streams: list[Ended]) -> bool:
    """False if one has been resumed since they were chosen, and they must be chosen again."""
    for subscriber in _MUST_HAVE_SEEN:
        await call.until_projected(max(one.position for one in streams), subscriber)
    origin = Origin(
        id=call.id, workspace=call.workspace, actor=call.actor, traceparent=call.traceparent
    )
    if not await pruner.remove(streams, origin):
        return False
    versions = {one.stream: one.version + 1 for one in streams}
    await call.platform.announce(Committed(versions=versions, resting=[]))
    return True
