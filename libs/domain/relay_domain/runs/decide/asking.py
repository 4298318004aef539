"""The steps that hold no process while they wait: for an answer, or for time to pass."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from pydantic import TypeAdapter, ValidationError

from relay_domain.runs import values
from relay_domain.runs.state import Run
from relay_flows import prompts
from relay_flows.references import ABSENT, look_up
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import Fault, InvalidAnswer, NotAsking, did_you_mean, faults_of
from relay_proto.fields import From
from relay_proto.limits import KIB
from relay_proto.runs.commands import AnswerStep
from relay_proto.runs.events import StepAnswered, StepAsked, StepWaiting
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import AskStep, WaitStep
from relay_proto.runs.step_options import Question, Questions
from relay_proto.streams import Event

MAX_MESSAGE_CHARACTERS = 16_000
MAX_QUESTIONS_BYTES = 128 * KIB
"""With the message, they must fit in one event."""

_QUESTIONS = TypeAdapter[tuple[Question, ...]](Questions)


def ask(run: Run, id: str, step: AskStep, now: datetime) -> Event:
    seen = values.parsed(run, values.used_by(run, id))
    questions = (
        _look_up(step.questions, seen) if isinstance(step.questions, From) else step.questions
    )
    if not questions:
        return values.succeeded_with(run, id, step, b"{}")
    if len(_QUESTIONS.dump_json(questions)) > MAX_QUESTIONS_BYTES:
        raise StepFailureError(
            "Its questions take over 128 KiB. Shorten them.", FailureCode.LIMIT_EXCEEDED
        )
    message = jsontext.clean(prompts.fill(step.message or "", step.context_from, seen))
    if len(message) > MAX_MESSAGE_CHARACTERS:
        message = f"{message[:MAX_MESSAGE_CHARACTERS]}\n[... the rest is left out ...]"
    until = now + timedelta(seconds=step.timeout) if step.timeout else None
    return StepAsked(step=id, message=message or None, questions=questions, until=until)


def _look_up(source: From, seen: Mapping[str, Any]) -> tuple[Question, ...]:
    found = look_up("questions", source, seen)
    try:
        return () if found is ABSENT else _QUESTIONS.validate_json(jsontext.dump(found))
    except ValidationError as error:
        faults = faults_of(error, source.reference, Question.model_fields)
        listed = "".join(f"\n  - {fault}" for fault in faults)
        message = f"{source.reference} is not a list of questions:{listed}"
        raise StepFailureError(message, FailureCode.INVALID_VALUE) from None


def wait(id: str, step: WaitStep, now: datetime) -> Event:
    seconds = min(limit for limit in (step.seconds, step.timeout) if limit is not None)
    return StepWaiting(step=id, until=now + timedelta(seconds=seconds))


def time_is_up(run: Run, id: str, step: AskStep | WaitStep) -> Event:
    if isinstance(step, AskStep):
        raise StepFailureError(f"Nobody answered in {step.timeout:g} s.", FailureCode.TIMEOUT)
    if step.timeout and step.timeout < (step.seconds or 0):
        raise StepFailureError(
            f"It waited past its timeout of {step.timeout:g} s.", FailureCode.TIMEOUT
        )
    return values.succeeded_with(run, id, step, b"null")


def answer(run: Run, command: AnswerStep, now: datetime) -> list[Event]:
    id = choose_ask(run.asking, command.step)
    if (deadline := run.steps[id].deadline) and deadline <= now:  # Its wake-up may be late.
        raise NotAsking(f"The time to answer {id!r} has run out. See `relay show`.")
    step, given = run.flow.step(id), _as_object(command.answers)
    assert isinstance(step, AskStep)
    questions = run.asking[id].questions
    answers = {q.id: q.default if given.get(q.id) is None else given[q.id] for q in questions}
    json = jsontext.dump(answers).encode()
    try:
        faults = list(_faults(questions, given)) or values.faults_in(run, id, step, json, "answers")
    except StepFailureError as failed:
        message = f"The answers cannot be checked, so {id!r} is still open. {failed}"
        raise InvalidAnswer(message) from None
    if faults:
        raise InvalidAnswer(f"The answers do not fit, so {id!r} is still open:", faults)
    return [
        StepAnswered(step=id, answers=Content.of(json)),
        values.unchecked_output(id, step, json),
    ]


def _as_object(answers: Content) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(given := jsontext.parse(answers.data.decode()), dict):
            return given
    fault = Fault(
        path="answers", message="Give a JSON object, with the questions' ids as its keys."
    )
    raise InvalidAnswer("The answers cannot be read:", [fault])


def choose_ask(open_steps: Collection[str], named: str | None) -> str:
    if named in open_steps or (named is None and len(open_steps) == 1):
        return named or next(iter(open_steps))
    if not open_steps:
        raise NotAsking(
            "No question is open. It may have been answered already, or have timed out or been "
            "cancelled. See `relay show`."
        )
    listed = ", ".join(islice(open_steps, 10)) + ", …" * (len(open_steps) > 10)
    problem = f"{named!r} is not waiting for an answer" if named else "Several steps are asking"
    raise NotAsking(f"{problem}. Name one of these with `step`, or --step: {listed}.")


def _faults(questions: Sequence[Question], given: Mapping[str, Any]) -> Iterator[Fault]:
    known = [question.id for question in questions]
    for question in questions:
        answer = given.get(question.id)
        if answer is None and question.default is not None:
            continue
        if problem := question.problem(answer):
            missing = "It has no default. " * (answer is None)
            yield Fault(path=f"answers.{question.id}", message=missing + problem)
    for name in [name for name in given if name not in known][:20]:
        message = f"There is no such question.{did_you_mean(name[:80], known)}"
        yield Fault(path=f"answers.{name[:80]}", message=message)
