"""OpenAI's Codex, for prompt steps and as an agent. Start with `provider.py`."""

from relay_harness.providers.codex.provider import CodexProvider

__all__ = ["CodexProvider"]
