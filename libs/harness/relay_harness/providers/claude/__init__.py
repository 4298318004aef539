"""Claude Code, for prompt steps and as an agent. Start with `provider.py`.

Besides the usual files, `guard.py` and `instructions.py` are scripts that Claude runs as hooks.
"""

from relay_harness.providers.claude.provider import ClaudeProvider

__all__ = ["ClaudeProvider"]
