"""Turns what a step wrote into JSON that has passed its schema and its validators."""

from collections.abc import Callable
from functools import partial

from relay_domain.runs.replies import json_in_reply, json_in_stdout
from relay_flows.schemas.json_schema import CHECK_SECONDS, CHECK_SECONDS_PER_MIB, json_faults
from relay_harness.steps.attempts.context import Job
from relay_harness.steps.attempts.validators import validator_faults, validators_for
from relay_host.processes import workers
from relay_proto.deferred import Computation
from relay_proto.limits import KIB, MIB
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import JsonSchema, WorkStep

QUICK_CHARACTERS = 32 * KIB
"""A longer text is read in a worker process."""


async def json_from_reply(step: WorkStep, job: Job, text: str, cut_off: bool) -> str:
    read = partial(json_in_reply, cut_off=cut_off)
    return await _checked_json(step, job, read, text, "The reply")


async def json_from_stdout(step: WorkStep, job: Job, text: str) -> str:
    return await _checked_json(step, job, json_in_stdout, text, "Its stdout")


async def _checked_json(
    step: WorkStep, job: Job, read: Callable[[str, JsonSchema | None], str], text: str, source: str
) -> str:
    schema, run_id = step.output.json_schema, job.assignment.run_id
    seconds = CHECK_SECONDS + CHECK_SECONDS_PER_MIB * len(text) / MIB
    reading = Computation[str | None](read, (text, schema), seconds, if_too_slow=None)
    is_short = len(text) <= QUICK_CHARACTERS
    json_text = reading.run() if is_short else await workers.compute(run_id, reading)
    if json_text is None:
        message = f"{source} took over {seconds:.0f} s to read. Write one JSON value, and no more."
        raise StepFailureError(message, FailureCode.HANDOFF_SCHEMA)
    faults = []
    if schema:
        check = partial(json_faults, json_text, schema, "$", formats=not validators_for(step, job))
        faults = await workers.evaluate(run_id, check)
    if faults := faults or await validator_faults(step, job, json_text):
        listed = "".join(f"\n  - {fault}" for fault in faults)
        message = f"{source} does not fit the schema:{listed}"
        raise StepFailureError(message, FailureCode.HANDOFF_SCHEMA)
    return json_text
