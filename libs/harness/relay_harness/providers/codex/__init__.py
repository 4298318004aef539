"""OpenAI's Codex, run once for each attempt."""

from relay_harness.providers.codex.provider import CodexProvider

__all__ = ["CodexProvider"]
