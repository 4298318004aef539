"""Runs a vendor's CLI for one attempt of a prompt step.

`converse` starts the process, passes each line of its output to a `Reader`, keeps the meter and the
log up to date, and ends a CLI that falls silent or lingers after its result.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from relay_harness.providers.base import (
    InvocationContext,
    InvocationResponse,
    Meter,
)
from relay_harness.providers.vendor_cli import (
    MAX_LINE_BYTES,
    MAX_STDERR_LINE_BYTES,
    QUERY_SECONDS,
    Command,
    JsonObject,
    LineSplitter,
    Reader,
    not_installed_message,
    parse_json_object,
)
from relay_host.processes.deadline import Deadline
from relay_host.processes.launcher import ChildProcess, OnOutput
from relay_host.processes.start_errors import PROGRAM_MISSING
from relay_proto import jsontext
from relay_proto.runs.failures import FailureCode, StepFailureError

LINGER_SECONDS = 5.0
"""How long a CLI that has given its result gets to exit by itself."""
STDERR_TAIL_BYTES = 2000


async def converse(
    command: Command, reader: Reader, context: InvocationContext, idle_timeout: float
) -> InvocationResponse:
    """Run a CLI that prints JSON lines, and return the reply that `reader` finds in them.

    The CLI's whole process tree is ended if it lingers after its result, or prints nothing for
    `idle_timeout` seconds. Raise `StepFailureError` if there is no reply.
    """
    name = command.argv[0]
    watcher = _OutputWatcher(reader, context, idle_timeout)
    async with _launch(command, context, watcher.on_stdout, watcher.on_stderr) as child:
        code = await watcher.wait(child)
        if code is None and not reader.finished:
            raise StepFailureError(
                f"{name} printed nothing for {idle_timeout:g} s. "
                "If its work needs longer, raise the step's `idle_timeout`.",
                FailureCode.TIMEOUT,
            )
        # A lingering CLI may print an error as it is ended. That must not replace its result.
        watcher.listening = code is not None
    watcher.on_stdout(b"\n")  # Completes a last line that has no line break.
    stderr = watcher.stderr.decode(errors="replace").strip()
    reader.exit_code = code
    if response := reader.conclude(stderr):
        return response
    raise StepFailureError(
        f"{name} exited with code {code} and gave no result. Check that it is up to date "
        f"({command.install}), and that it works in a terminal.\n{stderr}".strip()
    )


def update_meter(meter: Meter, reader: Reader) -> None:
    """Copy what the reader has learned about the spend and the conversation to the meter."""
    meter.spend = reader.spend
    meter.session_id = reader.session_id or meter.session_id
    meter.replied = reader.replied or reader.finished
    meter.cost_follows = reader.cost_follows


async def query(command: Command, context: InvocationContext) -> JsonObject | None:
    """Run a short command of a CLI, and return the JSON object that it prints, if any."""
    output = bytearray()

    def keep(chunk: bytes) -> None:
        output.extend(chunk[: MAX_LINE_BYTES - len(output)])

    async with _launch(command, context, keep, context.log) as child:
        try:
            async with Deadline(QUERY_SECONDS):
                await child.wait()
        except TimeoutError:
            raise StepFailureError(
                f"{command.argv[0]} gave no answer in {QUERY_SECONDS:g} s. "
                "Check that it works in a terminal on the spawner's host.",
                FailureCode.TIMEOUT,
            ) from None
    return parse_json_object(bytes(output))


@asynccontextmanager
async def _launch(
    command: Command, context: InvocationContext, on_stdout: OnOutput, on_stderr: OnOutput
) -> AsyncIterator[ChildProcess]:
    """Start the command. If its program is missing, fail with advice on how to install it."""
    try:
        async with context.launcher.launch(
            command.argv,
            cwd=context.cwd,
            env=command.env,
            stdin=command.stdin,
            on_stdout=on_stdout,
            on_stderr=on_stderr,
        ) as child:
            yield child
    except StepFailureError as error:
        if error.failure.reason != PROGRAM_MISSING:
            raise
        message = not_installed_message(command.argv[0], command.install)
        raise StepFailureError(message, FailureCode.NO_PROVIDER) from None


class _OutputWatcher:
    """Passes a CLI's output to its reader, the meter and the log, and keeps its deadline."""

    def __init__(self, reader: Reader, context: InvocationContext, idle_timeout: float) -> None:
        self._reader = reader
        self._context = context
        self._idle_timeout = idle_timeout
        self._lines = LineSplitter()
        self._stderr_lines = LineSplitter(MAX_STDERR_LINE_BYTES)
        self._timer: Deadline | None = None
        self._lingering = False
        self.listening = True
        self.stderr = b""

    async def wait(self, child: ChildProcess) -> int | None:
        """Wait for the CLI, and return its exit code, or None if the deadline came first."""
        try:
            async with Deadline(self._idle_timeout) as self._timer:
                return await child.wait()
        except TimeoutError:
            return None
        finally:
            self._timer = None

    def on_stdout(self, chunk: bytes) -> None:
        if not self.listening:
            return
        trace: list[bytes] = []
        try:
            for line in self._lines.feed(chunk):
                if (event := parse_json_object(line)) is not None:
                    trace += (jsontext.clean(text).encode() for text in self._reader.read(event))
                    if not self._reader.finished:
                        self._lingering = False
                elif line:
                    trace.append(line)
        finally:
            update_meter(self._context.meter, self._reader)
            if trace:
                self._context.log(b"\n".join(trace) + b"\n")
        self._move_deadline()

    def on_stderr(self, chunk: bytes) -> None:
        lines = self._stderr_lines.feed(chunk)
        if noise := self._reader.stderr_noise:
            chunk = b"".join(line + b"\n" for line in lines if not noise.match(line))
        self.stderr = (self.stderr + chunk)[-STDERR_TAIL_BYTES:]
        self._context.log(chunk)
        if self.listening:
            for line in lines:
                self._reader.read_stderr(line.decode(errors="replace"))
                update_meter(self._context.meter, self._reader)
        self._move_deadline()

    def _move_deadline(self) -> None:
        """Restart the idle timeout after output. A finished CLI gets no extra time for output."""
        if not self._timer or self._timer.expired():
            return
        if self._reader.closed:
            self._timer.restart(0)
        elif not self._lingering:
            self._lingering = self._reader.finished
            seconds = LINGER_SECONDS if self._lingering else self._idle_timeout
            self._timer.restart(seconds)
