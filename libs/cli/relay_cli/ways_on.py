"""What to do about a run that has failed.

A resume runs the run's own copy of the flow, on the same values, so it cannot mend everything.
"""

import shlex
from collections.abc import Iterator

from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.views import RunFacts, StepView


def ways_on(run: RunFacts) -> Iterator[str]:
    if not (error := run.error):
        yield from _after_a_handled_failure(run)
        return
    ways = ["resume"] if run.exit_code is None else []
    if error.step:
        step = run.steps[error.step]
        ways = ["logs"] * bool(step.attempts) + (_remedies(error, step) or ways)
    quoted = shlex.quote(error.step or "")
    lines = {
        "logs": f"See its output:       relay logs {run.run_id} {quoted}",
        "resume": f"Go on from there:     relay resume {run.run_id}",
        "pay": f"Go on from there:     relay resume {run.run_id} --max-budget-usd MORE",
        "edit": f"With an edited flow:  relay fork {run.run_id} --from {quoted} --flow FLOW",
        "input": f"With another input:   relay fork {run.run_id} --from {quoted} --input JSON",
    }
    yield from (lines[way] for way in ways)


def _after_a_handled_failure(run: RunFacts) -> Iterator[str]:
    """A run that succeeded cannot be resumed, so a fork is the way to try its failure again."""
    failed = run.failed_steps if run.status == "succeeded" else ()
    if ran := next((name for name in failed if run.steps[name].attempts), None):
        yield f"See its output:       relay logs {run.run_id} {shlex.quote(ran)}"
    if failed and (error := run.steps[failed[0]].error) and error.step:
        yield f"Try it again:         relay fork {run.run_id} --from {shlex.quote(error.step)}"


def _remedies(error: Failure, step: StepView) -> list[str]:
    """For the failures that a plain resume may meet again."""
    match error.code, error.reason:
        case FailureCode.BUDGET, "unknown-cost":
            return ["resume"]
        case FailureCode.BUDGET, "step":
            return ["resume" if step.status == "succeeded" else "edit"]
        case FailureCode.BUDGET, _:
            return ["pay"]
        case FailureCode.STEP_FAILED | FailureCode.HANDOFF_SCHEMA | FailureCode.TIMEOUT, _:
            return ["resume", "edit"]
        case FailureCode.PERMISSION_DENIED, _:
            return ["edit"]
        case FailureCode.AGENTS_RESOLUTION, "extends-not-found" | "frontmatter-parse-error":
            return ["resume", "edit"]
        case (
            FailureCode.AGENTS_RESOLUTION | FailureCode.MISSING_VALUE | FailureCode.INVALID_VALUE,
            _,
        ):
            return ["edit", "input"]
        case FailureCode.LIMIT_EXCEEDED, "map-output":
            return ["resume"]
        case FailureCode.LIMIT_EXCEEDED, _ if not step.attempts:
            return ["edit", "input"]
    return []
