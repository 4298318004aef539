"""Starting the runs, and sending the messages, of the firings that wait in line."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from hashlib import sha256
from typing import Any, NamedTuple

from relay_domain.events.decide import FiringSuperseded, MatchEvent, SettleFiring, firing_failure
from relay_domain.events.payloads import listens_to
from relay_domain.events.state import Trigger
from relay_platform.log.event_log import load_cloud_event
from relay_platform.log.pushed_flows import find_pushed_flow, stored_env
from relay_platform.log.runtime import Runtime
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform
from relay_platform.tasks import BackgroundTasks
from relay_proto import jsontext
from relay_proto.errors import RelayError
from relay_proto.events.events import TriggerFired, TriggerMatched
from relay_proto.events.patterns import is_awaitable, values_match
from relay_proto.events.values import TRIGGER, TriggerCause, TriggerSpec
from relay_proto.messages.commands import SendMessage
from relay_proto.messages.values import Party
from relay_proto.runs.commands import StartRun
from relay_proto.runs.events import RunEnded, RunStarted
from relay_proto.runs.values import RUN, run_stream
from relay_proto.streams import Origin, RecordedEvent, Stream, new_id
from relay_proto.traces import traceparent_or_new

WATCHED_RUNS = 200
"""So many of a trigger's latest runs are kept though they have ended: a resume counts again."""


class _DueFiring(NamedTuple):
    stream: Stream
    spec: TriggerSpec
    matched: TriggerMatched
    unended: list[str]

    @property
    def id(self) -> str:
        """Of its run or its message. It is the same at each try, so there is never a second."""
        return sha256(f"{self.stream.key} {self.matched.cause.key}".encode()).hexdigest()[:16]

    def origin(self, id: str | None = None, sealed: str | None = None) -> Origin:
        return Origin(
            id=id or new_id(),
            workspace=self.stream.workspace,
            actor=f"trigger:{self.spec.name}",
            traceparent=traceparent_or_new(self.matched.cause.traceparent),
            sealed=sealed,
        )


class TriggerExecutor:
    def __init__(self, platform: Platform, runtime: Runtime, vault: Vault) -> None:
        self._platform, self._runtime, self._vault = platform, runtime, vault
        self._tasks = BackgroundTasks()
        self._asked_again: dict[Stream, bool] = {}

    def fire_soon(self, stream: Stream) -> None:
        if stream not in self._asked_again:
            self._tasks.start(self._work_off(stream))
        self._asked_again[stream] = True

    async def _work_off(self, stream: Stream) -> None:
        try:
            with suppress(*OUTAGE_ERRORS):  # The next wake-up tries again.
                while self._asked_again[stream]:
                    self._asked_again[stream] = False
                    with suppress(FiringSuperseded):
                        await self._fire_first(stream)
        finally:
            del self._asked_again[stream]

    async def _fire_first(self, stream: Stream) -> None:
        def first(trigger: Trigger) -> _DueFiring | None:
            matched = trigger.next_firing
            return (
                _DueFiring(stream, trigger.spec, matched, list(trigger.unended))
                if matched
                else None
            )

        if not (due := await self._runtime.read(stream, first, fresh=False)):
            return
        try:
            await (self._start(due) if due.spec.run else self._send(due))
        except (FiringSuperseded, *OUTAGE_ERRORS):
            raise
        except RelayError as error:
            failed = SettleFiring(outcome=firing_failure(due.matched.cause, error))
            await self._runtime.execute(due.origin(), failed, stream)

    async def _start(self, due: _DueFiring) -> None:
        """The run and the record of the firing are one append."""
        spec, cause, workspace = due.spec, due.matched.cause, due.stream.workspace
        ended = await self._ended(workspace, due.unended)
        if spec.max_concurrent and len(due.unended) - len(ended) >= spec.max_concurrent:
            return
        pushed = await find_pushed_flow(self._platform.log, workspace, str(spec.run))
        env = await stored_env(self._vault, pushed.stream, due.stream.key)
        origin = due.origin(sealed=self._vault.seal(jsontext.dump(env).encode()) if env else None)
        overrides = spec.options.model_dump(exclude_none=True) if spec.options else {}
        start = StartRun(
            run_id=due.id,
            flow=pushed.event.flow,
            bundle=pushed.event.bundle,
            input=due.matched.payload.detached(),
            options=pushed.event.options_with(overrides),
            env_source="spawner",
            env_names=tuple(sorted(env)),
            traceparent=str(origin.traceparent),
            pushed_as=spec.run,
            triggers=(*cause.triggers, spec.name),
        )
        watched = set(due.unended[-WATCHED_RUNS:])
        forgotten = tuple(id for id in ended if id not in watched)
        fired = SettleFiring(outcome=TriggerFired(cause=cause, run_id=due.id, ended=forgotten))
        run = run_stream(workspace, due.id)
        await self._runtime.execute(origin, start, run, also={due.stream: fired})

    async def _send(self, due: _DueFiring) -> None:
        message = SendMessage(
            message_id=due.id,
            sender=Party.person(f"trigger-{due.spec.name}"),
            to=str(due.spec.send),
            text=due.matched.payload,
        )
        await self._platform.bus.request(due.origin(due.id), message)
        fired = SettleFiring(outcome=TriggerFired(cause=due.matched.cause, message_id=due.id))
        await self._runtime.execute(due.origin(), fired, due.stream)

    async def _ended(self, workspace: str, run_ids: list[str]) -> tuple[str, ...]:
        if not run_ids:
            return ()
        keys = [run_stream(workspace, id).key for id in run_ids]
        query = "SELECT stream FROM streams WHERE stream = ANY($1) AND NOT closed"
        live = {row["stream"] for row in await self._platform.database.fetch(query, keys)}
        return tuple(id for id, key in zip(run_ids, keys, strict=True) if key not in live)


