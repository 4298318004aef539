"""Turns what a step wrote into its handoff and artifact.

The modules of all kinds of step use this. JSON must pass the step's schema and validators, and both
outputs have a limit on their size.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

from relay_domain.runs.replies import asks_for_text, json_in_reply, json_in_stdout
from relay_flows.schemas.json_schema import CHECK_SECONDS, CHECK_SECONDS_PER_MIB, json_faults
from relay_harness.steps.attempts.context import AttemptContext, StepOutputs
from relay_harness.steps.attempts.validators import validator_faults, validators_for
from relay_host.processes import workers
from relay_proto.content import Content
from relay_proto.decider import Computation
from relay_proto.fields import JsonSchema
from relay_proto.limits import KIB, MIB, limits
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import WorkStep

OutputKind = Literal["handoff", "artifact"]

MAX_IN_PROCESS_CHARACTERS = 32 * KIB
"""A longer text is parsed in a worker process, so that it cannot stall the event loop."""


async def json_from_reply(step: WorkStep, attempt: AttemptContext, text: str, cut_off: bool) -> str:
    """Return the checked JSON in a model's reply, or raise `StepFailureError`.

    `cut_off` says that the model ran out of tokens before it had finished.
    """
    extract_json = partial(json_in_reply, cut_off=cut_off)
    return await _checked_json(step, attempt, extract_json, text, "The reply")


async def json_from_stdout(step: WorkStep, attempt: AttemptContext, text: str) -> str:
    """Return the checked JSON in a command's stdout, or raise `StepFailureError`."""
    return await _checked_json(step, attempt, json_in_stdout, text, "Its stdout")


async def _checked_json(
    step: WorkStep,
    attempt: AttemptContext,
    extract_json: Callable[[str, JsonSchema | None], str],
    text: str,
    source: str,
) -> str:
    schema = step.output.json_schema
    run_id = attempt.assignment.run_id
    seconds = CHECK_SECONDS + CHECK_SECONDS_PER_MIB * len(text) / MIB
    extraction = Computation[str | None](extract_json, (text, schema), seconds, if_too_slow=None)
    is_short = len(text) <= MAX_IN_PROCESS_CHARACTERS
    json_text = extraction.run() if is_short else await workers.compute(run_id, extraction)
    if json_text is None:
        message = f"{source} took over {seconds:.0f} s to read. Write one JSON value, and no more."
        raise StepFailureError(message, FailureCode.HANDOFF_SCHEMA)
    faults = []
    if schema:
        check_formats = not validators_for(step, attempt)
        check = partial(json_faults, json_text, schema, "$", formats=check_formats)
        faults = await workers.evaluate(run_id, check)
    if not faults:
        faults = await validator_faults(step, attempt, json_text)
    if faults:
        listed = "".join(f"\n  - {fault}" for fault in faults)
        message = f"{source} does not fit the schema:{listed}"
        raise StepFailureError(message, FailureCode.HANDOFF_SCHEMA)
    return json_text


def build_outputs(step: WorkStep, raw: bytes, json_text: str | None) -> StepOutputs:
    """Build a step's handoff and artifact from what it wrote, and from the checked JSON in that.

    With a schema, the artifact is the JSON that passed it. Any other artifact is `raw` as it came.
    """
    handoff = None
    artifact = None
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
    """Return whether the step must produce JSON, because it has a handoff or a schema."""
    return bool(step.output.handoff) or step.output.json_schema is not None


def _within_limit(kind: OutputKind, data: bytes) -> bytes:
    check_size(kind, len(data))
    return data


def check_size(kind: OutputKind, size: int) -> None:
    """Raise `StepFailureError` if `size` is over the limit for that kind of output."""
    if size > getattr(limits(), f"{kind}_bytes"):
        raise StepFailureError(
            f"Its {kind} is over {limits().describe(f'{kind}_bytes')}. "
            "Write the data to a file, and pass on its path.",
            FailureCode.LIMIT_EXCEEDED,
        )
