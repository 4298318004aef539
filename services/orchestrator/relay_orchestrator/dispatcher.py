"""Tells spawners what a run's commit has made due: attempts to start, and attempts to stop.

A wake-up of the run sends everything again, which covers a crash right after a commit.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from relay_domain.runs.decide import budgets
from relay_domain.runs.state import Run
from relay_orchestrator import metrics
from relay_platform.bus.client import Bus
from relay_proto import subjects
from relay_proto.decider import Wake
from relay_proto.runs.commands import AttemptOffer, CancelRun, StopAttempt
from relay_proto.runs.events import StepQueued
from relay_proto.streams import Command, Event, Origin, Stream, new_id


class AttemptDispatcher:
    """Offers queued attempts on their pool's work queue, and stops unwanted attempts."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def after_commit(
        self, stream: Stream, run: Run, command: Command[Any], events: Sequence[Event]
    ) -> None:
        """Send the stops and the offers that follow from a commit."""
        metrics.record_commit(stream, run, events)
        if not run.cancelling:
            for id in budgets.steps_to_stop(run):
                await self._stop(stream, run, id)
        elif isinstance(command, CancelRun | Wake):
            for id in run.running:
                await self._stop(stream, run, id)
        if run.stop:
            return
        just_queued = [event.step for event in events if isinstance(event, StepQueued)]
        to_offer = run.queued if isinstance(command, Wake) else just_queued
        for id in to_offer:
            if id in run.queued:
                await self._offer(stream, run, id)

    async def _offer(self, stream: Stream, run: Run, id: str) -> None:
        offer = AttemptOffer(
            run_id=stream.id,
            step=id,
            attempt=len(run.steps[id].attempts) + 1,
            workspace=stream.workspace,
            traceparent=run.started.traceparent,
            depth=run.depth,
        )
        # JetStream drops a repeated offer for a while. After that, the run refuses a second claim.
        dedup_id = sha256(b"%d %b" % (run.epoch, offer.encode())).hexdigest()[:32]
        queue = subjects.queue_of(run.queued[id], nested=run.depth > 0)
        await self._bus.publish(subjects.work(queue), offer, {"Nats-Msg-Id": dedup_id})

    async def _stop(self, stream: Stream, run: Run, id: str) -> None:
        attempt = run.steps[id].attempts[-1]
        origin = Origin(id=new_id(), workspace=stream.workspace, actor="orchestrator")
        stop = StopAttempt(
            run_id=stream.id, step=id, attempt=attempt.number, over_budget=not run.cancelling
        )
        await self._bus.tell(origin, stop, attempt.node)
