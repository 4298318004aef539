"""The Gemini CLI, run once for each attempt."""

from relay_harness.providers.gemini.provider import GeminiProvider

__all__ = ["GeminiProvider"]
