"""One attempt: check who pays, then ask Claude."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from relay_harness.providers.base import (
    ALL_CAPABILITIES,
    Host,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
)
from relay_harness.providers.claude import agents
from relay_harness.providers.claude.billing import (
    METERED_DETAILS,
    METERED_SWITCHES,
    OWN_VARIABLES,
    cloud_credentials,
    has_metered_login,
    login_problem,
    require_subscription,
)
from relay_harness.providers.claude.flags import HOOKS_TOOL, NO_SETTINGS, run_flags, turn
from relay_harness.providers.claude.reader import ClaudeReader
from relay_harness.providers.claude.settings import (
    SettingsFile,
    read_preferences,
    read_user_settings,
)
from relay_harness.providers.claude.setup import Setup, login_settings
from relay_harness.providers.conversing import converse, query
from relay_harness.providers.environment import apply_billing
from relay_harness.providers.vendor_cli import (
    Command,
    VendorProvider,
    parse_event,
    resume_or_begin,
    run_briefly,
)
from relay_host.processes.threads import to_the_end
from relay_proto import jsontext
from relay_proto.errors import NotLoggedIn
from relay_proto.runs.failures import StepFailureError


class ClaudeProvider(VendorProvider):
    name = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    lowest_version = "2.1.358"
    sessions = {
        "pty": "relay_harness.providers.claude.terminal:ClaudeTerminal",
        "headless": "relay_harness.providers.claude.headless:ClaudeHeadless",
    }
    capabilities = ALL_CAPABILITIES
    own_variables = OWN_VARIABLES
    metered_variables = METERED_SWITCHES + METERED_DETAILS

    def cloud_variables(self, env: Mapping[str, str]) -> tuple[str, ...]:
        try:
            preferred = read_user_settings(Path(), env).settings.env
        except StepFailureError:
            preferred = {}  # The attempt names the broken file.
        return cloud_credentials({**preferred, **env})

    def probe_login(self, host: Host) -> None:
        try:
            status_command = self._status_command(host)
        except StepFailureError:
            return  # The attempt names the broken file.
        env = status_command.env
        if host.billing == "api" and has_metered_login(env):
            return
        ran = run_briefly(status_command.argv, Host(host.cwd, env, host.billing))
        status = parse_event(ran.stdout)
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
            argv = ["claude", NO_SETTINGS, *file_flags, *run_flags(request, session)]
            command = Command(argv, env, self.install, turn(request))
            reader = ClaudeReader(request, now=lambda: datetime.now(UTC))
            return await converse(command, reader, context, request.idle_timeout)

        with TemporaryDirectory(prefix="relay-claude-", ignore_cleanup_errors=True) as folder:
            file_flags = await to_the_end(lambda: _write_files(Path(folder), request, context))
            return await resume_or_begin("Claude", ask, request.resume_session, context)

    def environment(self, user: SettingsFile, host: Host) -> dict[str, str]:
        """For a Claude that does not load the settings of its user or its project."""
        preferred = {name: str(value) for name, value in user.settings.env.items()}
        return apply_billing({**preferred, **host.env}, self, host.billing)

    def _status_command(self, host: Host) -> Command:
        """Asks who would pay, with the environment and the login settings of the call itself."""
        user = read_user_settings(host.cwd, host.env)
        settings = jsontext.dump(login_settings(user, host.billing))
        argv = ["claude", NO_SETTINGS, f"--settings={settings}", "auth", "status"]
        return Command(argv, self.environment(user, host), self.install)


def _write_files(folder: Path, request: InvocationRequest, context: InvocationContext) -> list[str]:
    """Write the step's settings, system prompt and subagents, and return the flags for them."""
    host = Host(context.cwd, context.env, context.billing)
    setup = Setup(folder, host, read_preferences(host.cwd, host.env))
    setup.confine(request.permission_mode, request.tools, trusts_hooks=HOOKS_TOOL in request.tools)
    flags = setup.write(request.system_prompt)
    if defined := agents.definitions(request.agents, context):
        flags.append(f"--agents={setup.file('agents.json', jsontext.dump(defined))}")
    return flags
