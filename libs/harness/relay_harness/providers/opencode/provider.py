"""The `opencode` provider, which runs `opencode run` once for each attempt of a prompt step.

An attempt checks who would pay and what the project would run. It writes the step's settings to a
file, which `plugins/step.js` applies inside OpenCode.

If the plugin cannot load, no model is called.
"""

import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime
from tempfile import NamedTemporaryFile

from relay_domain.agents.mcp_clients import McpClient
from relay_harness.providers.base import (
    ALL_CAPABILITIES,
    Host,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
)
from relay_harness.providers.conversing import converse, query
from relay_harness.providers.opencode.billing import (
    METERED_VARIABLES,
    OWN_VARIABLES,
    require_subscriptions,
)
from relay_harness.providers.opencode.permissions import (
    FIXED_VARIABLES,
    step_settings,
    step_variables,
)
from relay_harness.providers.opencode.reader import (
    MODEL_ADVICE,
    DatabaseConflict,
    OpenCodeReader,
    SessionElsewhere,
)
from relay_harness.providers.opencode.settings import read_project
from relay_harness.providers.vendor_cli import (
    Command,
    VendorProvider,
    parse_json_object,
    prompt_with_schema,
    resume_or_start,
    run_probe,
)
from relay_host.processes.threads import run_to_completion
from relay_proto import jsontext
from relay_proto.errors import NotLoggedIn
from relay_proto.runs.failures import StepFailureError

MAX_STARTS = 4
"""How often to start after database conflicts. Each has a winner, so two nearly always do."""


class OpenCodeProvider(VendorProvider):
    """Runs prompt steps with OpenCode, and declares it as a vendor."""

    name = "opencode"
    install = "npm install -g opencode-ai"
    lowest_version = "1.19.5"
    sessions = {
        "pty": "relay_harness.providers.opencode.terminal:OpenCodeTerminal",
        "headless": "relay_harness.providers.opencode.headless:OpenCodeHeadless",
    }
    mcp_client = McpClient(
        name,
        "OpenCode",
        "opencode.json",
        servers_key="mcp",
        server=lambda url, headers: {
            "type": "remote",
            "url": url,
            "oauth": False,
            "headers": headers,
        },
    )
    agent_name = "OpenCode"
    capabilities = ALL_CAPABILITIES - {"agents"}
    own_variables = OWN_VARIABLES
    metered_variables = METERED_VARIABLES

    def probe_login(self, host: Host) -> None:
        if host.billing != "api":
            try:
                require_subscriptions(host)
            except StepFailureError as error:
                raise NotLoggedIn(error.failure.message) from None
        elif host.model and _lacks_model_provider(host.model.partition("/")[0], host):
            raise NotLoggedIn(f"OpenCode has no key for the model {host.model!r}. {MODEL_ADVICE}")

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        host = Host(context.cwd, context.env, context.billing, request.model)
        await asyncio.to_thread(self.require_program, host)
        plans = None
        if host.billing != "api":
            plans = await asyncio.to_thread(require_subscriptions, host)
        project = await asyncio.to_thread(read_project, host)
        settings = await asyncio.to_thread(step_settings, request, project, plans)
        with NamedTemporaryFile("w", encoding="utf-8", prefix="relay-opencode-") as file:
            await run_to_completion(lambda: print(json.dumps(settings), file=file, flush=True))
            return await self._ask(request, context, file.name)

    async def _ask(
        self, request: InvocationRequest, context: InvocationContext, settings_file: str
    ) -> InvocationResponse:
        # OpenCode trusts PWD over its real working directory.
        env = {**context.env, **FIXED_VARIABLES, "PWD": str(context.cwd)}
        step_env = {**env, **step_variables(settings_file)}
        prompt = prompt_with_schema(request).encode(errors="replace")

        async def ask(session: str | None, starts_left: int = MAX_STARTS) -> InvocationResponse:
            command = Command(_step_argv(request.model, session), step_env, self.install, prompt)
            reader = OpenCodeReader(request, now=lambda: datetime.now(UTC))
            try:
                return await converse(command, reader, context, request.idle_timeout)
            except DatabaseConflict:
                if starts_left == 1:
                    raise
                return await ask(session, starts_left - 1)

        try:
            return await resume_or_start("OpenCode", ask, request.resume_session, context)
        except SessionElsewhere:
            await self._move_conversation(str(request.resume_session), env, context)
            return await ask(request.resume_session)

    async def _move_conversation(
        self, session: str, env: dict[str, str], context: InvocationContext
    ) -> None:
        """Move a conversation to the step's folder, by exporting it and importing it there."""
        # The export goes to a file, since OpenCode exits before a pipe has taken a long one.
        with NamedTemporaryFile() as file:
            export = ["/bin/sh", "-c", 'exec opencode export "$0" > "$1"', session, file.name]
            await query(Command(export, env, self.install), context)
            saved = parse_json_object(await asyncio.to_thread(file.read))
        if saved:
            header = jsontext.dump({**saved, "messages": []}).encode()
            move = Command(["opencode", "import", "/dev/stdin"], env, self.install, header)
            await query(move, context)


def _step_argv(model: str | None, session: str | None) -> list[str]:
    """Return the step's command. Each value is joined to its flag, so it cannot pass for one."""
    optional = {"model": model, "session": session}
    return [
        *("opencode", "run", "--format=json"),
        "--title=Relay",  # Otherwise a model is paid to think of a title.
        *("--print-logs", "--log-level=ERROR"),  # Some errors are explained only there.
        *(f"--{flag}={value}" for flag, value in optional.items() if value),
    ]


def _lacks_model_provider(provider: str, host: Host) -> bool:
    """Return whether OpenCode is sure to have no key or login for a model's provider.

    Asking OpenCode takes seconds and may run a project's plugins, so that is the last resort.
    """
    if host.env.get(f"{provider.upper()}_API_KEY") or read_project(host).plugins:
        return False
    listed = run_probe(["opencode", "models"], replace(host, env={**host.env, **FIXED_VARIABLES}))
    providers = {line.partition("/")[0] for line in listed.stdout.decode(errors="replace").split()}
    return listed.returncode == 0 and provider not in providers
