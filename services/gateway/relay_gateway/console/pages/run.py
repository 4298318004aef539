"""The page of one run, as it is now or as it was after any of its events.

The run is read straight from the log, so the page is right whatever other service is down.
"""

import json
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt
from starlette.responses import Response

from relay.runs import narration
from relay_domain.runs.decide import RunDecider, require_run
from relay_domain.runs.state import Run
from relay_gateway.console.fields import question_fields, read_fields
from relay_gateway.console.formatting import Excerpt, format_json, json_excerpt, paginate
from relay_gateway.console.forms import filled_fields, validate_form
from relay_gateway.console.page import Page, PageRequest, redirect_to
from relay_gateway.console.pages.run_outline import RunOutline
from relay_gateway.console.pages.step_details import load_step_details
from relay_gateway.runs import actions
from relay_platform.log.runtime import Runtime
from relay_platform.service.platform import Platform
from relay_proto.model import Model
from relay_proto.runs.requests import AnswerRequest, ForkRequest, ResumeRequest
from relay_proto.runs.values import RUN, StepStatus
from relay_proto.streams import Stream

WAITING_STEPS_SHOWN = 5
HANDOFFS_PER_PAGE = 10
ARTIFACTS_PER_PAGE = 20


class _RunQuery(Model):
    at: Annotated[int, Field(ge=1)] | None = None
    """The version to replay the run to."""
    step: str | None = None
    attempt: int | None = None
    only: StepStatus | None = None
    # Where each paged part of the page begins.
    nodes: NonNegativeInt | None = None
    rows: NonNegativeInt | None = None
    bodies: NonNegativeInt = 0
    handoffs: NonNegativeInt = 0
    artifacts: NonNegativeInt = 0


class _RunReader:
    """Folds runs from the log. Only the console does so, with a runtime and a cache of its own."""

    def __init__(self, platform: Platform) -> None:
        self._runtime = Runtime([RunDecider()], platform.stores)
        self._last_replay: dict[tuple[Stream, int], Run] = {}

    async def read_current(self, stream: Stream) -> Run:
        return await self._runtime.read(stream, require_run)

    async def read_at(self, stream: Stream, version: int) -> Run:
        """Replay a run from its first event. The last replay is kept for the page's redraws."""
        run = self._last_replay.get((stream, version))
        if not run:
            run = await self._runtime.read(stream, require_run, version)
            self._last_replay = {(stream, version): run}
        return run


@cache
def _run_reader(platform: Platform) -> _RunReader:
    return _RunReader(platform)


async def show_run(request: PageRequest) -> Response:
    """Show a run's graph and timeline, with the selected step or else the run's results."""
    query = request.parse_query(_RunQuery)
    stream, newest, _ = await request.find_stream(RUN, request.path_parameter("id"))
    request.require_in_workspace(stream)
    at = query.at if query.at and query.at < newest else None
    reader = _run_reader(request.platform)
    run = await reader.read_at(stream, at) if at else await reader.read_current(stream)
    selected = query.step if query.step in run.steps else None
    # The selected step's questions come first, so that they are always among those shown.
    asks = sorted(run.asking.values(), key=lambda ask: ask.step != selected)
    return await request.render(
        "run.html",
        query=query,
        stream=stream,
        run=run,
        at=at,
        newest=max(newest, run.version),
        outline=RunOutline(run, selected, run.updated_at if at else datetime.now(UTC)),
        asks=[(ask, question_fields(ask.questions)) for ask in asks[:WAITING_STEPS_SHOWN]],
        waits=list(islice(run.listening.values(), WAITING_STEPS_SHOWN)),
        event=await _describe_event(request, stream, at) if at else None,
        details=(
            await load_step_details(request, run, selected, query.attempt, is_replay=bool(at))
            if selected
            else None
        ),
        results=None if selected else await _describe_results(request, run, query),
    )


async def answer(request: PageRequest) -> None:
    """Answer an `ask` step, even if it has closed: only the orchestrator can tell a repeat."""
    stream = await actions.find_run(request, request.path_parameter("id"))
    step = request.posted.get("step", "")
    run = await _run_reader(request.platform).read_current(stream)
    ask = run.asking.get(step)
    answers = read_fields(question_fields(ask.questions if ask else ()), request.posted)
    body = validate_form(AnswerRequest, {"step": step, "answers": answers})
    await actions.answer_run(request, stream.id, body)


async def cancel(request: PageRequest) -> None:
    """Cancel the run."""
    await actions.cancel_run(request, request.path_parameter("id"))


async def resume(request: PageRequest) -> None:
    """Resume the run, with a new budget if the form has one."""
    body = validate_form(ResumeRequest, filled_fields(request.posted, "max_budget_usd"))
    await actions.resume_run(request, request.path_parameter("id"), body)


async def fork(request: PageRequest) -> Response:
    """Fork the run from a step, and go to the page of the fork."""
    body = validate_form(ForkRequest, filled_fields(request.posted, "from"))
    started = await actions.fork_run(request, request.path_parameter("id"), body)
    return redirect_to(request.url("runs", started.run_id))


async def _describe_event(request: PageRequest, stream: Stream, version: int) -> dict[str, Any]:
    """Describe the event at which a replay stands."""
    [recorded] = await request.platform.log.read_stream(stream.key, version - 1, limit=1)
    event = recorded.event()
    line = narration.describe_event(event)
    return {
        "type": recorded.type,
        "time": recorded.time,
        "summary": f"{line.step} {line.text}" if line else getattr(event, "step", ""),
        "data": Excerpt.of(format_json(json.loads(recorded.data))),
    }


async def _describe_results(request: PageRequest, run: Run, query: _RunQuery) -> dict[str, Any]:
    """Describe the run's input, and a page each of its top-level handoffs and its artifacts."""
    handoffs = paginate(list(run.scopes[""].handoffs.items()), HANDOFFS_PER_PAGE, query.handoffs)
    return {
        "input": await json_excerpt(request, run.started.input),
        "handoffs": handoffs,
        "values": {name: await json_excerpt(request, value) for name, value in handoffs.shown},
        "artifacts": paginate(list(run.artifacts.items()), ARTIFACTS_PER_PAGE, query.artifacts),
    }


PAGES = (
    Page(
        "runs/{id}", show_run, {"answer": answer, "cancel": cancel, "resume": resume, "fork": fork}
    ),
)
