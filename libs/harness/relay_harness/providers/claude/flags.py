"""A request, as Claude's arguments and standard input."""

from typing import Any

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.claude.billing import METERED_SWITCHES
from relay_harness.providers.claude.preferences import Preferences
from relay_harness.providers.vendor_cli import prompt_with_schema
from relay_proto import jsontext
from relay_proto.flow import Billing

MODES = {"read-only": "dontAsk", "edit": "acceptEdits", "full": "bypassPermissions"}
UNGUARDED_TOOLS = ("EnterWorktree", "Agent(isolation:worktree)", "CronCreate", "SendMessage")
"""These act beyond the conversation, and no permission mode holds them back."""


def settings_flags(
    request: InvocationRequest, preferences: Preferences, billing: Billing
) -> list[str]:
    deny = list(preferences.deny)
    if request.permission_mode != "full":
        deny += [tool for tool in UNGUARDED_TOOLS if tool not in request.tools]
    settings: dict[str, Any] = {"permissions": {"deny": deny}, "autoMemoryEnabled": False}
    if preferences.model:
        settings["model"] = preferences.model
    if billing != "api":
        # ~/.claude.json is always read, and can set variables too.
        settings["env"] = dict.fromkeys(METERED_SWITCHES, "")
    elif preferences.api_key_helper:
        settings["apiKeyHelper"] = preferences.api_key_helper
    return ["--setting-sources=", f"--settings={jsontext.dump(settings)}"]


def run_flags(request: InvocationRequest, session: str | None) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for a flag itself."""
    optional = {
        "model": request.model,
        "append-system-prompt": request.system_prompt,
        "max-budget-usd": request.max_budget_usd,
        "resume": session,
    }
    return [
        *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
        "--include-partial-messages",  # Counts output tokens, and shows life in a long reply.
        "--system-prompt-snapshot=off",  # Or a resumed conversation keeps its first one.
        "--add-dir=.",  # Brings back the project's CLAUDE.md, which goes with its settings.
        *("--strict-mcp-config", "--disable-slash-commands"),
        f"--permission-mode={MODES[request.permission_mode]}",
        *(f"--allowedTools={tool}" for tool in request.tools),
        *(f"--{flag}={value}" for flag, value in optional.items() if value is not None),
    ]


def turn(request: InvocationRequest) -> bytes:
    """With `client_composed`, Claude runs no /command in the text and inlines no @file."""
    message = {"role": "user", "content": prompt_with_schema(request)}
    line = jsontext.dump({"type": "user", "client_composed": True, "message": message})
    return f"{line}\n".encode()
