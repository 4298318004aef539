"""The building blocks of a provider that runs a vendor's CLI.

Such a provider subclasses `VendorProvider`. For each attempt it builds a `Command`, and a `Reader`
for the command's output, and hands both to `conversing.converse`. The failures and the parsing of
JSON lines that all vendors share are here too.
"""

import os
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from relay_domain.agents.mcp_clients import McpClient
from relay_harness.providers.base import (
    Host,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
)
from relay_proto import jsontext
from relay_proto.agents.values import AgentRuntime
from relay_proto.errors import NoProvider
from relay_proto.fields import PermissionMode
from relay_proto.limits import MIB
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend

JsonObject = Mapping[str, Any]
"""One JSON object that a CLI has printed or written, such as an event of its output."""

QUERY_SECONDS = 60.0
"""How long a command that calls no model may take."""
MAX_LINE_BYTES = 16 * MIB
"""Far above any reply. A longer line echoes the result of a tool, and is dropped."""
MAX_STDERR_LINE_BYTES = 64 * 1024
TRACE_CHARACTERS = 200
"""How much of a tool call is shown in the log."""

_checked_programs: set[tuple[Path, int, str]] = set()
"""The programs that have passed the check of their version, which can take seconds."""


@dataclass(frozen=True)
class Command:
    """One run of a CLI: its arguments, its whole environment, and its standard input."""

    argv: Sequence[str]
    env: Mapping[str, str]
    install: str
    """The shell command that installs the CLI."""
    stdin: bytes = b""


class VendorProvider(Provider):
    """A provider that runs a CLI, whose program has the provider's `name`."""

    install: str
    """The shell command that installs the CLI."""
    lowest_version: str | None = None
    """An older CLI is refused, since it may ignore a flag or a setting that confines it."""
    sessions: ClassVar[Mapping[AgentRuntime, str]] = {}
    """For both runtimes, the `module:Class` of the session that drives the CLI as an agent.

    A provider that sets this is a vendor: agents and autopilots may name it as their `cli`. Each
    session must enforce `permission_mode`, since a confined agent may spawn any vendor. The class
    is imported when it is first needed.
    """
    mcp_client: McpClient | None = None
    """How a person adds Relay's MCP server to the CLI's settings, for `relay mcp-config`."""
    agent_name: str | None = None
    """What an agent is called if it is given no name. By default, `name` with a capital."""
    telemetry_name: str | None = None
    """The `gen_ai.provider.name` of its spans. By default, `name`."""
    reports_turn_cost: bool = False
    """The CLI prices an agent's turn when it ends, so an unlisted model is no reason to stop."""

    def probe(self, host: Host) -> None:
        """Check that the CLI is installed, recent enough and logged in."""
        self._probe_program(host)
        self.probe_login(host)

    def require_program(self, host: Host) -> None:
        """Fail the attempt if the CLI is missing or too old. On a remote stack no probe has run."""
        try:
            self._probe_program(host)
        except NoProvider as error:
            raise StepFailureError(error.message, FailureCode.NO_PROVIDER) from None

    def _probe_program(self, host: Host) -> None:
        if not (program := self.locate(host)):
            raise NoProvider(not_installed_message(self.name, self.install))
        if not self.lowest_version:
            return
        file = Path(program).resolve()
        identity = (file, file.stat().st_mtime_ns, self.lowest_version)
        if identity in _checked_programs:
            return
        version = read_version(program, host)
        if version and _version_numbers(version) < _version_numbers(self.lowest_version):
            raise NoProvider(
                f"`{self.name}` is version {version}, and Relay needs {self.lowest_version} or "
                f"later. Upgrade it: {self.install}"
            )
        _checked_programs.add(identity)

    def login_note(self, host: Host) -> str | None:
        """Return what `relay doctor` should add about a login that passes the probe."""
        return None

    def locate(self, host: Host) -> str | None:
        """Return the path of the CLI on the host's PATH, or None."""
        return shutil.which(self.name, path=host.env.get("PATH", os.defpath))

    @abstractmethod
    def probe_login(self, host: Host) -> None:
        """Raise `NotLoggedIn` if a call is sure to be refused, or to be billed in the wrong way."""


