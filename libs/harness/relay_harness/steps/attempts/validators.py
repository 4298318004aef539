"""Runs the validators of a flow's Pydantic types, for an attempt or for a spawner's request."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from relay_flows.schemas.validators import NO_FOLDER_MESSAGE, validation_faults, validators_of
from relay_harness.steps.attempts.context import AttemptContext
from relay_harness.steps.attempts.transcript import AttemptTranscript
from relay_host.git.repository import without_git_redirects
from relay_host.processes.deadline import Deadline
from relay_host.processes.launcher import Launcher
from relay_proto.faults import Fault
from relay_proto.runs.commands import VALIDATOR_SECONDS, RunValidators, ValidationResult
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import FlowCode, WorkStep
from relay_proto.runs.values import ValidatorsRef
from relay_proto.streams import AnswerT, Command


@dataclass(frozen=True)
class FlowProcess:
    code: FlowCode
    flow_dir: Path
    launcher: Launcher
    cwd: Path
    env: Mapping[str, str]
    transcript: AttemptTranscript

    async def ask(self, request: Command[AnswerT]) -> AnswerT:
        """Return the child's answer, or raise `StepFailureError`. Cancelling ends the child."""
        if not self.code.file:
            raise StepFailureError(NO_FOLDER_MESSAGE)
        answer = bytearray()
        argv = [self._interpreter(), "-P", "-m", "relay.flow_process"]
        async with self.launcher.launch(
            [*argv, str(self.flow_dir / self.code.file)],
            cwd=self.cwd,
            env=self._environment(),
            stdin=request.encode(),
            on_stdout=answer.extend,
            on_stderr=self.transcript.write_stderr,
        ) as child:
            exit_code = await child.wait()
        try:
            # The last line, since the interpreter's start may print before the child can stop it.
            return request.answer_type().model_validate_json(answer.rpartition(b"\n")[2])
        except ValidationError:
            raise StepFailureError(
                f"The process that imports {self.code.file} exited with code {exit_code}, and gave "
                f"no answer. Its output ended:\n{self.transcript.last_lines()}"
            ) from None

    def _interpreter(self) -> str:
        """The caller's has the flow's packages. A run that has moved to another host lacks it."""
        callers = self.code.interpreter
        return callers if callers and os.access(callers, os.X_OK) else sys.executable

    def _environment(self) -> dict[str, str]:
        """Agents write in the working directory, so PYTHONPATH must not lead there."""
        entries = self.env.get("PYTHONPATH", "").split(os.pathsep)
        cwd = self.cwd.resolve()
        kept = [
            entry for entry in entries if entry.startswith("/") and Path(entry).resolve() != cwd
        ]
        return {**self.env, "PWD": str(self.cwd), "PYTHONPATH": os.pathsep.join(kept)}


async def validate_in_child(process: FlowProcess, request: RunValidators) -> ValidationResult:
    try:
        async with Deadline(VALIDATOR_SECONDS):
            return await process.ask(request)
    except TimeoutError:
        problem = f"Importing the flow and running its validators took over {VALIDATOR_SECONDS} s."
        return ValidationResult(problem=f"{problem} Move slow checks to a script step.")
    except StepFailureError as failed:
        return ValidationResult(problem=failed.failure.message)


def validators_for(step: WorkStep, job: AttemptContext) -> ValidatorsRef | None:
    """Name the validators of the step's output, to be run where the step runs."""
    task = job.assignment
    place = {"cwd": str(job.cwd(step)), "pool": step.pool or task.options.pool}
    options = task.options.model_copy(update=place)
    spec = job.run_context.flow.spec
    return validators_of(spec, task.step, task.run_id, task.bundle, options, task.env_source)


async def require_validators(step: WorkStep, job: AttemptContext) -> None:
    """Fail the step before it costs anything, if its validators cannot be imported on this host."""
    if (validators := validators_for(step, job)) and not job.run_context.flow_imports:
        if problem := (await _validate(step, job, RunValidators(validators=validators))).problem:
            raise StepFailureError(problem, FailureCode.INVALID_VALUE)
        job.run_context.flow_imports = True


async def validator_faults(step: WorkStep, job: AttemptContext, value_json: str) -> list[Fault]:
    if not (validators := validators_for(step, job)):
        return []
    request = RunValidators(validators=validators, value=value_json)
    return validation_faults(await _validate(step, job, request), "$")


async def _validate(
    step: WorkStep, job: AttemptContext, request: RunValidators
) -> ValidationResult:
    if job.validate_in_process:
        return await job.validate_in_process(request)
    inherited = without_git_redirects(job.run_context.env) if job.worktree else job.run_context.env
    process = FlowProcess(
        code=request.validators.code,
        flow_dir=await job.run_context.flow_dir(),
        launcher=job.launcher,
        cwd=job.cwd(step),
        env=inherited | job.step_env(step),
        transcript=job.transcript,
    )
    return await validate_in_child(process, request)
