"""The `codex` provider, which runs `codex exec` once for each attempt of a prompt step.

An attempt checks who would pay, and passes all its settings as `--config` flags.

The system prompt is put before the prompt in a resumed session, or if it has over 100 kB.
"""

import asyncio
import glob
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from relay_domain.agents.mcp_clients import McpClient
from relay_harness.providers.base import (
    Host,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
)
from relay_harness.providers.codex.billing import (
    LOGIN_ADVICE,
    METERED_VARIABLES,
    OWN_VARIABLES,
    CodexSetup,
    login_status,
    read_step_setup,
    require_subscription,
    step_setup,
)
from relay_harness.providers.codex.permissions import shell_environment, step_settings
from relay_harness.providers.codex.reader import LOG_FILTER, CodexReader, SuspectedDenial
from relay_harness.providers.codex.settings import (
    ConfigFiles,
    codex_home,
    config_flags,
    read_user_config,
    toml_value,
)
from relay_harness.providers.conversing import converse
from relay_harness.providers.environment import AWS_CREDENTIALS, time_zone_of
from relay_harness.providers.vendor_cli import (
    Command,
    VendorProvider,
    prompt_with_schema,
    resume_or_start,
)
from relay_proto.errors import InvalidSettings, NoProvider, NotLoggedIn
from relay_proto.runs.failures import FailureCode, StepFailureError

MAX_INSTRUCTIONS_BYTES = 100_000
"""One argument holds at most 128 KiB. Longer instructions go in the message."""


_BLOCKED = re.compile(rb"read-only file system|operation not permitted", re.IGNORECASE)
_XCRUN_COMPLAINT = re.compile(rb"xcrun_db[\w-]*' \(errno=Operation not permitted\)")


class CodexProvider(VendorProvider):
    """Runs prompt steps with Codex, and declares it as a vendor."""

    name = "codex"
    install = "npm install -g @openai/codex"
    lowest_version = "0.177.3"
    sessions = {
        "pty": "relay_harness.providers.codex.terminal:CodexTerminal",
        "headless": "relay_harness.providers.codex.headless:CodexHeadless",
    }
    mcp_client = McpClient(
        name,
        "Codex",
        "~/.codex/config.toml",
        servers_key="mcp_servers",
        server=lambda url, headers: {"url": url, "http_headers": headers},
    )
    telemetry_name = "openai"
    capabilities = frozenset({"session", "system_prompt", "edit", "full"})
    own_variables = OWN_VARIABLES
    metered_variables = METERED_VARIABLES

    def cloud_variables(self, env: Mapping[str, str]) -> tuple[str, ...]:
        try:
            chosen = read_user_config(Host(Path(), env, "api")).get("model_provider")
        except InvalidSettings:
            return ()  # The probe reports the broken config file.
        return AWS_CREDENTIALS if str(chosen).startswith("amazon-bedrock") else ()

    def probe_login(self, host: Host) -> None:
        setup = read_step_setup(host)
        if host.billing != "api":
            require_subscription(host)
        elif variable := setup.model_provider.get("env_key"):
            # Codex also takes variables from the `.env` file in its home.
            if not setup.env.get(str(variable)) and not (codex_home(host) / ".env").exists():
                raise NotLoggedIn(
                    f"Codex's model provider takes its key from {variable}, which the step would "
                    'not get. Set it, and list it under "env_allow" in your settings.json.'
                )
        elif setup.needs_login and "Not logged in" in login_status(host):
            raise NotLoggedIn(f"Codex has no key, and is not logged in. {LOGIN_ADVICE}")

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        host = Host(context.cwd, context.env, context.billing, request.model)
        config = await asyncio.to_thread(self.checked_config, host)
        setup = step_setup(config, host)
        configs = await asyncio.to_thread(ConfigFiles.read, host, config)
        instructions = configs.developer_instructions(request.system_prompt)
        is_long = len(toml_value(instructions).encode(errors="replace")) > MAX_INSTRUCTIONS_BYTES
        in_a_flag = "" if is_long else instructions
        in_the_message = instructions if is_long else ""

        async def ask(session: str | None) -> InvocationResponse:
            env = setup.env | {"RUST_LOG": LOG_FILTER}
            argv = ["codex", *_step_arguments(request, setup, configs, in_a_flag, session)]
            # A resumed conversation keeps its first instructions, so the step's go in its message.
            lead_in = request.system_prompt if session else in_the_message
            message = "\n\n".join(filter(None, [lead_in, prompt_with_schema(request)]))
            command = Command(argv, env, self.install, message.encode(errors="replace"))
            reader = CodexReader(
                request, now=lambda: datetime.now(UTC), zone=time_zone_of(host.env)
            )
            try:
                return await converse(command, reader, context, request.idle_timeout)
            except SuspectedDenial as denial:
                home = codex_home(host)
                thread = str(reader.session_id)
                if await asyncio.to_thread(_are_false_denials, home, thread, denial.commands):
                    return denial.response
                raise

        return await resume_or_start("Codex", ask, request.resume_session, context)

    def checked_config(self, host: Host) -> dict[str, Any]:
        """Probe Codex again, and return the user's config, or raise `StepFailureError`.

        The login may have changed since the run began, or this may be another host.
        """
        try:
            self.probe(host)
            return read_user_config(host)
        except NotLoggedIn as error:
            raise StepFailureError(error.message, FailureCode.AUTHENTICATION) from None
        except NoProvider as error:
            raise StepFailureError(error.message, FailureCode.NO_PROVIDER) from None
        except InvalidSettings as error:
            raise StepFailureError(error.message) from None


def _step_arguments(
    request: InvocationRequest,
    setup: CodexSetup,
    configs: ConfigFiles,
    instructions: str,
    session: str | None,
) -> list[str]:
    """Return the step's arguments. Each value is joined to its flag, so it cannot pass for one."""
    settings = setup.settings | step_settings(configs, request.permission_mode)
    # The commands that Codex runs get the step's own RUST_LOG, and not the one that Relay reads.
    own_log = {name: value for name, value in setup.env.items() if name == "RUST_LOG"}
    settings["shell_environment_policy"] = shell_environment(configs, "RUST_LOG", own_log)
    if instructions:
        settings["developer_instructions"] = instructions
    return [
        *("exec", "--json", "--color=never", "--skip-git-repo-check", "--ignore-user-config"),
        *([f"--model={request.model}"] if request.model else []),
        *config_flags(settings),
        *(["resume", "--", session] if session else []),
        "-",
    ]


def _are_false_denials(home: Path, session: str, commands: int) -> bool:
    """Return whether Apple's harmless complaint explains all `commands` that seemed denied.

    In the sandbox, Apple's git and compilers cannot write their `xcrun_db` cache. They print
    "Operation not permitted", and work. If such a command exits with an error of its own, as `git
    grep` does when it finds nothing, Codex blames the sandbox. Codex's events leave out a command
    that fails quickly, so the output of the last turn is read from its transcript.
    """
    complaints = 0
    blocked = 0
    try:
        for file in home.glob(f"sessions/*/*/*/rollout-*-{glob.escape(session)}.jsonl"):
            with file.open("rb") as entries:
                for entry in entries:
                    if b'"type":"task_started"' in entry:
                        complaints = 0
                        blocked = 0
                    elif b'_call_output"' in entry:
                        complaints += len(_XCRUN_COMPLAINT.findall(entry))
                        blocked += len(_BLOCKED.findall(entry))
    except OSError:
        return False
    return blocked == complaints >= commands
