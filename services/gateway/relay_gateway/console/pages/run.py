"""One run, as it is or as it was."""

import json
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt
from starlette.responses import Response

from relay.runs import narration
from relay_domain.runs.state import Run
from relay_gateway.console.fields import question_fields, read_fields
from relay_gateway.console.formatting import Excerpt, json_excerpt, paginate, pretty
from relay_gateway.console.forms import checked, filled
from relay_gateway.console.page import Page, go_to
from relay_gateway.console.pages.run_outline import Outline
from relay_gateway.console.pages.step import step_details
from relay_gateway.console.run_states import run_states
from relay_gateway.console.visit import PageRequest
from relay_gateway.runs.routes import answer_run, cancel_run, fork_run, resume_run
from relay_proto.model import Model
from relay_proto.runs.requests import AnswerRequest, ForkRequest, ResumeRequest
from relay_proto.runs.values import RUN, StepStatus
from relay_proto.runs.views import StartAnswer
from relay_proto.streams import Stream

ASKS, HANDOFFS, ARTIFACTS = 5, 10, 20


class View(Model):
    at: Annotated[int, Field(ge=1)] | None = None
    step: str | None = None
    attempt: int | None = None
    only: StepStatus | None = None
    # Where each paged part begins.
    nodes: NonNegativeInt | None = None
    rows: NonNegativeInt | None = None
    bodies: NonNegativeInt = 0
    handoffs: NonNegativeInt = 0
    artifacts: NonNegativeInt = 0


async def show(visit: PageRequest) -> Response:
    asked = visit.asked(View)
    stream, newest, _ = await visit.find(RUN, visit.named("id"))
    visit.require_here(stream)
    at = asked.at if asked.at and asked.at < newest else None
    states = run_states(visit.platform)
    run = await (states.at(stream, at) if at else states.now(stream))
    selected = asked.step if asked.step in run.steps else None
    asking = sorted(run.asking.values(), key=lambda ask: ask.step != selected)
    return await visit.show(
        "run.html",
        asked=asked,
        stream=stream,
        run=run,
        at=at,
        newest=max(newest, run.version),
        outline=Outline(run, selected, run.updated_at if at else datetime.now(UTC)),
        asks=[(ask, question_fields(ask.questions)) for ask in islice(asking, ASKS)],
        waits=list(islice(run.listening.values(), ASKS)),
        event=await _event(visit, stream, at) if at else None,
        details=await step_details(visit, run, selected, asked.attempt, at) if selected else None,
        results=None if selected else await _results(visit, run, asked),
    )


async def answer(visit: PageRequest) -> None:
    """It is sent even if the question has closed: only the orchestrator can tell a repeat."""
    stream, step = (await visit.find(RUN, visit.named("id"))).stream, visit.posted.get("step", "")
    ask = (await run_states(visit.platform).now(stream)).asking.get(step)
    answers = read_fields(question_fields(ask.questions if ask else ()), visit.posted)
    await answer_run(stream.id, visit, checked(AnswerRequest, {"step": step, "answers": answers}))


async def cancel(visit: PageRequest) -> None:
    await cancel_run(visit.named("id"), visit)


async def resume(visit: PageRequest) -> None:
    request = checked(ResumeRequest, filled(visit.posted, "max_budget_usd"))
    await resume_run(visit.named("id"), visit, request)


async def fork(visit: PageRequest) -> Response:
    request = checked(ForkRequest, filled(visit.posted, "from"))
    return go_to_run(visit, await fork_run(visit.named("id"), visit, request))


def go_to_run(visit: PageRequest, started: Response) -> Response:
    return go_to(visit.url("runs", StartAnswer.model_validate_json(bytes(started.body)).run_id))


async def _event(visit: PageRequest, stream: Stream, version: int) -> dict[str, Any]:
    [recorded] = await visit.platform.log.read_stream(stream.key, version - 1, limit=1)
    data = Excerpt.of(pretty(json.loads(recorded.data)))
    event = recorded.event()
    line = narration.describe_event(event)
    words = f"{line.step} {line.text}" if line else getattr(event, "step", "")
    return {"type": recorded.type, "time": recorded.time, "words": words, "data": data}


async def _results(visit: PageRequest, run: Run, asked: View) -> dict[str, Any]:
    handoffs = paginate(list(run.scopes[""].handoffs.items()), HANDOFFS, asked.handoffs)
    return {
        "input": await json_excerpt(visit, run.started.input),
        "handoffs": handoffs,
        "values": {name: await json_excerpt(visit, value) for name, value in handoffs.shown},
        "artifacts": paginate(list(run.artifacts.items()), ARTIFACTS, asked.artifacts),
    }


PAGE = Page("runs/{id}", show, {"answer": answer, "cancel": cancel, "resume": resume, "fork": fork})
