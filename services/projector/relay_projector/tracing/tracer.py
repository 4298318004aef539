"""Follows the log with a tracker for each stream, and sends the spans that end."""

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

TRACKED_BYTES = 32 * MIB
"""The size of the cache of trackers, measured by the events and flows that they have read."""
ALWAYS_TRACKED = 16
"""This many trackers are kept whatever their size."""
CONTENT_BYTES = 8192
"""How much is sent from each end of a prompt or a reply."""

_TRACKERS: dict[str, Callable[[RecordedEvent, Any], Tracker]] = {
    RUN: RunTracker,
    AGENT: AgentTracker,
    RELAY: RelayTracker,
    MESSAGE: MessageTracker,
    MAILBOX: MessageTracker,
}


@dataclass
class _TrackedStream:
    """A stream's tracker, the version that it has reached, and its estimated size."""

    tracker: Tracker | None = None
    version: int = 0
    size: int = 0


class Tracer(Reactor):
    """The subscriber that makes and sends spans.

    Its trackers are only a cache. A missing tracker is rebuilt from its stream, and the spans of
    those earlier events are not sent again.
    """

    name = TRACES

    def __init__(self, stores: Stores, collector: Collector, with_content: bool) -> None:
        self._stores = stores
        self._collector = collector
        self._with_content = with_content
        self._tracked = SizedCache[str, _TrackedStream](TRACKED_BYTES, ALWAYS_TRACKED)

    async def react(self, events: Sequence[RecordedEvent]) -> None:
        """Send the spans that a batch of events ends."""
        spans = []
        for recorded in events:
            if recorded.stream.partition("/")[0] in _TRACKERS:
                spans += await self._track(recorded)
        spans = [span for span in spans if self._collector.samples(span.context)]
        for span in spans:
            if span.forked_from:
                span.link = await self._root_of(span.forked_from)
            if self._with_content:
                await self._add_content(span)
        await self._collector.send(spans)

    async def _track(self, recorded: RecordedEvent) -> list[Span]:
        """Give an event to its stream's tracker, and return the spans that end.

        The tracker is out of the cache meanwhile, so that a fault cannot leave it half changed.
        """
        tracked = self._tracked.pop(recorded.stream)
        # A tracker that is ahead means that the batch has come again, after a failed export.
        if not tracked or tracked.version >= recorded.version:
            tracked = _TrackedStream()
        while tracked.version < recorded.version - 1:
            limit = min(recorded.version - 1 - tracked.version, BATCH)
            past = await self._stores.log.read_stream(recorded.stream, tracked.version, limit)
            if not past:
                return []  # The stream has been pruned.
            for earlier in past:
                await self._take(tracked, earlier)
        spans = await self._take(tracked, recorded)
        if tracked.tracker and not tracked.tracker.is_at_rest:
            self._tracked.put(recorded.stream, tracked, tracked.size)
        return spans

    async def _take(self, tracked: _TrackedStream, recorded: RecordedEvent) -> list[Span]:
        tracked.version = recorded.version
        tracked.size += len(recorded.data)
        try:
            event = recorded.event()
        except ValueError:  # The event is from a later release.
            return []
        if recorded.version == 1:
            stream = Stream.of(recorded.stream)
            await self._stores.attach(stream.workspace, event.attachments())
            tracked.size += sum(len(content.data) for content in event.attachments())
            tracked.tracker = _TRACKERS[stream.category](recorded, event)
        return list(tracked.tracker.take(recorded, event)) if tracked.tracker else []

    async def _root_of(self, run: Stream) -> TraceContext | None:
        for first in await self._stores.log.read_stream(run.key, after=0, limit=1):
            started = first.event()
            if isinstance(started, RunStarted):
                return root_span(started.traceparent, RUN, run.id)
        return None

    async def _add_content(self, span: Span) -> None:
        """Add a span's content to its attributes, with the middle of a long text cut out."""
        workspace = str(span.shared["relay.workspace"])
        for attribute, content in span.content.items():
            if isinstance(content, str):
                data = content.encode(errors="replace")
            elif content:
                data = await self._stores.blobs.read(workspace, content)
            else:
                continue
            cut = len(data) - 2 * CONTENT_BYTES
            if cut > 0:
                data = data[:CONTENT_BYTES] + truncation_marker(cut) + data[-CONTENT_BYTES:]
            span.attributes[attribute] = genai.format_content(
                attribute, data.decode(errors="replace")
            )
