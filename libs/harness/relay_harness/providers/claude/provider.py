"""The `claude` provider, which runs `claude --print` once for each attempt of a prompt step.

An attempt checks who would pay, writes its settings to a temporary folder, and sends the prompt.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from relay_domain.agents.mcp_clients import McpClient
from relay_harness.providers.base import (
    ALL_CAPABILITIES,
    Host,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Subagent,
)
from relay_harness.providers.checkout import GitCheckout
from relay_harness.providers.claude.billing import (
    METERED_DETAILS,
    METERED_SWITCHES,
    OWN_VARIABLES,
    cloud_credentials,
    has_metered_login,
    login_problem,
    require_subscription,
)
from relay_harness.providers.claude.reader import ClaudeReader
from relay_harness.providers.claude.settings import (
    SettingsFile,
    config_folder,
    read_settings_files,
    read_user_settings,
)
from relay_harness.providers.claude.setup import (
    HOOKS_TOOL,
    NO_SETTINGS,
    PERMISSION_MODES,
    STREAM_FLAGS,
    ClaudeSetup,
    login_settings,
)
from relay_harness.providers.conversing import converse, query
from relay_harness.providers.environment import apply_billing
from relay_harness.providers.vendor_cli import (
    Command,
    VendorProvider,
    parse_json_object,
    prompt_with_schema,
    resume_or_start,
    run_probe,
)
from relay_host.files import read_text
from relay_host.processes.threads import run_to_completion
from relay_proto import jsontext
from relay_proto.errors import NotLoggedIn
from relay_proto.runs.failures import FailureCode, StepFailureError


class ClaudeProvider(VendorProvider):
    """Runs prompt steps with Claude Code, and declares it as a vendor."""

    name = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    lowest_version = "2.1.358"
    sessions = {
        "pty": "relay_harness.providers.claude.terminal:ClaudeTerminal",
        "headless": "relay_harness.providers.claude.headless:ClaudeHeadless",
    }
    mcp_client = McpClient(name, "Claude Code", ".mcp.json")
    telemetry_name = "anthropic"
    reports_turn_cost = True
    capabilities = ALL_CAPABILITIES
    own_variables = OWN_VARIABLES
    metered_variables = METERED_SWITCHES + METERED_DETAILS

    def cloud_variables(self, env: Mapping[str, str]) -> tuple[str, ...]:
        try:
            user_env = read_user_settings(Path(), env).settings.env
        except StepFailureError:
            user_env = {}  # The attempt itself reports the broken settings file.
        return cloud_credentials({**user_env, **env})

    def probe_login(self, host: Host) -> None:
        try:
            status_command = self._status_command(host)
        except StepFailureError:
            return  # The attempt itself reports the broken settings file.
        env = status_command.env
        if host.billing == "api" and has_metered_login(env):
            return
        result = run_probe(status_command.argv, Host(host.cwd, env, host.billing))
        status = parse_json_object(result.stdout)
        if status and (problem := login_problem(status, env, host.billing)):
            raise NotLoggedIn(problem)

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        host = Host(context.cwd, context.env, context.billing)
        await asyncio.to_thread(self.require_program, host)
        status_command = await asyncio.to_thread(self._status_command, host)
        env = status_command.env
        if context.billing != "api":
            # The `init` event names the key too, but by then the first call is on its way.
            require_subscription(await query(status_command, context), env)

        async def ask(session: str | None) -> InvocationResponse:
            argv = ["claude", NO_SETTINGS, *file_flags, *step_flags(request, session)]
            command = Command(argv, env, self.install, _step_input(request))
            reader = ClaudeReader(request, now=lambda: datetime.now(UTC))
            return await converse(command, reader, context, request.idle_timeout)

        with TemporaryDirectory(prefix="relay-claude-", ignore_cleanup_errors=True) as folder:
            file_flags = await run_to_completion(
                lambda: _write_files(Path(folder), request, context)
            )
            return await resume_or_start("Claude", ask, request.resume_session, context)

    def environment(self, user: SettingsFile, host: Host) -> dict[str, str]:
        """Return the variables for a Claude that loads no settings files.

        The `env` of the user's settings is added here in Claude's place, under the billing rules.
        """
        user_env = {name: str(value) for name, value in user.settings.env.items()}
        return apply_billing({**user_env, **host.env}, self, host.billing)

    def _status_command(self, host: Host) -> Command:
        """Build the command that asks who would pay, with the real call's variables and login."""
        user = read_user_settings(host.cwd, host.env)
        settings = jsontext.dump(login_settings(user, host.billing))
        argv = ["claude", NO_SETTINGS, f"--settings={settings}", "auth", "status"]
        return Command(argv, self.environment(user, host), self.install)


