"""A launch, as Claude's arguments and environment."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relay_harness.agents.base import MCP_SERVER, TOKEN_VARIABLE, Launch
from relay_harness.providers.base import Host
from relay_harness.providers.claude import ClaudeProvider
from relay_harness.providers.claude.billing import require_subscription
from relay_harness.providers.claude.flags import MODES, NO_METERED_SWITCHES, confined_settings
from relay_harness.providers.claude.preferences import Preferences, read_preferences
from relay_harness.providers.vendor_cli import parse_event, run_briefly
from relay_proto import jsontext
from relay_proto.errors import NoProvider
from relay_proto.failures import FailureCode, StepFailureError


@dataclass(frozen=True)
class ClaudeCommand:
    argv: list[str]
    env: dict[str, str]

    def resuming(self, conversation: str | None) -> list[str]:
        return [*self.argv, f"--resume={conversation}"] if conversation else self.argv


def prepare(launch: Launch, settings: Mapping[str, Any], *, loads_project: bool) -> ClaudeCommand:
    """It blocks. The login is checked for each life, with the settings that the agent will have."""
    host = Host(launch.cwd, launch.env, launch.billing)
    preferences = read_preferences(launch.cwd, launch.env)
    env = ClaudeProvider().environment(preferences, host)
    flags = settings_flags(launch, preferences, settings, loads_project=loads_project)
    if launch.billing != "api":
        try:
            argv = [*launch.command, *flags, "auth", "status"]
            status = run_briefly(argv, Host(launch.cwd, env, launch.billing)).stdout
        except NoProvider as error:
            raise StepFailureError(error.message, FailureCode.NO_PROVIDER) from None
        require_subscription(parse_event(status), env)
    return ClaudeCommand([*launch.command, *run_flags(launch), *flags], env)


def settings_flags(
    launch: Launch, preferences: Preferences, more: Mapping[str, Any], *, loads_project: bool
) -> list[str]:
    """With a mode Claude loads no settings, as in a prompt step. Otherwise these outrank them."""
    sources: str | None
    if mode := launch.permission_mode:
        settings, sources = confined_settings(mode, (), preferences, launch.billing), ""
        if preferences.has_accepted_bypass:
            settings["skipDangerousModePermissionPrompt"] = True
    else:
        settings = {"permissions": {"deny": list(preferences.deny)}}
        sources = None if loads_project else "user"
        if launch.billing != "api":
            settings |= {"env": NO_METERED_SWITCHES, "apiKeyHelper": ""}
    env = settings.get("env", {}) | more.get("env", {})
    flag = f"--settings={jsontext.dump({**settings, **more, 'env': env})}"
    # `--add-dir` brings back the project's CLAUDE.md, which goes with its settings.
    return [flag] if sources is None else ["--add-dir=.", f"--setting-sources={sources}", flag]


def run_flags(launch: Launch) -> list[str]:
    """Of two flags Claude takes the last, so the user's come first."""
    args, own_prompt = _split(launch.args)
    prompt = "\n\n".join(filter(None, [own_prompt, launch.instructions]))
    flags = [*args, "--system-prompt-snapshot=off"]
    if launch.model:
        flags.append(f"--model={launch.model}")
    if prompt:
        flags.append(f"--append-system-prompt={prompt}")
    if launch.permission_mode:
        flags += [f"--permission-mode={MODES[launch.permission_mode]}", "--strict-mcp-config"]
    if launch.mcp_url:
        # Claude fills in the variable. Without `alwaysLoad`, it hides the tools behind a search.
        headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
        server = {"type": "http", "url": launch.mcp_url, "alwaysLoad": True, "headers": headers}
        config = jsontext.dump({"mcpServers": {MCP_SERVER: server}})
        flags += [f"--mcp-config={config}", f"--allowedTools=mcp__{MCP_SERVER}"]
    return flags


def _split(args: Sequence[str]) -> tuple[list[str], str | None]:
    """The user's arguments, and apart from them their addition to the system prompt."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--append-system-prompt", nargs="?")
    parser.add_argument("--settings", nargs="?")
    known, others = parser.parse_known_args(args)
    if known.settings:
        raise StepFailureError(
            "Relay passes Claude its own --settings, so `args` cannot. Put these settings in "
            "Claude's settings.json.",
            FailureCode.INVALID_VALUE,
        )
    return others, known.append_system_prompt
