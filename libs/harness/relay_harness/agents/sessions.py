"""Which session drives which CLI. Each is imported when it is first needed."""

from pkgutil import resolve_name

from relay_harness.agents.base import Session
from relay_proto.agents.terms import AgentRuntime

_SESSIONS: dict[tuple[str | None, AgentRuntime], str] = {
    ("claude", "pty"): "claude.terminal:ClaudeTerminal",
    ("claude", "headless"): "claude.headless:ClaudeHeadless",
    ("codex", "pty"): "codex.terminal:CodexTerminal",
    ("codex", "headless"): "codex.headless:CodexHeadless",
    ("gemini", "pty"): "gemini.terminal:GeminiTerminal",
    ("gemini", "headless"): "gemini.headless:GeminiHeadless",
    ("opencode", "pty"): "opencode.terminal:OpenCodeTerminal",
    ("opencode", "headless"): "opencode.headless:OpenCodeHeadless",
    (None, "pty"): "generic:GenericTerminal",
    (None, "headless"): "acp:AcpSession",
}


def session_type(vendor: str | None, runtime: AgentRuntime) -> type[Session]:
    kind: type[Session] = resolve_name(f"{__package__}.{_SESSIONS[vendor, runtime]}")
    return kind
