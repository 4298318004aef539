"""OpenCode, for prompt steps and as an agent. Start with `provider.py`.

Relay sets OpenCode up, and learns what it does, through the JavaScript in `plugins/`: `step.js` for
a prompt step, and `agent.js` and `view.js` for an agent.
"""

from relay_harness.providers.opencode.provider import OpenCodeProvider

__all__ = ["OpenCodeProvider"]
