"""Turns what a step wrote into JSON that has passed its schema and its validators."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from relay_domain.runs.replies import asks_for_text, json_in_reply, json_in_stdout
from relay_flows.schemas.json_schema import CHECK_SECONDS, CHECK_SECONDS_PER_MIB, json_faults
from relay_harness.steps.attempts.context import AttemptContext
from relay_harness.steps.attempts.validators import validator_faults, validators_for
from relay_host.processes import workers
from relay_proto.content import Content
from relay_proto.decider import Computation
from relay_proto.fields import JsonSchema
from relay_proto.limits import KIB, MIB, limits
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import WorkStep

QUICK_CHARACTERS = 32 * KIB
"""A longer text is read in a worker process."""


async def json_from_reply(step: WorkStep, job: AttemptContext, text: str, cut_off: bool) -> str:
    read = partial(json_in_reply, cut_off=cut_off)
    return await _checked_json(step, job, read, text, "The reply")


async def json_from_stdout(step: WorkStep, job: AttemptContext, text: str) -> str:
    return await _checked_json(step, job, json_in_stdout, text, "Its stdout")


async def _checked_json(
    step: WorkStep,
    job: AttemptContext,
    read: Callable[[str, JsonSchema | None], str],
    text: str,
    source: str,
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


class StepOutputs(NamedTuple):
    handoff: Content | None = None
    artifact: Content | None = None
    exit_code: int | None = None


def build_outputs(step: WorkStep, raw: bytes, json_text: str | None) -> StepOutputs:
    """With a schema, the artifact is the JSON that passed it. Any other text stays as it came."""
    handoff = artifact = None
    if step.output.handoff and json_text is not None:
        handoff = Content.of(_within_limit("handoff", json_text.encode()))
    if step.output.artifact:
        schema = step.output.json_schema
        data = raw
        if schema is not None and json_text and not asks_for_text(schema):
            data = json_text.encode()
        artifact = Content.blob_of(_within_limit("artifact", data))
    return StepOutputs(handoff, artifact)


def wants_json(step: WorkStep) -> bool:
    return bool(step.output.handoff) or step.output.json_schema is not None


def _within_limit(kind: str, data: bytes) -> bytes:
    check_size(kind, len(data))
    return data


def check_size(kind: str, size: int) -> None:
    if size > getattr(limits(), f"{kind}_bytes"):
        raise StepFailureError(
            f"Its {kind} is over {limits().describe(f'{kind}_bytes')}. "
            "Write the data to a file, and pass on its path.",
            FailureCode.LIMIT_EXCEEDED,
        )
