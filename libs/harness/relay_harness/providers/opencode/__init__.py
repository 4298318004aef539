"""OpenCode, run once for each attempt."""

from relay_harness.providers.opencode.provider import OpenCodeProvider

__all__ = ["OpenCodeProvider"]
