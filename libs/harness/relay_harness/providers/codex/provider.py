"""One attempt: check who pays, then ask Codex."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from relay_harness.providers.base import (
    Host,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
)
from relay_harness.providers.codex.config import (
    Setup,
    codex_home,
    config_flags,
    read_config,
    read_setup,
    setup_of,
)
from relay_harness.providers.codex.reader import LOG_FILTER, LOG_IN, CodexReader
from relay_harness.providers.conversing import converse
from relay_harness.providers.environment import AWS_CREDENTIALS, zone_of
from relay_harness.providers.vendor_cli import (
    Command,
    VendorProvider,
    prompt_with_schema,
    resume_or_begin,
    run_briefly,
)
from relay_proto.errors import InvalidSettings, NoProvider, NotLoggedIn
from relay_proto.failures import FailureCode, StepFailureError

SANDBOXES = {"read-only": "read-only", "edit": "workspace-write", "full": "danger-full-access"}
NO_EXTENSIONS = {"plugins": False, "apps": False, "hooks": False}
"""For `features`. No sandbox holds these."""
SUBSCRIPTIONS = ("ChatGPT", "access token", "personal access token")
"""As `codex login status` names them. The tokens are those of a ChatGPT workspace."""


class CodexProvider(VendorProvider):
    name = "codex"
    install = "npm install -g @openai/codex"
    lowest_version = "0.177.3"
    sessions = {
        "pty": "relay_harness.agents.codex.terminal:CodexTerminal",
        "headless": "relay_harness.agents.codex.headless:CodexHeadless",
    }
    capabilities = frozenset({"session", "system_prompt", "edit", "full"})
    own_variables = (
        "CODEX_HOME",
        "CODEX_SQLITE_HOME",
        "CODEX_ACCESS_TOKEN",
        "CODEX_CA_CERTIFICATE",
    )
    metered_variables = (
        *("CODEX_API_KEY", "CODEX_OSS_*"),
        *("OPENAI_*", "AZURE_OPENAI_*", "AWS_BEARER_TOKEN_BEDROCK"),
    )

    def cloud_variables(self, env: Mapping[str, str]) -> tuple[str, ...]:
        try:
            chosen = read_config(Host(Path(), env, "api")).get("model_provider")
        except InvalidSettings:
            return ()  # The probe names the broken file.
        return AWS_CREDENTIALS if str(chosen).startswith("amazon-bedrock") else ()

    def probe_login(self, host: Host) -> None:
        setup = read_setup(host)
        if host.billing != "api":
            _require_subscription(host)
        elif variable := setup.model_provider.get("env_key"):
            # Codex also takes variables from the `.env` file in its home.
            if not setup.env.get(str(variable)) and not (codex_home(host) / ".env").exists():
                raise NotLoggedIn(
                    f"Codex's model provider takes its key from {variable}, which the step would "
                    'not get. Set it, and list it under "env_allow" in your settings.json.'
                )
        elif setup.needs_login and "Not logged in" in _login_status(host):
            raise NotLoggedIn(f"Codex has no key, and is not logged in. {LOG_IN}")

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        host = Host(context.cwd, context.env, context.billing, request.model)
        setup = setup_of(await asyncio.to_thread(self.checked_config, host), host)

        async def ask(session: str | None) -> InvocationResponse:
            env = setup.env | {"RUST_LOG": LOG_FILTER}
            argv = ["codex", *_arguments(request, setup, session)]
            command = Command(argv, env, self.install, _turn(request, session))
            reader = CodexReader(request, now=lambda: datetime.now(UTC), zone=zone_of(host.env))
            return await converse(command, reader, context, request.idle_timeout)

        return await resume_or_begin("Codex", ask, request.resume_session, context)

    def checked_config(self, host: Host) -> dict[str, Any]:
        """The login may have changed since the run began, or this may be another host."""
        try:
            self.probe(host)
            return read_config(host)
        except NotLoggedIn as error:
            raise StepFailureError(error.message, FailureCode.AUTHENTICATION) from None
        except NoProvider as error:
            raise StepFailureError(error.message, FailureCode.NO_PROVIDER) from None
        except InvalidSettings as error:
            raise StepFailureError(error.message) from None


def _login_status(host: Host) -> str:
    ran = run_briefly(["codex", "login", "status"], host)
    return (ran.stdout + ran.stderr).decode(errors="replace")


def _require_subscription(host: Host) -> None:
    """What is not known is refused, since it may cost money."""
    status = _login_status(host)
    if any(f"Logged in using {kind}" in status for kind in SUBSCRIPTIONS):
        return
    if "Not logged in" in status:
        why = "Codex is not logged in."
    elif "API key" in status:  # The rest of that line is a part of the key.
        why = "Codex is logged in with an API key, so it would pay by the token."
    else:
        why = f"`codex login status` does not show a subscription: {status.strip()[-300:]!r}."
    raise NotLoggedIn(f"{why} Billing is 'subscription', so API keys are withheld. {LOG_IN}")


def _arguments(request: InvocationRequest, setup: Setup, session: str | None) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for a flag itself."""
    # The commands that Codex runs get the step's own RUST_LOG, and not the one that Relay reads.
    own_log = {name: value for name, value in setup.env.items() if name == "RUST_LOG"}
    settings = setup.settings | {
        "approval_policy": "never",
        "features": NO_EXTENSIONS,
        "shell_environment_policy": {"exclude": ["RUST_LOG"], "set": own_log},
    }
    if request.system_prompt:
        settings["developer_instructions"] = request.system_prompt
    return [
        *("exec", "--json", "--color=never", "--skip-git-repo-check", "--ignore-user-config"),
        # A rule that allows a command runs it outside the sandbox.
        *([] if request.permission_mode == "full" else ["--ignore-rules"]),
        f"--sandbox={SANDBOXES[request.permission_mode]}",
        *([f"--model={request.model}"] if request.model else []),
        *config_flags(settings),
        *(["resume", "--", session] if session else []),
        "-",
    ]


def _turn(request: InvocationRequest, session: str | None) -> bytes:
    """A resumed conversation keeps its first instructions, so the step's own go in its message."""
    prompt = prompt_with_schema(request)
    if session and request.system_prompt:
        prompt = f"{request.system_prompt}\n\n{prompt}"
    return prompt.encode(errors="replace")
