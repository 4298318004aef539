"""The details of the step that is selected on the page of a run: its prompt, output and handoff."""

import shlex
from contextlib import suppress
from typing import NamedTuple

from relay_domain.runs import values
from relay_domain.runs.state import Attempt, Run
from relay_flows.templates import render_with_context
from relay_gateway.calls import Call
from relay_gateway.console.formatting import EXCERPT_BYTES, Excerpt, format_output, json_excerpt
from relay_proto.errors import Unavailable
from relay_proto.runs.commands import ReadOutput
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import AgentStep, CommandStep, PromptStep, Step

_PAST_THE_END = 2**62
"""A read at this offset returns no output, only how much there is."""


class StepDetails(NamedTuple):
    """What `run/step.html` shows of a step."""

    spec: Step
    command: Excerpt | None
    prompt: Excerpt | None
    attempt: Attempt | None
    output: Excerpt | None
    """The end of the attempt's output."""
    handoff: Excerpt | None


async def load_step_details(
    call: Call, run: Run, step_id: str, attempt_number: int | None, is_replay: bool
) -> StepDetails:
    """Load a step's details, with the attempt of that number, or else with its last attempt."""
    spec = run.flow.step(step_id)
    state = run.steps[step_id]
    attempts = [attempt for attempt in state.attempts if attempt.number == attempt_number]
    attempts = attempts or state.attempts
    attempt = attempts[-1] if attempts else None
    handoff = state.ending.handoff if state.ending else None
    return StepDetails(
        spec=spec,
        command=Excerpt.of(shlex.join(spec.run)) if isinstance(spec, CommandStep) else None,
        prompt=await _render_prompt(call, run, step_id),
        attempt=attempt,
        output=await _read_output(call, run, step_id, attempt, is_replay) if attempt else None,
        handoff=await json_excerpt(call, handoff) if handoff else None,
    )


async def _render_prompt(call: Call, run: Run, step_id: str) -> Excerpt | None:
    """Render a prompt again, since none is stored. Until the step starts, return its template."""
    spec = run.flow.step(step_id)
    if not isinstance(spec, PromptStep | AgentStep):
        return None
    text = (spec.prompt if isinstance(spec, PromptStep) else spec.task) or ""
    if run.steps[step_id].attempts:
        used = values.contents_used_by(run, step_id)
        await call.platform.stores.attach(call.workspace, [run.started.input, *used.values()])
        with suppress(StepFailureError):
            text = render_with_context(text, spec.context_from, values.parse_with_input(run, used))
    return Excerpt.of(text) if text else None


async def _read_output(
    call: Call, run: Run, step_id: str, attempt: Attempt, is_replay: bool
) -> Excerpt | None:
    """Read the end of an attempt's output: from the log, or from its spawner while it runs."""
    if attempt.report and attempt.report.output:
        data = await call.platform.blobs.read(call.workspace, attempt.report.output.content)
        return Excerpt(format_output(data[-EXCERPT_BYTES:]), is_whole=len(data) <= EXCERPT_BYTES)
    if attempt.status != "running" or is_replay:
        return None
    query = ReadOutput(
        run_id=run.started.run_id, step=step_id, attempt=attempt.number, offset=_PAST_THE_END
    )
    try:
        size = (await call.ask(query, call.workspace, attempt.node)).next_offset
        offset = max(size - EXCERPT_BYTES, 0)
        query = query.model_copy(update={"offset": offset})
        data = (await call.ask(query, call.workspace, attempt.node)).data
    except Unavailable:  # The attempt has only just started, or has ended meanwhile.
        return None
    return Excerpt(format_output(data[-EXCERPT_BYTES:]), is_whole=offset == 0)
