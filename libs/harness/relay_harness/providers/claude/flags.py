"""A request, as Claude's arguments and standard input."""

from typing import Any

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.vendor_cli import prompt_with_schema
from relay_proto import jsontext

MODES = {"read-only": "dontAsk", "edit": "acceptEdits", "full": "bypassPermissions"}
NO_SETTINGS = "--setting-sources="
HOOKS_TOOL = "hooks"
"""In a step's `tools`, it lets the hooks run that Relay would otherwise refuse."""
STREAM_FLAGS = (
    *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
    "--include-partial-messages",  # Counts output tokens, and shows life in a long reply.
)


def run_flags(request: InvocationRequest, session: str | None) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for a flag itself."""
    optional = {
        "model": request.model,
        # Claude would stop at its own idea of the price, and not at the user's.
        "max-budget-usd": None if request.model in request.prices else request.max_budget_usd,
        "resume": session,
    }
    return [
        *STREAM_FLAGS,
        "--system-prompt-snapshot=off",  # Or a resumed conversation keeps its first one.
        *("--strict-mcp-config", "--disable-slash-commands"),
        f"--permission-mode={MODES[request.permission_mode]}",
        *(f"--allowedTools={tool}" for tool in request.tools if tool != HOOKS_TOOL),
        *(f"--{flag}={value}" for flag, value in optional.items() if value is not None),
    ]


def turn(request: InvocationRequest) -> bytes:
    return f"{jsontext.dump(user_message(prompt_with_schema(request)))}\n".encode()


def user_message(text: str) -> dict[str, Any]:
    """With `client_composed`, Claude runs no /command in the text and inlines no @file."""
    return {"type": "user", "client_composed": True, "message": {"role": "user", "content": text}}
