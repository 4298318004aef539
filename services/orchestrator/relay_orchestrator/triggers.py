"""Matches events against triggers, and fires the triggers.

`TriggerMatcher` queues a firing on each trigger that an event matches. `TriggerExecutor` then
handles each trigger's queue in order, by starting a run or sending a message.

The id of a firing's run or message is a hash of the trigger and the event.
"""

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
"""How many of a trigger's latest runs are tracked after their end, since a resume counts again."""


class _DueFiring(NamedTuple):
    """The firing that is first in a trigger's queue, with what is needed to carry it out."""

    stream: Stream
    spec: TriggerSpec
    matched: TriggerMatched
    unended: list[str]

    @property
    def id(self) -> str:
        """The id of the run or the message. Each try has the same, so there is never a second."""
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
    """Fires each trigger's queue in order, with one task for each trigger."""

    def __init__(self, platform: Platform, runtime: Runtime, vault: Vault) -> None:
        self._platform = platform
        self._runtime = runtime
        self._vault = vault
        self._tasks = BackgroundTasks()
        self._check_again: dict[Stream, bool] = {}

    def fire_soon(self, stream: Stream) -> None:
        """Make sure that a task looks at this trigger's queue again."""
        if stream not in self._check_again:
            self._tasks.start(self._drain_queue(stream))
        self._check_again[stream] = True

    async def _drain_queue(self, stream: Stream) -> None:
        try:
            with suppress(*OUTAGE_ERRORS):  # The next wake-up tries again.
                while self._check_again[stream]:
                    self._check_again[stream] = False
                    with suppress(FiringSuperseded):
                        await self._fire_first(stream)
        finally:
            del self._check_again[stream]

    async def _fire_first(self, stream: Stream) -> None:
        def first(trigger: Trigger) -> _DueFiring | None:
            matched = trigger.next_firing
            if not matched:
                return None
            return _DueFiring(stream, trigger.spec, matched, list(trigger.unended))

        due = await self._runtime.read(stream, first, fresh=False)
        if not due:
            return
        try:
            if due.spec.run:
                await self._start_run(due)
            else:
                await self._send_message(due)
        except (FiringSuperseded, *OUTAGE_ERRORS):
            raise
        except RelayError as error:
            failed = SettleFiring(outcome=firing_failure(due.matched.cause, error))
            await self._runtime.execute(due.origin(), failed, stream)

    async def _start_run(self, due: _DueFiring) -> None:
        """Start the run and record the firing in one append, unless `max_concurrent` is reached."""
        spec = due.spec
        cause = due.matched.cause
        workspace = due.stream.workspace
        ended = await self._ended_runs(workspace, due.unended)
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

    async def _send_message(self, due: _DueFiring) -> None:
        message = SendMessage(
            message_id=due.id,
            sender=Party.person(f"trigger-{due.spec.name}"),
            to=str(due.spec.send),
            text=due.matched.payload,
        )
        await self._platform.bus.request(due.origin(due.id), message)
        fired = SettleFiring(outcome=TriggerFired(cause=due.matched.cause, message_id=due.id))
        await self._runtime.execute(due.origin(), fired, due.stream)

    async def _ended_runs(self, workspace: str, run_ids: list[str]) -> tuple[str, ...]:
        if not run_ids:
            return ()
        keys = [run_stream(workspace, id).key for id in run_ids]
        query = "SELECT stream FROM streams WHERE stream = ANY($1) AND NOT closed"
        live = {row["stream"] for row in await self._platform.database.fetch(query, keys)}
        return tuple(id for id, key in zip(run_ids, keys, strict=True) if key not in live)


EffectId = Callable[[RecordedEvent, str], str]


class TriggerMatcher:
    """Finds the triggers that events match, and queues a firing on each."""

    def __init__(self, platform: Platform, runtime: Runtime, executor: TriggerExecutor) -> None:
        self._platform = platform
        self._runtime = runtime
        self._executor = executor

    async def follow(self, batch: Sequence[RecordedEvent], effect_id: EffectId) -> None:
        """Match a batch of events against the triggers of their workspaces."""
        by_workspace: dict[str, list[RecordedEvent]] = defaultdict(list)
        for event in batch:
            if is_awaitable(event.type):
                by_workspace[Stream.of(event.stream).workspace].append(event)
        if not by_workspace:
            return
        last_events = await self._platform.log.last_events_of_open_streams(TRIGGER)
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
            self._executor.fire_soon(stream)  # The run may have held a `max_concurrent` slot.
        events = [event for event in batch if listens_to(trigger.spec, event.type)]
        if not events:
            return
        [added] = await self._platform.log.read_stream(stream.key, trigger.added_version - 1, 1)
        for recorded in (event for event in events if event.position > added.position):
            event = await load_cloud_event(self._platform.stores, recorded)
            if not values_match(trigger.spec.match, event.value):
                continue
            cause = await self._cause(recorded, event.value)
            # A trigger ignores the events of runs that it caused, or it would fire for ever.
            if trigger.spec.name not in cause.triggers:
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
        """Describe an event as a firing's cause, with the chain of triggers that led to it."""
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
