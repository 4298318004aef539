"""Runs `script` and `branch` steps, which both run one command with no shell."""

import asyncio

from relay_harness.steps.attempts.context import (
    AttemptContext,
    ExitCodeError,
    StepOutputs,
    execute_step,
)
from relay_harness.steps.attempts.outputs import (
    OutputKind,
    build_outputs,
    check_size,
    json_from_stdout,
    wants_json,
)
from relay_host.processes.start_errors import likely_cause
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import ABORT, CommandStep


@execute_step.register
async def execute_command(step: CommandStep, attempt: AttemptContext) -> StepOutputs:
    """Run the step's command, and make its stdout the step's handoff or artifact."""
    cwd = attempt.cwd(step)
    env = attempt.inherited_env() | {"PWD": str(cwd)} | attempt.step_env(step)
    env |= await attempt.run_context.script_variables(attempt.assignment)
    output_kind = _output_kind(step)
    transcript = attempt.transcript
    stdout = bytearray()

    def on_stdout(data: bytes) -> None:
        transcript.write(data)
        if output_kind:
            check_size(output_kind, len(stdout) + len(data))
            stdout.extend(data)

    await attempt.begin()
    async with attempt.launcher.launch(
        step.run, cwd=cwd, env=env, on_stdout=on_stdout, on_stderr=transcript.write_stderr
    ) as child:
        code = await child.wait()
    if step.after_exit(code) in (None, ABORT):
        raise ExitCodeError(code, likely_cause(step.run, cwd, env), transcript.last_lines())
    if not output_kind:
        return StepOutputs(exit_code=code)
    json_text = None
    if wants_json(step):
        try:
            text = stdout.decode("utf-8-sig", errors="replace")
            json_text = await json_from_stdout(step, attempt, text)
        except StepFailureError:
            # A command that failed, and whose exit code is routed, need not give a handoff.
            if code == 0:
                raise
    # In a thread, because hashing megabytes must not hold up the lease's heartbeat.
    outputs = await asyncio.to_thread(build_outputs, step, bytes(stdout), json_text)
    return outputs._replace(exit_code=code)


def _output_kind(step: CommandStep) -> OutputKind | None:
    """Return the output whose size limit applies to stdout, or None if stdout is only shown."""
    if step.output.handoff:
        return "handoff"
    return "artifact" if step.output.artifact else None
