"""Google's Gemini CLI, for prompt steps and as an agent. Start with `provider.py`."""

from relay_harness.providers.gemini.provider import GeminiProvider

__all__ = ["GeminiProvider"]
