"""The rules of `ask` and `wait` steps, which wait for an answer, a time or an event.

These steps hold no process. A run takes each event at most once, whether the event came before the
step began or after.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from pydantic import TypeAdapter, ValidationError

from relay_domain.runs import values
from relay_domain.runs.decide import endings
from relay_domain.runs.state import Run
from relay_flows.references import ABSENT, look_up
from relay_flows.templates import render_step_template
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.decider import WorkDeferred
from relay_proto.errors import InvalidAnswer, NotAsking
from relay_proto.events.patterns import MAX_VALUE_CHARACTERS, as_text, values_match
from relay_proto.faults import Fault, did_you_mean, faults_of
from relay_proto.fields import From
from relay_proto.limits import KIB
from relay_proto.runs.commands import AnswerStep, EventOfferResult, OfferEvent
from relay_proto.runs.events import (
    StepAnswered,
    StepAsked,
    StepAwaitingEvent,
    StepEventMatched,
    StepWaiting,
)
from relay_proto.runs.failures import Failure, FailureCode, StepFailureError
from relay_proto.runs.flow import AskStep, WaitStep
from relay_proto.runs.step_options import Question, Questions
from relay_proto.streams import Event

MAX_MESSAGE_CHARACTERS = 16_000
MAX_QUESTIONS_BYTES = 128 * KIB
"""The most that a step's questions may take, so that they fit in one event with the message."""

_QUESTIONS = TypeAdapter[tuple[Question, ...]](Questions)


def ask(run: Run, id: str, step: AskStep, now: datetime) -> Event:
    """Open a step's questions. With an empty list of questions, the step succeeds at once."""
    seen = values.parse_with_input(run, values.contents_used_by(run, id))
    questions = (
        _look_up_questions(step.questions, seen)
        if isinstance(step.questions, From)
        else step.questions
    )
    if not questions:
        return values.end_with_output(run, id, step, b"{}")
    if len(_QUESTIONS.dump_json(questions)) > MAX_QUESTIONS_BYTES:
        raise StepFailureError(
            "Its questions take over 128 KiB. Shorten them.", FailureCode.LIMIT_EXCEEDED
        )
    message = jsontext.clean(render_step_template(step.message or "", step.context_from, seen))
    if len(message) > MAX_MESSAGE_CHARACTERS:
        message = f"{message[:MAX_MESSAGE_CHARACTERS]}\n[... the rest is left out ...]"
    until = now + timedelta(seconds=step.timeout) if step.timeout else None
    return StepAsked(step=id, message=message or None, questions=questions, until=until)


def _look_up_questions(source: From, seen: Mapping[str, Any]) -> tuple[Question, ...]:
    found = look_up("questions", source, seen)
    try:
        return () if found is ABSENT else _QUESTIONS.validate_json(jsontext.dump(found))
    except ValidationError as error:
        faults = faults_of(error, source.reference, Question.model_fields)
        listed = "".join(f"\n  - {fault}" for fault in faults)
        message = f"{source.reference} is not a list of questions:{listed}"
        raise StepFailureError(message, FailureCode.INVALID_VALUE) from None


def start_timer(id: str, step: WaitStep, now: datetime) -> Event:
    """Begin a wait for time to pass. It ends at `seconds` or `timeout`, whichever is first."""
    seconds = min(limit for limit in (step.seconds, step.timeout) if limit is not None)
    return StepWaiting(step=id, until=now + timedelta(seconds=seconds))


def end_at_deadline(run: Run, id: str, step: AskStep | WaitStep) -> Event:
    """End a step whose deadline has come: a timer succeeds, and a timeout raises its failure."""
    if isinstance(step, AskStep):
        raise StepFailureError(f"Nobody answered in {step.timeout:g} s.", FailureCode.TIMEOUT)
    if step.timeout and step.timeout < (step.seconds or 0):
        raise StepFailureError(
            f"It waited past its timeout of {step.timeout:g} s.", FailureCode.TIMEOUT
        )
    return values.end_with_output(run, id, step, b"null")


def answer_questions(run: Run, command: AnswerStep, now: datetime) -> list[Event]:
    """End an `ask` with the given answers, or raise and leave the questions open."""
    id = choose_ask(run.asking, command.step)
    deadline = run.steps[id].deadline
    if deadline and deadline <= now:  # The wake-up that times the step out may be late.
        raise NotAsking(f"The time to answer {id!r} has run out. See `relay show`.")
    step = run.flow.step(id)
    given = _parse_answers(command.answers)
    assert isinstance(step, AskStep)
    questions = run.asking[id].questions
    answers = {
        question.id: question.default if given.get(question.id) is None else given[question.id]
        for question in questions
    }
    json = jsontext.dump(answers).encode()
    try:
        faults = list(_answer_faults(questions, given)) or values.step_output_faults(
            run, id, step, json, "answers"
        )
    except StepFailureError as failed:
        message = f"The answers cannot be checked, so {id!r} is still open. {failed}"
        raise InvalidAnswer(message) from None
    if faults:
        raise InvalidAnswer(f"The answers do not fit, so {id!r} is still open:", faults)
    return [
        StepAnswered(step=id, answers=Content.of(json)),
        values.end_with_unchecked_output(id, step, json),
    ]


