"""Telling spawners what a commit has made due. A wake-up sends it all again."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from relay_domain.runs.decide import budgets
from relay_domain.runs.state import Run
from relay_orchestrator import metrics as milestones
from relay_platform.bus.client import Bus
from relay_proto import subjects
from relay_proto.decider import Wake
from relay_proto.runs.commands import AttemptOffer, CancelRun, StopAttempt
from relay_proto.runs.events import StepQueued
from relay_proto.streams import Command, Event, Origin, Stream, new_id


class AttemptDispatcher:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def after_commit(
        self, stream: Stream, run: Run, command: Command[Any], events: Sequence[Event]
    ) -> None:
        milestones.record_commit(stream, run, events)
        if run.cancelling and isinstance(command, CancelRun | Wake):
            for name in run.running:
                await self._stop(stream, run, name)
        elif not run.cancelling:
            for name in budgets.steps_to_stop(run):
                await self._stop(stream, run, name)
        if run.stop:
            return
        just_queued = [event.step for event in events if isinstance(event, StepQueued)]
        for name in run.queued if isinstance(command, Wake) else just_queued:
            if name in run.queued:
                await self._offer(stream, run, name)

    async def _offer(self, stream: Stream, run: Run, name: str) -> None:
        offer = AttemptOffer(
            run_id=stream.id,
            step=name,
            attempt=len(run.steps[name].attempts) + 1,
            workspace=stream.workspace,
            traceparent=run.started.traceparent,
            depth=run.depth,
        )
        # JetStream drops a repeat for a while, and the claim refuses one after that.
        once = sha256(b"%d %b" % (run.epoch, offer.encode())).hexdigest()[:32]
        queue = subjects.queue_of(run.queued[name], nested=run.depth > 0)
        await self._bus.publish(subjects.work(queue), offer, {"Nats-Msg-Id": once})

    async def _stop(self, stream: Stream, run: Run, name: str) -> None:
        attempt = run.steps[name].attempts[-1]
        origin = Origin(id=new_id(), workspace=stream.workspace, actor="orchestrator")
        stop = StopAttempt(
            run_id=stream.id, step=name, attempt=attempt.number, over_budget=not run.cancelling
        )
        await self._bus.tell(origin, stop, attempt.node)
