"""Claude Code, run once for each attempt."""

from relay_harness.providers.claude.provider import ClaudeProvider

__all__ = ["ClaudeProvider"]
