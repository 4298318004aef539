"""A `wait` for an event. A run takes each event once, whether it came before the step or after."""

from datetime import datetime, timedelta

from relay_domain.runs import values
from relay_domain.runs.decide import endings
from relay_domain.runs.state import Run
from relay_flows.references import ABSENT, look_up
from relay_proto.content import Content
from relay_proto.deferred import Deferred
from relay_proto.events.patterns import MAX_VALUE_CHARACTERS, as_text, values_fit
from relay_proto.fields import From
from relay_proto.runs.commands import Heard, OfferEvent
from relay_proto.runs.events import StepHeard, StepListening
from relay_proto.runs.failures import Failure, FailureCode, StepFailureError
from relay_proto.runs.flow import WaitStep
from relay_proto.streams import Event


def listen(run: Run, id: str, step: WaitStep, now: datetime) -> Event:
    seen, match = values.parsed(run, values.used_by(run, id)), {}
    for path, given in step.match.items():
        value = look_up(f"match.{path}", given, seen) if isinstance(given, From) else given
        if value is not ABSENT:
            match[path] = as_text(value)
        if len(match.get(path, "")) > MAX_VALUE_CHARACTERS:
            raise StepFailureError(
                f"match.{path} has over {MAX_VALUE_CHARACTERS:,} characters. Match on an id.",
                FailureCode.INVALID_VALUE,
            )
    until = now + timedelta(seconds=step.timeout) if step.timeout else None
    return StepListening(step=id, event=str(step.event), match=match, until=until)


def hear(run: Run, offer: OfferEvent) -> list[Event]:
    if run.stop or offer.key in run.heard:
        return []
    for id in offer.steps:
        wait, event = _still_open(run, id, offer), offer.event.value
        if wait and event["type"] == wait.event and values_fit(wait.match, event):
            try:
                return [StepHeard(step=id, key=offer.key), *_end(run, id, offer)]
            except Deferred:  # Events reach all runs through one reader, which must not wait.
                return [StepHeard(step=id, key=offer.key, unchecked=Content.of(offer.event.data))]
    return []


def time_out_first(run: Run) -> list[Event]:
    id = run.listening_until[0][1]
    step = run.flow.step(id)
    assert isinstance(step, WaitStep)
    message = f"No fitting {step.event!r} came in {step.timeout:g} s."
    return endings.fail(run, id, Failure(code=FailureCode.TIMEOUT, message=message))


def outcome(run: Run, offer: OfferEvent) -> Heard:
    unheard = tuple(id for id in offer.steps if _still_open(run, id, offer))
    return Heard(taken=offer.key in run.heard, unheard=unheard)


def _still_open(run: Run, id: str, offer: OfferEvent) -> StepListening | None:
    """What counts is when the event was stored, and not when the run is told of it."""
    wait = run.listening.get(id)
    return None if wait and wait.until and wait.until < offer.received_at else wait


def _end(run: Run, id: str, offer: OfferEvent) -> list[Event]:
    step = run.flow.step(id)
    assert isinstance(step, WaitStep)
    try:
        return [values.succeeded_with(run, id, step, offer.event.data)]
    except StepFailureError as failed:
        return endings.fail(run, id, failed.failure)
