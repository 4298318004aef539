"""Runs a flow's own Python in a child process, so that no service ever imports it.

The child is `relay.flow_process`. It imports the flow from the run's copy of its folder, reads one
request from stdin, and writes the answer to stdout. What the flow prints comes on stderr.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from relay_flows.schemas.validators import NO_FOLDER
from relay_harness.steps.attempts.transcript import Transcript
from relay_host.processes.launcher import Launcher
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import FlowCode
from relay_proto.streams import AnswerT, Command


@dataclass(frozen=True)
class FlowProcess:
    code: FlowCode
    flow_dir: Path
    launcher: Launcher
    cwd: Path
    env: Mapping[str, str]
    transcript: Transcript

    async def ask(self, request: Command[AnswerT]) -> AnswerT:
        """Return the child's answer, or raise `StepFailureError`. Cancelling ends the child."""
        if not self.code.file:
            raise StepFailureError(NO_FOLDER)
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
