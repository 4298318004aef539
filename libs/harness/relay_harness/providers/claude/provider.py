"""One attempt: check who pays, then ask Claude."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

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
from relay_harness.providers.claude.flags import run_flags, settings_flags, turn
from relay_harness.providers.claude.preferences import Preferences, read_preferences
from relay_harness.providers.claude.reader import ClaudeReader
from relay_harness.providers.conversing import converse, query
from relay_harness.providers.environment import apply_billing
from relay_harness.providers.vendor_cli import (
    Command,
    VendorProvider,
    parse_event,
    resume_or_begin,
    run_briefly,
)
from relay_proto.errors import NotLoggedIn
from relay_proto.failures import StepFailureError


class ClaudeProvider(VendorProvider):
    name = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    lowest_version = "2.1.358"
    sessions = {
        "pty": "relay_harness.agents.claude.terminal:ClaudeTerminal",
        "headless": "relay_harness.agents.claude.headless:ClaudeHeadless",
    }
    capabilities = ALL_CAPABILITIES
    own_variables = OWN_VARIABLES
    metered_variables = METERED_SWITCHES + METERED_DETAILS

    def cloud_variables(self, env: Mapping[str, str]) -> tuple[str, ...]:
        try:
            preferred = read_preferences(Path(), env).env
        except StepFailureError:
            preferred = {}  # The attempt names the broken file.
        return cloud_credentials({**preferred, **env})

    def probe_login(self, host: Host) -> None:
        try:
            claude, env = self._set_up(InvocationRequest(prompt=""), host)
        except StepFailureError:
            return  # A step with a `cwd` of its own may never read the broken settings.
        if host.billing == "api" and has_metered_login(env):
            return
        ran = run_briefly([*claude, "auth", "status"], Host(host.cwd, env, host.billing))
        status = parse_event(ran.stdout)
        if status and (problem := login_problem(status, env, host.billing)):
            raise NotLoggedIn(problem)

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        host = Host(context.cwd, context.env, context.billing)
        await asyncio.to_thread(self.require_program, host)
        claude, env = await asyncio.to_thread(self._set_up, request, host)
        if context.billing != "api":
            # The `init` event names the key too, but by then the first call is on its way.
            status = await query(Command([*claude, "auth", "status"], env, self.install), context)
            require_subscription(status, env)

        async def ask(session: str | None) -> InvocationResponse:
            argv = [*claude, *agents_flags, *run_flags(request, session)]
            command = Command(argv, env, self.install, turn(request))
            reader = ClaudeReader(request, now=lambda: datetime.now(UTC))
            return await converse(command, reader, context, request.idle_timeout)

        with agents.agents_flags(agents.definitions(request.agents, context)) as agents_flags:
            return await resume_or_begin("Claude", ask, request.resume_session, context)

    def _set_up(self, request: InvocationRequest, host: Host) -> tuple[list[str], dict[str, str]]:
        """The start of each command, and its environment: a check sees what the call will."""
        preferences = read_preferences(host.cwd, host.env)
        flags = settings_flags(request, preferences, host.billing)
        return ["claude", *flags], self.environment(preferences, host)

    def environment(self, preferences: Preferences, host: Host) -> dict[str, str]:
        """For a Claude that does not load the settings of its user or its project."""
        preferred = {name: str(value) for name, value in preferences.env.items()}
        env = apply_billing({**preferred, **host.env}, self, host.billing)
        return env | {"CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1"}
