"""Runs the validators of a flow's Pydantic types, for an attempt or for a spawner's request."""

from relay_flows.schemas.validators import validators_of, verdict
from relay_harness.steps.attempts.context import Job
from relay_harness.steps.attempts.flow_process import FlowProcess
from relay_host.git.repository import without_redirects
from relay_host.processes.deadline import Deadline
from relay_proto.errors import Fault
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import WorkStep
from relay_proto.runs.validators import VALIDATOR_SECONDS, RunValidators, Validated, Validators


async def validate_in_child(process: FlowProcess, request: RunValidators) -> Validated:
    try:
        async with Deadline(VALIDATOR_SECONDS):
            return await process.ask(request)
    except TimeoutError:
        problem = f"Importing the flow and running its validators took over {VALIDATOR_SECONDS} s."
        return Validated(problem=f"{problem} Move slow checks to a script step.")
    except StepFailureError as failed:
        return Validated(problem=failed.failure.message)


def validators_for(step: WorkStep, job: Job) -> Validators | None:
    """Name the validators of the step's output, to be run where the step runs."""
    task = job.assignment
    place = {"cwd": str(job.cwd(step)), "pool": step.pool or task.options.pool}
    options = task.options.model_copy(update=place)
    spec = job.bench.flow.spec
    return validators_of(spec, task.step, task.run_id, task.bundle, options, task.env_source)


async def require_validators(step: WorkStep, job: Job) -> None:
    """Fail the step before it costs anything, if its validators cannot be imported on this host."""
    if (validators := validators_for(step, job)) and not job.bench.flow_imports:
        if problem := (await _validate(step, job, RunValidators(validators=validators))).problem:
            raise StepFailureError(problem, FailureCode.INVALID_VALUE)
        job.bench.flow_imports = True


async def validator_faults(step: WorkStep, job: Job, value_json: str) -> list[Fault]:
    if not (validators := validators_for(step, job)):
        return []
    request = RunValidators(validators=validators, value=value_json)
    return verdict(await _validate(step, job, request), "$")


async def _validate(step: WorkStep, job: Job, request: RunValidators) -> Validated:
    if job.validate_in_process:
        return await job.validate_in_process(request)
    inherited = without_redirects(job.bench.env) if job.worktree else job.bench.env
    process = FlowProcess(
        code=request.validators.code,
        flow_dir=await job.bench.flow_dir(),
        launcher=job.launcher,
        cwd=job.cwd(step),
        env=inherited | job.step_env(step),
        transcript=job.transcript,
    )
    return await validate_in_child(process, request)