EffectId = Callable[[RecordedEvent, str], str]


class TriggerMatcher:
    def __init__(self, platform: Platform, runtime: Runtime, firer: TriggerExecutor) -> None:
        self._platform, self._runtime, self._firer = platform, runtime, firer

    async def follow(self, batch: Sequence[RecordedEvent], effect_id: EffectId) -> None:
        by_workspace: dict[str, list[RecordedEvent]] = defaultdict(list)
        for event in batch:
            if is_awaitable(event.type):
                by_workspace[Stream.of(event.stream).workspace].append(event)
        last_events = (
            await self._platform.log.last_events_of_open_streams(TRIGGER) if by_workspace else []
        )
        streams = (Stream.of(last.stream) for last in last_events)
        await asyncio.gather(
            *(
                self._match(stream, by_workspace[stream.workspace], effect_id)
                for stream in streams
                if stream.workspace in by_workspace
            )
        )

    async def _match(self, stream: Stream, batch: list[RecordedEvent], effect_id: EffectId) -> None:
        trigger: Trigger = await self._runtime.read(stream, copy)
        if trigger.waiting and any(event.type == RunEnded.type for event in batch):
            self._firer.fire_soon(stream)
        if not (events := [event for event in batch if listens_to(trigger.spec, event.type)]):
            return
        [added] = await self._platform.log.read_stream(stream.key, trigger.added_version - 1, 1)
        for recorded in (event for event in events if event.position > added.position):
            event = await load_cloud_event(self._platform.stores, recorded)
            if not values_match(trigger.spec.match, event.value):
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
                match = MatchEvent(added_version=trigger.added_version, cause=cause, event=event)
                await self._runtime.execute(origin, match, stream)

    async def _cause(self, recorded: RecordedEvent, event: dict[str, Any]) -> TriggerCause:
        triggers: tuple[str, ...] = ()
        if Stream.of(recorded.stream).category == RUN:
            for first in await self._platform.log.read_stream(recorded.stream, 0, 1):
                started = first.event()
                triggers = started.triggers if isinstance(started, RunStarted) else ()
        return TriggerCause(
            key=recorded.key,
            type=recorded.type,
            source=event["source"],
            id=event["id"],
            traceparent=recorded.traceparent,
            triggers=triggers,
        )
