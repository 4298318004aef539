"""Finding the triggers that events fire."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from relay_domain.events.decide import Match, Trigger
from relay_domain.events.payloads import listens_to
from relay_orchestrator.firing import Firer
from relay_platform.log.choices import whole_cloud_event
from relay_platform.log.runtime import Runtime
from relay_platform.service.process import Platform
from relay_proto.events.patterns import is_awaitable, values_fit
from relay_proto.events.triggers import TRIGGER, Cause
from relay_proto.runs.events import RunEnded, RunStarted
from relay_proto.runs.values import RUN
from relay_proto.streams import Origin, Recorded, Stream

EffectId = Callable[[Recorded, str], str]


class Matcher:
    def __init__(self, platform: Platform, runtime: Runtime, firer: Firer) -> None:
        self._platform, self._runtime, self._firer = platform, runtime, firer

    async def follow(self, batch: Sequence[Recorded], effect_id: EffectId) -> None:
        by_workspace: dict[str, list[Recorded]] = defaultdict(list)
        for event in batch:
            if is_awaitable(event.type):
                by_workspace[Stream.of(event.stream).workspace].append(event)
        last_events = await self._platform.log.last_of_open(TRIGGER) if by_workspace else []
        streams = (Stream.of(last.stream) for last in last_events)
        await asyncio.gather(
            *(
                self._match(stream, by_workspace[stream.workspace], effect_id)
                for stream in streams
                if stream.workspace in by_workspace
            )
        )

    async def _match(self, stream: Stream, batch: list[Recorded], effect_id: EffectId) -> None:
        trigger: Trigger = await self._runtime.read(stream, copy)
        if trigger.waiting and any(event.type == RunEnded.type for event in batch):
            self._firer.fire_soon(stream)
        if not (events := [event for event in batch if listens_to(trigger.spec, event.type)]):
            return
        [added] = await self._platform.log.read_stream(stream.key, trigger.added_version - 1, 1)
        for recorded in (event for event in events if event.position > added.position):
            event = await whole_cloud_event(self._platform.stores, recorded)
            if not values_fit(trigger.spec.match, event.value):
                continue
            cause = await self._cause(recorded, event.value)
            if trigger.spec.name not in cause.triggers:  # Or its own runs would fire it for ever.
                origin = Origin(
                    id=effect_id(recorded, stream.key),
                    workspace=stream.workspace,
                    actor="orchestrator",
                    traceparent=cause.traceparent,
                    digest=cause.key,
                )
                match = Match(added_version=trigger.added_version, cause=cause, event=event)
                await self._runtime.execute(origin, match, stream)

    async def _cause(self, recorded: Recorded, event: dict[str, Any]) -> Cause:
        triggers: tuple[str, ...] = ()
        if Stream.of(recorded.stream).category == RUN:
            for first in await self._platform.log.read_stream(recorded.stream, 0, 1):
                started = first.event()
                triggers = started.triggers if isinstance(started, RunStarted) else ()
        return Cause(
            key=recorded.key,
            type=recorded.type,
            source=event["source"],
            id=event["id"],
            traceparent=recorded.traceparent,
            triggers=triggers,
        )
