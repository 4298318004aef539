"""Script and branch steps."""

import asyncio

from relay_harness.steps.attempts.context import AttemptContext
from relay_harness.steps.attempts.outputs import (
    StepOutputs,
    build_outputs,
    check_size,
    json_from_stdout,
    wants_json,
)
from relay_host.git.repository import without_git_redirects
from relay_host.processes.start_errors import likely_cause
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import ABORT, CommandStep


class BadExit(StepFailureError):
    def __init__(self, code: int, cause: str | None, last_lines: str) -> None:
        said = f" {cause}" if cause else ""
        said += f" Its output ended:\n{last_lines}" if last_lines else ""
        super().__init__(f"It exited with code {code}.{said}", reason="exit-code")
        self.exit_code = code


async def run_command(step: CommandStep, job: AttemptContext) -> StepOutputs:
    cwd = job.cwd(step)
    inherited = without_git_redirects(job.run_context.env) if job.worktree else job.run_context.env
    env = inherited | {"PWD": str(cwd)} | job.step_env(step)
    env |= await job.run_context.script_variables(job.assignment)
    kept_as = "handoff" if step.output.handoff else "artifact" if step.output.artifact else None
    stdout = bytearray()

    def on_stdout(data: bytes) -> None:
        job.transcript.write(data)
        if kept_as:
            check_size(kept_as, len(stdout) + len(data))
            stdout.extend(data)

    await job.begin()
    async with job.launcher.launch(
        step.run, cwd=cwd, env=env, on_stdout=on_stdout, on_stderr=job.transcript.write_stderr
    ) as child:
        code = await child.wait()
    if step.after_exit(code) in (None, ABORT):
        raise BadExit(code, likely_cause(step.run, cwd, env), job.transcript.last_lines())
    if not kept_as:
        return StepOutputs(exit_code=code)
    json_text = None
    if wants_json(step):
        try:
            text = stdout.decode("utf-8-sig", errors="replace")
            json_text = await json_from_stdout(step, job, text)
        except StepFailureError:
            # A command that failed, and is routed for that, owes no handoff.
            if code == 0:
                raise
    # Hashing megabytes must not hold up the lease's heartbeat.
    made = await asyncio.to_thread(build_outputs, step, bytes(stdout), json_text)
    return made._replace(exit_code=code)
