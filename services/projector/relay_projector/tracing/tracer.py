"""Following the log with a tracker for each stream, and sending the spans that end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from relay_platform.log.stores import Stores
from relay_platform.log.subscribers import BATCH, Reactor
from relay_projector.tracing import TRACES, genai
from relay_projector.tracing.agents import AgentTracker
from relay_projector.tracing.collector import Collector
from relay_projector.tracing.messages import MessageTracker
from relay_projector.tracing.planrelay import RelayTracker
from relay_projector.tracing.runs import RunTracker
from relay_projector.tracing.spans import Span, Tracker
from relay_proto.agents.values import AGENT
from relay_proto.caches import SizedCache
from relay_proto.limits import MIB
from relay_proto.messages.values import MAILBOX, MESSAGE
from relay_proto.planrelay.values import RELAY
from relay_proto.runs.events import RunStarted
from relay_proto.runs.values import RUN, truncation_marker
from relay_proto.streams import RecordedEvent, Stream
from relay_proto.traces import TraceContext, root_span

TRACKED_BYTES, ALWAYS_TRACKED = 32 * MIB, 16
"""Of the events and flows that the kept trackers have read."""
CONTENT_BYTES = 8192
"""Sent from each end of a prompt or a reply."""

_TRACKERS: dict[str, Callable[[RecordedEvent, Any], Tracker]] = {
    RUN: RunTracker,
    AGENT: AgentTracker,
    RELAY: RelayTracker,
    MESSAGE: MessageTracker,
    MAILBOX: MessageTracker,
}


@dataclass
class _Followed:
    tracker: Tracker | None = None
    version: int = 0
    size: int = 0


class Tracer(Reactor):
    """Its trackers are only a cache. A missing one is made again from its stream, in silence."""

    name = TRACES

    def __init__(self, stores: Stores, collector: Collector, with_content: bool) -> None:
        self._stores, self._collector, self._with_content = stores, collector, with_content
        self._followed = SizedCache[str, _Followed](TRACKED_BYTES, ALWAYS_TRACKED)

    async def react(self, events: Sequence[RecordedEvent]) -> None:
        spans = []
        for recorded in events:
            if recorded.stream.partition("/")[0] in _TRACKERS:
                spans += await self._follow(recorded)
        spans = [span for span in spans if self._collector.samples(span.context)]
        for span in spans:
            if span.forked_from:
                span.link = await self._root_of(span.forked_from)
            if self._with_content:
                await self._add_content(span)
        await self._collector.send(spans)

    async def _follow(self, recorded: RecordedEvent) -> list[Span]:
        """The tracker is out of the cache meanwhile, so a fault cannot leave it half changed."""
        followed = self._followed.pop(recorded.stream)
        if not followed or followed.version >= recorded.version:  # The batch has come again.
            followed = _Followed()
        while (missed := recorded.version - 1 - followed.version) > 0:
            log, most = self._stores.log, min(missed, BATCH)
            if not (past := await log.read_stream(recorded.stream, followed.version, most)):
                return []  # It has been pruned.
            for earlier in past:
                await self._take(followed, earlier)
        spans = await self._take(followed, recorded)
        if followed.tracker and not followed.tracker.is_at_rest:
            self._followed.put(recorded.stream, followed, followed.size)
        return spans

    async def _take(self, followed: _Followed, recorded: RecordedEvent) -> list[Span]:
        followed.version = recorded.version
        followed.size += len(recorded.data)
        try:
            event = recorded.event()
        except ValueError:  # It is from a later release.
            return []
        if recorded.version == 1:
            stream = Stream.of(recorded.stream)
            await self._stores.attach(stream.workspace, event.attachments())
            followed.size += sum(len(content.data) for content in event.attachments())
            followed.tracker = _TRACKERS[stream.category](recorded, event)
        return list(followed.tracker.take(recorded, event)) if followed.tracker else []

    async def _root_of(self, run: Stream) -> TraceContext | None:
        for first in await self._stores.log.read_stream(run.key, after=0, limit=1):
            if isinstance(started := first.event(), RunStarted):
                return root_span(started.traceparent, RUN, run.id)
        return None

    async def _add_content(self, span: Span) -> None:
        workspace = str(span.shared["relay.workspace"])
        for attribute, content in span.content.items():
            if isinstance(content, str):
                data = content.encode(errors="replace")
            elif content:
                data = await self._stores.blobs.read(workspace, content)
            else:
                continue
            if (cut := len(data) - 2 * CONTENT_BYTES) > 0:
                data = data[:CONTENT_BYTES] + truncation_marker(cut) + data[-CONTENT_BYTES:]
            span.attributes[attribute] = genai.worded(attribute, data.decode(errors="replace"))
