"""Prepares Claude to run as an agent. Both `terminal.py` and `headless.py` use this module."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from relay_harness.providers.base import Host
from relay_harness.providers.claude import ClaudeProvider
from relay_harness.providers.claude.billing import NO_METERED_SWITCHES, require_subscription
from relay_harness.providers.claude.settings import read_settings_files
from relay_harness.providers.claude.setup import NO_SETTINGS, PERMISSION_MODES, ClaudeSetup
from relay_harness.providers.vendor_cli import JsonObject, parse_json_object, run_probe
from relay_harness.sessions.base import UsageLimit
from relay_harness.sessions.launch import MCP_SERVER, TOKEN_VARIABLE, LaunchSpec, no_proxy_for
from relay_host.files import read_text
from relay_proto import jsontext
from relay_proto.errors import NoProvider
from relay_proto.runs.failures import FailureCode, StepFailureError

OVERAGE_MESSAGE = (
    'Claude would go on paying by the token, which needs "allow_overage" in settings.json.'
)


@dataclass(frozen=True)
class ClaudeCommand:
    """The arguments and the environment that start Claude as an agent."""

    argv: list[str]
    env: dict[str, str]

    def resuming(self, conversation: str | None) -> list[str]:
        """Return the arguments, with the flag that resumes `conversation` if there is one."""
        return [*self.argv, f"--resume={conversation}"] if conversation else self.argv


def prepare_agent(
    launch: LaunchSpec,
    settings: Mapping[str, Any],
    *,
    loads_project: bool,
    in_a_terminal: bool = False,
) -> ClaudeCommand:
    """Write the agent's settings, check its login, and return its command. This blocks.

    The login is checked for each incarnation, with the settings that the agent will have.

    Args:
        launch: The incarnation to start.
        settings: The `hooks` and `env` that the session itself needs.
        loads_project: Whether Claude may load the project's settings, if there is no permission
            mode.
        in_a_terminal: Whether the runtime is `pty`.
    """
    host = Host(launch.cwd, launch.env, launch.billing)
    setup = ClaudeSetup(launch.folder, host, read_settings_files(launch.cwd, launch.env))
    env = ClaudeProvider().environment(setup.files.user, host)
    source_flags = _choose_settings(setup, launch, loads_project=loads_project)
    setup.settings["env"] = setup.settings.get("env", {}) | settings.get("env", {})
    # The `env` of a settings file outranks the process's variables, so NO_PROXY goes there too.
    if gateway := launch.env.get("RELAY_URL"):
        files = setup.files.all
        setup.settings["env"] |= no_proxy_for(gateway, env, *(file.settings.env for file in files))
    for event, groups in settings.get("hooks", {}).items():
        setup.add_hooks(event, groups)
    args, user_prompt = _split_system_prompt(launch)
    prompt = "\n\n".join(filter(None, [user_prompt, launch.instructions]))
    flags = [*source_flags, *setup.write(prompt, in_a_terminal=in_a_terminal)]
    if launch.billing != "api":
        try:
            argv = [*launch.command, *flags, "auth", "status"]
            status = run_probe(argv, Host(launch.cwd, env, launch.billing)).stdout
        except NoProvider as error:
            raise StepFailureError(error.message, FailureCode.NO_PROVIDER) from None
        require_subscription(parse_json_object(status), env)
    # If a flag is given twice, Claude takes the last. The user's come first, so Relay's win.
    return ClaudeCommand([*launch.command, *args, *_agent_flags(launch), *flags], env)


def _choose_settings(setup: ClaudeSetup, launch: LaunchSpec, *, loads_project: bool) -> list[str]:
    """Fill in `setup`, and return the flag for the settings files that Claude loads by itself.

    With a permission mode, Claude loads none, as in a prompt step. Otherwise it loads some, and the
    settings of `setup` outrank them.
    """
    if mode := launch.permission_mode:
        setup.confine(mode, (), trusts_hooks=launch.trust_cwd)
        if setup.files.user.settings.skip_dangerous_mode_permission_prompt:
            setup.settings["skipDangerousModePermissionPrompt"] = True
        return [NO_SETTINGS]
    setup.restrict()
    if launch.billing != "api":
        setup.settings |= {"env": NO_METERED_SWITCHES, "apiKeyHelper": ""}
    if loads_project:
        return []
    setup.keep_guards(setup.files.loaded_by_claude, trusts_hooks=False)
    setup.load_instructions()
    return [f"{NO_SETTINGS}user"]


def _agent_flags(launch: LaunchSpec) -> list[str]:
    flags = ["--system-prompt-snapshot=off"]
    if launch.model:
        flags.append(f"--model={launch.model}")
    if launch.permission_mode:
        flags += [
            f"--permission-mode={PERMISSION_MODES[launch.permission_mode]}",
            "--strict-mcp-config",
        ]
    if launch.mcp_url:
        # Claude fills in the variable. Without `alwaysLoad`, it hides the tools behind a search.
        headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
        server = {"type": "http", "url": launch.mcp_url, "alwaysLoad": True, "headers": headers}
        config = jsontext.dump({"mcpServers": {MCP_SERVER: server}})
        flags += [f"--mcp-config={config}", f"--allowedTools=mcp__{MCP_SERVER}"]
    return flags


def _split_system_prompt(launch: LaunchSpec) -> tuple[list[str], str | None]:
    """Split the user's arguments into the other flags and their addition to the system prompt."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--append-system-prompt", nargs="?")
    parser.add_argument("--append-system-prompt-file", nargs="?")
    parser.add_argument("--settings", nargs="?")
    known, others = parser.parse_known_args(launch.args)
    if known.settings:
        raise StepFailureError(
            "Relay passes Claude its own --settings, so `args` cannot. Put these settings in "
            "Claude's settings.json.",
            FailureCode.INVALID_VALUE,
        )
    if not known.append_system_prompt_file:
        return others, known.append_system_prompt
    try:
        return others, read_text(launch.cwd / known.append_system_prompt_file)
    except ValueError as error:
        raise StepFailureError(str(error), FailureCode.INVALID_VALUE) from None


def usage_limit_from(info: JsonObject, message: str) -> UsageLimit:
    """Build a limit, with the reset time of `rate_limit_info`. Only a subscription has that."""
    match info:
        case {"status": "rejected", "resetsAt": int(at) | float(at)}:
            return UsageLimit(message, datetime.fromtimestamp(at, UTC))
    return UsageLimit(message)
