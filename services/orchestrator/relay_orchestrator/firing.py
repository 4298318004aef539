"""Starting the runs, and sending the messages, of the firings that wait in line."""

from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from relay_domain.events.decide import Overtaken, Settle, Trigger, failure
from relay_platform.log.pushed_flows import find_pushed, stored_env
from relay_platform.log.runtime import Runtime
from relay_platform.outages import OUTAGES
from relay_platform.postgres.vault import Vault
from relay_platform.service.process import Platform
from relay_platform.tasks import Tasks
from relay_proto import jsontext
from relay_proto.errors import RelayError
from relay_proto.events.triggers import TriggerFired, TriggerMatched, TriggerSpec
from relay_proto.messages.commands import SendMessage
from relay_proto.messages.values import Party
from relay_proto.runs.commands import StartRun
from relay_proto.runs.values import run_stream
from relay_proto.streams import Origin, Stream, new_id, trace_context

WATCHED_RUNS = 200
"""So many of a trigger's latest runs are kept though they have ended: a resume counts again."""


class _Due(NamedTuple):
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
            traceparent=trace_context(self.matched.cause.traceparent),
            sealed=sealed,
        )


class Firer:
    def __init__(self, platform: Platform, runtime: Runtime, vault: Vault) -> None:
        self._platform, self._runtime, self._vault = platform, runtime, vault
        self._tasks = Tasks()
        self._asked_again: dict[Stream, bool] = {}

    def fire_soon(self, stream: Stream) -> None:
        if stream not in self._asked_again:
            self._tasks.start(self._work_off(stream))
        self._asked_again[stream] = True

    async def _work_off(self, stream: Stream) -> None:
        try:
            with suppress(*OUTAGES):  # The next wake-up tries again.
                while self._asked_again[stream]:
                    self._asked_again[stream] = False
                    with suppress(Overtaken):
                        await self._fire_first(stream)
        finally:
            del self._asked_again[stream]

    async def _fire_first(self, stream: Stream) -> None:
        def first(trigger: Trigger) -> _Due | None:
            matched = trigger.first_in_line
            return _Due(stream, trigger.spec, matched, list(trigger.unended)) if matched else None

        if not (due := await self._runtime.read(stream, first, fresh=False)):
            return
        try:
            await (self._start(due) if due.spec.run else self._send(due))
        except (Overtaken, *OUTAGES):
            raise
        except RelayError as error:
            failed = Settle(outcome=failure(due.matched.cause, error))
            await self._runtime.execute(due.origin(), failed, stream)

    async def _start(self, due: _Due) -> None:
        """The run and the record of the firing are one append."""
        spec, cause, workspace = due.spec, due.matched.cause, due.stream.workspace
        ended = await self._ended(workspace, due.unended)
        if spec.max_concurrent and len(due.unended) - len(ended) >= spec.max_concurrent:
            return
        pushed = await find_pushed(self._platform.log, workspace, str(spec.run))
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
        fired = Settle(outcome=TriggerFired(cause=cause, run_id=due.id, ended=forgotten))
        run = run_stream(workspace, due.id)
        await self._runtime.execute(origin, start, run, also={due.stream: fired})

    async def _send(self, due: _Due) -> None:
        message = SendMessage(
            message_id=due.id,
            sender=Party.person(f"trigger-{due.spec.name}"),
            to=str(due.spec.send),
            text=due.matched.payload,
        )
        await self._platform.bus.request(due.origin(due.id), message)
        fired = Settle(outcome=TriggerFired(cause=due.matched.cause, message_id=due.id))
        await self._runtime.execute(due.origin(), fired, due.stream)

    async def _ended(self, workspace: str, run_ids: list[str]) -> tuple[str, ...]:
        if not run_ids:
            return ()
        keys = [run_stream(workspace, id).key for id in run_ids]
        query = "SELECT stream FROM streams WHERE stream = ANY($1) AND NOT closed"
        live = {row["stream"] for row in await self._platform.database.fetch(query, keys)}
        return tuple(id for id, key in zip(run_ids, keys, strict=True) if key not in live)