def _parse_answers(answers: Content) -> dict[str, Any]:
    with suppress(ValueError):
        given = jsontext.parse(answers.data.decode())
        if isinstance(given, dict):
            return given
    fault = Fault(
        path="answers", message="Give a JSON object, with the questions' ids as its keys."
    )
    raise InvalidAnswer("The answers cannot be read:", [fault])


def choose_ask(open_steps: Collection[str], named: str | None) -> str:
    """Return the open step that an answer is for: the named step, or the only open one."""
    if named in open_steps or (named is None and len(open_steps) == 1):
        return named or next(iter(open_steps))
    if not open_steps:
        raise NotAsking(
            "No question is open. It may have been answered already, or have timed out or been "
            "cancelled. See `relay show`."
        )
    listed = ", ".join(islice(open_steps, 10))
    if len(open_steps) > 10:
        listed += ", …"
    problem = f"{named!r} is not waiting for an answer" if named else "Several steps are asking"
    raise NotAsking(f"{problem}. Name one of these with `step`, or --step: {listed}.")


def _answer_faults(questions: Sequence[Question], given: Mapping[str, Any]) -> Iterator[Fault]:
    known = [question.id for question in questions]
    for question in questions:
        answer = given.get(question.id)
        if answer is None and question.default is not None:
            continue
        if problem := question.problem(answer):
            missing = "It has no default. " if answer is None else ""
            yield Fault(path=f"answers.{question.id}", message=missing + problem)
    for name in [name for name in given if name not in known][:20]:
        message = f"There is no such question.{did_you_mean(name[:80], known)}"
        yield Fault(path=f"answers.{name[:80]}", message=message)


def start_listening(run: Run, id: str, step: WaitStep, now: datetime) -> Event:
    """Begin a wait for an event, with the references in `match` resolved to text."""
    seen = values.parse_with_input(run, values.contents_used_by(run, id))
    match = {}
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
    return StepAwaitingEvent(step=id, event=str(step.event), match=match, until=until)


def take_event(run: Run, offer: OfferEvent) -> list[Event]:
    """Give an event to the first offered step that it matches, unless the run has used it."""
    if run.stop or offer.key in run.heard:
        return []
    for id in offer.steps:
        wait = _open_wait(run, id, offer)
        event = offer.event.value
        if wait and event["type"] == wait.event and values_match(wait.match, event):
            try:
                return [StepEventMatched(step=id, key=offer.key), *_end_with_event(run, id, offer)]
            except WorkDeferred:  # Events reach all runs through one reader, which must not wait.
                return [
                    StepEventMatched(step=id, key=offer.key, unchecked=Content.of(offer.event.data))
                ]
    return []


def time_out_earliest(run: Run) -> list[Event]:
    """Fail the wait for an event whose timeout is the earliest."""
    id = run.listening_until[0][1]
    step = run.flow.step(id)
    assert isinstance(step, WaitStep)
    message = f"No fitting {step.event!r} came in {step.timeout:g} s."
    return endings.fail_step(run, id, Failure(code=FailureCode.TIMEOUT, message=message))


def offer_outcome(run: Run, offer: OfferEvent) -> EventOfferResult:
    """Report whether the run took an offered event, and which offered steps still wait."""
    unheard = tuple(id for id in offer.steps if _open_wait(run, id, offer))
    return EventOfferResult(taken=offer.key in run.heard, unheard=unheard)


def _open_wait(run: Run, id: str, offer: OfferEvent) -> StepAwaitingEvent | None:
    """Return the step's wait if it was open when the event was stored.

    The time of the offer does not count, so a downtime cannot make an event late.
    """
    wait = run.listening.get(id)
    return None if wait and wait.until and wait.until < offer.received_at else wait


def _end_with_event(run: Run, id: str, offer: OfferEvent) -> list[Event]:
    step = run.flow.step(id)
    assert isinstance(step, WaitStep)
    try:
        return [values.end_with_output(run, id, step, offer.event.data)]
    except StepFailureError as failed:
        return endings.fail_step(run, id, failed.failure)
