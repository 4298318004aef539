"""A request, as Claude's arguments and standard input."""

from collections.abc import Sequence
from typing import Any

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.claude.billing import METERED_SWITCHES
from relay_harness.providers.claude.preferences import Preferences
from relay_harness.providers.vendor_cli import prompt_with_schema
from relay_proto import jsontext
from relay_proto.flow import Billing, PermissionMode

MODES = {"read-only": "dontAsk", "edit": "acceptEdits", "full": "bypassPermissions"}
UNGUARDED_TOOLS = ("EnterWorktree", "Agent(isolation:worktree)", "CronCreate", "SendMessage")
"""These act beyond the conversation, and no permission mode holds them back."""
NO_METERED_SWITCHES = dict.fromkeys(METERED_SWITCHES, "")
"""For `env` in the settings. ~/.claude.json is always read, and can set variables too."""
STREAM_FLAGS = (
    *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
    "--include-partial-messages",  # Counts output tokens, and shows life in a long reply.
)


def settings_flags(
    request: InvocationRequest, preferences: Preferences, billing: Billing
) -> list[str]:
    settings = confined_settings(request.permission_mode, request.tools, preferences, billing)
    return ["--setting-sources=", f"--settings={jsontext.dump(settings)}"]


def confined_settings(
    mode: PermissionMode, tools: Sequence[str], preferences: Preferences, billing: Billing
) -> dict[str, Any]:
    """All the settings of a Claude that loads none of its files."""
    deny = list(preferences.deny)
    if mode != "full":
        deny += [tool for tool in UNGUARDED_TOOLS if tool not in tools]
    settings: dict[str, Any] = {"permissions": {"deny": deny}, "autoMemoryEnabled": False}
    if preferences.model:
        settings["model"] = preferences.model
    if billing != "api":
        settings["env"] = NO_METERED_SWITCHES
    elif preferences.api_key_helper:
        settings["apiKeyHelper"] = preferences.api_key_helper
    return settings


def run_flags(request: InvocationRequest, session: str | None) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for a flag itself."""
    optional = {
        "model": request.model,
        "append-system-prompt": request.system_prompt,
        "max-budget-usd": request.max_budget_usd,
        "resume": session,
    }
    return [
        *STREAM_FLAGS,
        "--system-prompt-snapshot=off",  # Or a resumed conversation keeps its first one.
        "--add-dir=.",  # Brings back the project's CLAUDE.md, which goes with its settings.
        *("--strict-mcp-config", "--disable-slash-commands"),
        f"--permission-mode={MODES[request.permission_mode]}",
        *(f"--allowedTools={tool}" for tool in request.tools),
        *(f"--{flag}={value}" for flag, value in optional.items() if value is not None),
    ]


def turn(request: InvocationRequest) -> bytes:
    return f"{jsontext.dump(user_message(prompt_with_schema(request)))}\n".encode()


def user_message(text: str) -> dict[str, Any]:
    """With `client_composed`, Claude runs no /command in the text and inlines no @file."""
    return {"type": "user", "client_composed": True, "message": {"role": "user", "content": text}}
