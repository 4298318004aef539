"""The step that is selected on the page of a run."""

import shlex
from contextlib import suppress
from typing import NamedTuple

from relay_domain.runs import values
from relay_domain.runs.state import Attempt, Run
from relay_flows.templates import render_with_context
from relay_gateway.console.formatting import EXCERPT_BYTES, Excerpt, json_excerpt, printed
from relay_gateway.console.visit import PageRequest
from relay_proto.errors import Unavailable
from relay_proto.runs.commands import ReadOutput
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import AgentStep, CommandStep, PromptStep, Step

_PAST_THE_END = 2**62


class StepDetails(NamedTuple):
    spec: Step
    command: Excerpt | None
    prompt: Excerpt | None
    attempt: Attempt | None
    output: Excerpt | None
    """The end of it."""
    handoff: Excerpt | None


async def step_details(
    visit: PageRequest, run: Run, id: str, number: int | None, at: int | None
) -> StepDetails:
    """With the attempt of that number, or else the last. `at` is the version of a replay."""
    spec, state = run.flow.step(id), run.steps[id]
    attempts = [one for one in state.attempts if one.number == number] or state.attempts
    handoff = state.ending.handoff if state.ending else None
    return StepDetails(
        spec=spec,
        command=Excerpt.of(shlex.join(spec.run)) if isinstance(spec, CommandStep) else None,
        prompt=await _prompt(visit, run, id),
        attempt=attempts[-1] if attempts else None,
        output=await _output(visit, run, id, attempts[-1], at) if attempts else None,
        handoff=await json_excerpt(visit, handoff) if handoff else None,
    )


async def _prompt(visit: PageRequest, run: Run, id: str) -> Excerpt | None:
    """No prompt is stored, so it is rendered again. Until the step starts, it is the template."""
    if not isinstance(spec := run.flow.step(id), PromptStep | AgentStep):
        return None
    text = (spec.prompt if isinstance(spec, PromptStep) else spec.task) or ""
    if run.steps[id].attempts:
        used = values.contents_used_by(run, id)
        await visit.platform.stores.attach(visit.workspace, [run.started.input, *used.values()])
        with suppress(StepFailureError):
            text = render_with_context(text, spec.context_from, values.parse_with_input(run, used))
    return Excerpt.of(text) if text else None


async def _output(
    visit: PageRequest, run: Run, id: str, attempt: Attempt, at: int | None
) -> Excerpt | None:
    if attempt.report and (kept := attempt.report.output):
        data = await visit.platform.blobs.read(visit.workspace, kept.content)
        return Excerpt(printed(data[-EXCERPT_BYTES:]), is_whole=len(data) <= EXCERPT_BYTES)
    if attempt.status != "running" or at:
        return None
    query = ReadOutput(
        run_id=run.started.run_id, step=id, attempt=attempt.number, offset=_PAST_THE_END
    )
    with suppress(Unavailable):  # It has only just started, or has ended since.
        written = (await visit.ask(query, visit.workspace, attempt.node)).next_offset
        query = query.model_copy(update={"offset": max(written - EXCERPT_BYTES, 0)})
        data = (await visit.ask(query, visit.workspace, attempt.node)).data
        return Excerpt(printed(data[-EXCERPT_BYTES:]), is_whole=not query.offset)
    return None
