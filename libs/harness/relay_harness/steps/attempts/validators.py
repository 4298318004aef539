"""Runs the validators of a flow's Pydantic types, for an attempt or for a request to a spawner.

Validators are the user's own Python, which no service may import, so they run in a child process,
`relay.flow_process`. The child imports the flow from the run's copy of its folder, reads one
request from stdin, and writes the answer to stdout. What the flow prints comes on stderr.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from relay_flows.schemas.validators import NO_FOLDER_MESSAGE, validation_faults, validators_of
from relay_harness.steps.attempts.context import AttemptContext
from relay_harness.steps.attempts.transcript import AttemptTranscript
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
    """How to start the child process that imports a flow."""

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
            # Only the last line counts: Python's start-up may print before the child redirects it.
            return request.answer_type().model_validate_json(answer.rpartition(b"\n")[2])
        except ValidationError:
            raise StepFailureError(
                f"The process that imports {self.code.file} exited with code {exit_code}, and gave "
                f"no answer. Its output ended:\n{self.transcript.last_lines()}"
            ) from None

    def _interpreter(self) -> str:
        """Return the caller's Python, which has the flow's packages, if this host has it."""
        interpreter = self.code.interpreter
        return interpreter if interpreter and os.access(interpreter, os.X_OK) else sys.executable

    def _environment(self) -> dict[str, str]:
        """Return the environment, with no PYTHONPATH entry for the folder that agents write in."""
        entries = self.env.get("PYTHONPATH", "").split(os.pathsep)
        cwd = self.cwd.resolve()
        kept = [
            entry for entry in entries if entry.startswith("/") and Path(entry).resolve() != cwd
        ]
        return {**self.env, "PWD": str(self.cwd), "PYTHONPATH": os.pathsep.join(kept)}


async def validate_in_child(process: FlowProcess, request: RunValidators) -> ValidationResult:
    """Run validators in a child process. A crash or a timeout becomes the result's `problem`."""
    try:
        async with Deadline(VALIDATOR_SECONDS):
            return await process.ask(request)
    except TimeoutError:
        problem = f"Importing the flow and running its validators took over {VALIDATOR_SECONDS} s."
        return ValidationResult(problem=f"{problem} Move slow checks to a script step.")
    except StepFailureError as error:
        return ValidationResult(problem=error.failure.message)


def validators_for(step: WorkStep, attempt: AttemptContext) -> ValidatorsRef | None:
    """Return the validators of the step's output, set to run where the step runs, or None."""
    assignment = attempt.assignment
    placement = {"cwd": str(attempt.cwd(step)), "pool": step.pool or assignment.options.pool}
    options = assignment.options.model_copy(update=placement)
    spec = attempt.run_context.flow.spec
    return validators_of(
        spec, assignment.step, assignment.run_id, assignment.bundle, options, assignment.env_source
    )


async def require_validators(step: WorkStep, attempt: AttemptContext) -> None:
    """Fail the step before it costs anything, if this host cannot import its validators."""
    validators = validators_for(step, attempt)
    if not validators or attempt.run_context.has_imported_flow:
        return
    result = await _validate(step, attempt, RunValidators(validators=validators))
    if result.problem:
        raise StepFailureError(result.problem, FailureCode.INVALID_VALUE)
    attempt.run_context.has_imported_flow = True


async def validator_faults(step: WorkStep, attempt: AttemptContext, value_json: str) -> list[Fault]:
    """Return the faults that the step's validators find in a value."""
    if not (validators := validators_for(step, attempt)):
        return []
    request = RunValidators(validators=validators, value=value_json)
    return validation_faults(await _validate(step, attempt, request), "$")


async def _validate(
    step: WorkStep, attempt: AttemptContext, request: RunValidators
) -> ValidationResult:
    if attempt.validate_in_process:
        return await attempt.validate_in_process(request)
    process = FlowProcess(
        code=request.validators.code,
        flow_dir=await attempt.run_context.flow_dir(),
        launcher=attempt.launcher,
        cwd=attempt.cwd(step),
        env=attempt.inherited_env() | attempt.step_env(step),
        transcript=attempt.transcript,
    )
    return await validate_in_child(process, request)
