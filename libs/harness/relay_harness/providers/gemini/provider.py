"""The `gemini` provider, which runs Gemini CLI once for each attempt of a prompt step.

An attempt writes a temporary home for Gemini, sends the prompt, and follows the spend in Gemini's
transcript.

The model sees a short lead-in before the prompt.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from relay_domain.agents.mcp_clients import McpClient
from relay_harness.providers.base import (
    ALL_CAPABILITIES,
    Host,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Meter,
)
from relay_harness.providers.conversing import converse, update_meter
from relay_harness.providers.gemini import transcript
from relay_harness.providers.gemini.billing import (
    GOOGLE_LOGIN,
    LOGIN_ADVICE,
    METERED_VARIABLES,
    OWN_VARIABLES,
    PLACEHOLDERS,
    choose_login,
)
from relay_harness.providers.gemini.permissions import PERMISSION_MODES, rule_for
from relay_harness.providers.gemini.reader import GeminiReader
from relay_harness.providers.gemini.settings import (
    SELECTED_LOGIN,
    TRUST_VARIABLE,
    read_settings,
    settings_with_login,
    user_folder,
)
from relay_harness.providers.gemini.setup import (
    DEFAULT_VARIABLES,
    FIXED_VARIABLES,
    NO_SANDBOX,
    PROMPT_COMMAND,
    setup_errors_as_failures,
    write_confined_home,
)
from relay_harness.providers.vendor_cli import Command, VendorProvider, prompt_with_schema
from relay_host.processes.threads import run_to_completion
from relay_proto.errors import NotLoggedIn
from relay_proto.limits import MIB
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import PromptStep

TRANSCRIPT_POLL_SECONDS = 0.1
MAX_INPUT_BYTES = 8 * MIB
"""Gemini silently drops any input beyond this."""
BLOCKING_STDOUT = "--import=data:text/javascript," + quote(
    "process.stdout._handle?.setBlocking(true);"
    r"process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/ --import=\S+$/, '')"
)
"""A Node option that makes Gemini's writes to stdout block.

Gemini exits without flushing, so its result is lost if the pipe is full, as after the echo of a
long prompt. The option removes itself, so that the commands which Gemini runs do not get it.
"""


class GeminiProvider(VendorProvider):
    """Runs prompt steps with Gemini CLI, and declares it as a vendor."""

    name = "gemini"
    install = "npm install -g @google/gemini-cli"
    lowest_version = "0.72.0"
    sessions = {
        "pty": "relay_harness.providers.gemini.terminal:GeminiTerminal",
        "headless": "relay_harness.providers.gemini.headless:GeminiHeadless",
    }
    mcp_client = McpClient(
        name,
        "Gemini CLI",
        "~/.gemini/settings.json",
        server=lambda url, headers: {"httpUrl": url, "headers": headers},
    )
    telemetry_name = "gcp.gemini"
    capabilities = ALL_CAPABILITIES - {"agents"}
    own_variables = OWN_VARIABLES
    metered_variables = METERED_VARIABLES

    def lacks(self, step: PromptStep) -> list[str]:
        unknown = [tool for tool in step.tools if not rule_for(tool)]
        return super().lacks(step) + ([f"tools={unknown}"] if unknown else [])

    def probe_login(self, host: Host) -> None:
        try:
            settings_with_login(user_folder(host.cwd, host.env), host.env, host.billing)
        except StepFailureError as error:
            if error.failure.code == FailureCode.AUTHENTICATION:
                raise NotLoggedIn(error.failure.message) from None

    def login_note(self, host: Host) -> str | None:
        try:
            selected = read_settings(user_folder(host.cwd, host.env)).get(SELECTED_LOGIN)
        except StepFailureError as error:
            return error.failure.message
        login = choose_login(selected, host.env, host.billing)
        return LOGIN_ADVICE if login == GOOGLE_LOGIN else None

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        stdin = f"/{PROMPT_COMMAND}\n{prompt_with_schema(request)}".encode(errors="replace")
        if len(stdin) > MAX_INPUT_BYTES:
            raise StepFailureError(
                f"The prompt has {len(stdin):,} bytes, and Gemini reads {MAX_INPUT_BYTES:,}. "
                "Put the data in a file, and name that in the prompt.",
                FailureCode.LIMIT_EXCEEDED,
            )
        host = Host(context.cwd, context.env, context.billing)
        await asyncio.to_thread(self.require_program, host)
        user = user_folder(context.cwd, context.env)
        settings = await asyncio.to_thread(settings_with_login, user, context.env, context.billing)
        resumed_file = await asyncio.to_thread(
            transcript.find_transcript, user, request.resume_session
        )
        if request.resume_session and not resumed_file:
            context.log(b"Gemini no longer has the conversation, so a new one begins.\n")
        reader = GeminiReader(request, now=lambda: datetime.now(UTC))
        with TemporaryDirectory(prefix="relay-gemini-", ignore_cleanup_errors=True) as home:
            with setup_errors_as_failures():
                await run_to_completion(
                    lambda: write_confined_home(Path(home), host, request, settings)
                )
            command = Command(
                _step_argv(request, resumed_file), _step_env(context.env, home), self.install, stdin
            )
            try:
                async with _counting_calls(user, reader, context.meter):
                    return await converse(command, reader, context, request.idle_timeout)
            finally:
                if reader.exit_code is None:
                    await run_to_completion(lambda: transcript.undo_abort(user, reader.session_id))


@asynccontextmanager
async def _counting_calls(user: Path, reader: GeminiReader, meter: Meter) -> AsyncIterator[None]:
    """Keep the meter up to date from Gemini's transcript, so that a budget can stop it in time."""
    spend_tail = transcript.GeminiSpendTail(user)

    async def count() -> None:
        reader.count_calls(await run_to_completion(lambda: spend_tail.spend(reader.session_id)))
        update_meter(meter, reader)

    async def keep_counting() -> None:
        while True:
            await asyncio.sleep(TRANSCRIPT_POLL_SECONDS)
            await count()

    counting = asyncio.create_task(keep_counting())
    try:
        yield
    finally:
        counting.cancel()
        await asyncio.wait([counting])
        await count()


def _step_env(given: Mapping[str, str], home: str) -> dict[str, str]:
    node_options = f"{given.get('NODE_OPTIONS', '')} {BLOCKING_STDOUT}"
    own = {"GEMINI_CLI_HOME": home, "NODE_OPTIONS": node_options, "NO_COLOR": "1"}
    fixed = {**FIXED_VARIABLES, **NO_SANDBOX, TRUST_VARIABLE: "false"}
    return {**PLACEHOLDERS, **DEFAULT_VARIABLES, **given, **fixed, **own}


def _step_argv(request: InvocationRequest, resumed_file: Path | None) -> list[str]:
    # Unlike `--resume`, `--session-file` also finds a conversation that began in another folder.
    optional = {"model": request.model, "session-file": resumed_file}
    return [
        *("gemini", "--output-format=stream-json", "--skip-trust"),
        f"--approval-mode={PERMISSION_MODES[request.permission_mode]}",
        *(f"--{flag}={value}" for flag, value in optional.items() if value is not None),
    ]