def _write_files(folder: Path, request: InvocationRequest, context: InvocationContext) -> list[str]:
    """Write the step's settings, system prompt and subagents, and return the flags for them."""
    host = Host(context.cwd, context.env, context.billing)
    setup = ClaudeSetup(folder, host, read_settings_files(host.cwd, host.env))
    setup.confine(request.permission_mode, request.tools, trusts_hooks=HOOKS_TOOL in request.tools)
    flags = setup.write(request.system_prompt)
    if defined := subagent_definitions(request.agents, context):
        flags.append(f"--agents={setup.write_file('agents.json', jsontext.dump(defined))}")
    return flags


def step_flags(request: InvocationRequest, session: str | None) -> list[str]:
    """Return the flags of a step. Each value is joined to its flag, so it cannot pass for one."""
    optional = {
        "model": request.model,
        # Claude would stop at its own idea of the price, and not at the user's.
        "max-budget-usd": None if request.model in request.prices else request.max_budget_usd,
        "resume": session,
    }
    return [
        *STREAM_FLAGS,
        "--system-prompt-snapshot=off",  # Or a resumed conversation keeps its first system prompt.
        *("--strict-mcp-config", "--disable-slash-commands"),
        f"--permission-mode={PERMISSION_MODES[request.permission_mode]}",
        *(f"--allowedTools={tool}" for tool in request.tools if tool != HOOKS_TOOL),
        *(f"--{flag}={value}" for flag, value in optional.items() if value is not None),
    ]


def _step_input(request: InvocationRequest) -> bytes:
    return f"{jsontext.dump(user_message(prompt_with_schema(request)))}\n".encode()


def user_message(text: str) -> dict[str, Any]:
    """Build a message. With `client_composed`, Claude runs no /command and inlines no @file."""
    return {"type": "user", "client_composed": True, "message": {"role": "user", "content": text}}


def subagent_definitions(agents: Sequence[Subagent], context: InvocationContext) -> dict[str, Any]:
    """Return the subagents in the form that `--agents` takes.

    No subagent gets a permission mode, hooks or servers of its own, so the step's rules bind it.
    """
    definitions = {}
    for agent in agents:
        parts = [agent.system_prompt, *(_skill_text(name, agent, context) for name in agent.skills)]
        fields = {
            "description": (agent.description or "").strip() or agent.name,  # Claude needs one.
            "prompt": "\n\n".join(filter(None, parts)),
            "model": agent.model or None,
            "tools": agent.tools,
            "disallowedTools": agent.disallowed_tools or None,
        }
        definitions[agent.name] = {key: value for key, value in fields.items() if value is not None}
    return definitions


def _skill_text(name: str, agent: Subagent, context: InvocationContext) -> str | None:
    """Return a skill as text for a subagent's prompt, or log that it is missing.

    If Claude loaded the skill itself, the skill could run commands and allow itself tools.
    """
    folders = [context.flow_dir, *reversed(GitCheckout.around(context.cwd).settings_folders)]
    claude_folders = [folder / ".claude" for folder in folders]
    claude_folders.append(config_folder(context.cwd, context.env))
    is_folder_name = "/" not in name and name not in ("", ".", "..")
    for claude_folder in claude_folders if is_folder_name else ():
        file = claude_folder / "skills" / name / "SKILL.md"
        if os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            try:
                return f"The skill {name}, from {file.parent}:\n\n{read_text(file).strip()}"
            except ValueError as error:
                raise StepFailureError(str(error), FailureCode.INVALID_VALUE) from None
    context.log(
        f"The agent {agent.name!r} goes without the skill {name!r}: there is no such folder with "
        "a SKILL.md in .claude/skills.\n".encode()
    )
    return None