def read_version(program: str, host: Host) -> str | None:
    """Return the version that a CLI prints, or None if it prints no number."""
    result = run_probe([program, "--version"], host)
    if result.returncode:
        raise NoProvider(f"`{program} --version` exits with {result.returncode}. Install it again.")
    found = re.search(rb"\d+(\.\d+)+[\w.+-]*", result.stdout)
    return found[0].decode() if found else None


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def run_probe(
    argv: Sequence[str], host: Host, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Run a short command of a CLI that calls no model. Blocks, and may raise `NoProvider`."""
    try:
        return subprocess.run(
            argv,
            cwd=host.cwd,
            env=host.env,
            input=stdin,
            capture_output=True,
            timeout=QUERY_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        why = error.strerror if isinstance(error, OSError) else "it gave no answer"
        raise NoProvider(f"Cannot run `{argv[0]}`: {why}. Check it in a terminal.") from None


def not_installed_message(program: str, install: str) -> str:
    """Return the message for a CLI that is not on the PATH."""
    return (
        f"`{program}` is not on the PATH. Install it ({install}), "
        "or choose another provider with --provider."
    )


class UnknownSession(StepFailureError):
    """The CLI does not have the conversation that it was asked to resume."""


async def resume_or_start(
    vendor: str,
    ask: Callable[[str | None], Awaitable[InvocationResponse]],
    session: str | None,
    context: InvocationContext,
) -> InvocationResponse:
    """Call `ask` with the conversation to resume, and again with None if the CLI has lost it."""
    try:
        return await ask(session)
    except UnknownSession:
        context.log(f"{vendor} no longer has the conversation, so a new one begins.\n".encode())
        return await ask(None)


def rate_limit_error(vendor: str, detail: str, retry_at: datetime | None) -> StepFailureError:
    """Return the failure for a rate limit. The step is retried at `retry_at`, if that is known."""
    return StepFailureError(
        f"{vendor} hit a rate limit ({detail}). Resume the run once it has reset.",
        FailureCode.RATE_LIMIT,
        retry_at=retry_at,
    )


def denial_error(
    vendor: str, tools: Set[str], edit_tools: Iterable[str], mode: PermissionMode, own_rules: str
) -> StepFailureError:
    """Return the failure for denied tool calls, which names the narrowest mode that allows them.

    `own_rules` says where the user's deny rules for this CLI are.
    """
    names = sorted(tools)
    wider_mode = "edit" if mode == "read-only" and tools <= {*edit_tools} else "full"
    return StepFailureError(
        f"{vendor} was denied {', '.join(names)}, so the work was probably not done. On the step, "
        f"add {names} to `tools`, or set permission_mode='{wider_mode}', or accept denials with "
        f"allow_denials=True. A deny rule in {own_rules} holds in every mode.",
        FailureCode.PERMISSION_DENIED,
    )


def format_tool_call(tool: str, arguments: object) -> str:
    """Return the log's line for a tool call, with its arguments shortened."""
    return f"> {tool} {jsontext.dump(arguments)[:TRACE_CHARACTERS]}"


class Reader(ABC):
    """Interprets the output of one run of a CLI. It does no I/O and reads no clock.

    `converse` passes it each line, acts on the attributes below, and calls `conclude` at the end.
    """

    session_id: str | None = None
    """The vendor's id of the conversation, once the CLI has printed it."""
    spend: Sequence[Spend] = ()
    """What the run has spent so far."""
    finished: bool = False
    """The CLI has given a result, and no background task is pending. More work may unset this."""
    closed: bool = False
    """The result is final, and the CLI would not exit by itself. `converse` ends it at once."""
    replied: bool = False
    """The model's last call asked for no tool, so it may be the last call of all."""
    cost_follows: bool = False
    """The CLI reports the cost later than it reports the tokens."""
    exit_code: int | None = None
    """Set before `conclude` is called. It stays None if the CLI lingered and was ended."""
    stderr_noise: re.Pattern[bytes] | None = None
    """Matches the lines of stderr that only `read_stderr` gets, and that the log leaves out."""

    @abstractmethod
    def read(self, event: JsonObject) -> list[str]:
        """Take in one event, and return lines for the log.

        Raise `StepFailureError` to end the CLI and fail the attempt.
        """

    def read_stderr(self, line: str) -> None:  # noqa: B027
        """Take in one line of stderr, which is where some CLIs say that they are retrying.

        Raise `StepFailureError` to end the CLI and fail the attempt.
        """

    @abstractmethod
    def conclude(self, stderr: str) -> InvocationResponse | None:
        """Return the reply once the CLI is gone, or raise `StepFailureError`.

        Return None if there is no reply and no known reason. `converse` then reports the exit code.
        """


class LineSplitter:
    """Splits a stream of bytes into lines, and keeps at most `limit` bytes of a line in memory."""

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._held = bytearray()
        self._too_long = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that `chunk` completes. A note replaces a line that is too long."""
        *line_ends, rest = chunk.split(b"\n")
        lines = []
        for end in line_ends:
            self._hold(end)
            note = b"[left out: a line of over %d bytes]" % self._limit
            lines.append(note if self._too_long else bytes(self._held))
            self._held.clear()
            self._too_long = False
        self._hold(rest)
        return lines

    def _hold(self, piece: bytes) -> None:
        self._too_long |= len(self._held) + len(piece) > self._limit
        if not self._too_long:
            self._held += piece


def parse_json_object(data: bytes) -> JsonObject | None:
    """Return the JSON object in `data`, or None if `data` holds anything else."""
    if not data.lstrip().startswith(b"{"):
        return None
    try:
        event: JsonObject = jsontext.DECODER.decode(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return event


def prompt_with_schema(request: InvocationRequest) -> str:
    """Return the prompt, with a request for JSON if the step needs it. Relay checks the reply."""
    if request.json_schema is None:
        return request.prompt
    prompt = f"{request.prompt}\n\nYour final reply must be one JSON value and nothing else."
    if not request.json_schema:
        return prompt
    return f"{prompt} It must match this JSON Schema:\n{jsontext.dump(request.json_schema)}"
