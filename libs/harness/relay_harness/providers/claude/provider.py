"""One attempt: check who pays, then ask Claude."""

import asyncio
from datetime import UTC, datetime

from relay_harness.providers.base import (
    ALL_CAPABILITIES,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
)
from relay_harness.providers.claude.billing import (
    METERED_DETAILS,
    METERED_SWITCHES,
    OWN_VARIABLES,
    require_subscription,
)
from relay_harness.providers.claude.flags import run_flags, settings_flags, turn
from relay_harness.providers.claude.preferences import read_preferences
from relay_harness.providers.claude.reader import ClaudeReader, UnknownSession
from relay_harness.providers.environment import apply_billing
from relay_harness.providers.vendor_cli import Command, converse, query

INSTALL = "npm install -g @anthropic-ai/claude-code"


class ClaudeProvider(Provider):
    name = "claude"
    capabilities = ALL_CAPABILITIES - {"agents"}
    own_variables = OWN_VARIABLES
    metered_variables = METERED_SWITCHES + METERED_DETAILS

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        preferences = await asyncio.to_thread(read_preferences, context.cwd, context.env)
        preferred = {name: str(value) for name, value in preferences.env.items()}
        env = apply_billing({**preferred, **context.env}, self, context.billing)
        env["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        claude = ["claude", *settings_flags(request, preferences, context.billing)]
        if context.billing != "api":
            # The `init` event names the key too, but by then the first call is on its way.
            status = await query(Command([*claude, "auth", "status"], env, INSTALL), context)
            require_subscription(status, env)

        async def ask(session: str | None) -> InvocationResponse:
            command = Command([*claude, *run_flags(request, session)], env, INSTALL, turn(request))
            reader = ClaudeReader(request, now=lambda: datetime.now(UTC))
            return await converse(command, reader, context, request.idle_timeout)

        try:
            return await ask(request.resume_session)
        except UnknownSession:
            context.log(b"Claude no longer has the conversation, so a new one begins.\n")
            return await ask(None)
