"""Expresses a `permission_mode` and a step's `tools` as settings for Relay's plugins.

Inside OpenCode, `plugins/config.js` narrows these rules by the user's and the project's own.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.opencode.settings import ProjectFiles, read_restrictions
from relay_proto import jsontext
from relay_proto.runs.failures import FailureCode, StepFailureError

STEP_PLUGIN = Path(__file__).parent / "plugins/step.js"
AGENT = "relay"
"""The name of the agent, in OpenCode's sense of the word, that the plugins define."""
NO_PROJECT_CONFIG = "OPENCODE_DISABLE_PROJECT_CONFIG"
FIXED_VARIABLES = {
    NO_PROJECT_CONFIG: "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    # OpenCode installs a package before it loads any plugin. Offline, that would take a minute.
    "npm_config_fetch_retries": "0",
}

GUARDED_PERMISSIONS = ("edit", "bash", "webfetch", "websearch", "external_directory", "doom_loop")
"""What a read-only step may not do.

A step sets these to `ask`, which `opencode run` refuses. Unlike `deny`, that leaves a trace.
"""
ALIASES = {"write": "edit", "apply_patch": "edit"}
_TOOL = re.compile(r"(.*?)(?:\((.*)\))?", re.DOTALL)


def permission_rules(request: InvocationRequest, unsafe: str = "ask") -> dict[str, dict[str, str]]:
    """Return the action for each permission and pattern. The last match wins, so order matters.

    `unsafe` is the action for whatever the mode does not allow.
    """
    if request.permission_mode == "full":
        return {"*": {"*": "allow"}}
    rules = {"*": {"*": "deny"}}  # Hides the tools of plugins, which need not ask.
    rules |= {name: {"*": "allow"} for name in ("glob", "grep", "list", "todowrite", "task")}
    rules |= {name: {"*": unsafe} for name in GUARDED_PERMISSIONS}
    rules["read"] = {"*": "allow", "*.env": unsafe, "*.env.*": unsafe, "*.env.example": "allow"}
    if request.permission_mode == "edit":
        # Git runs what is written there: hooks, and commands in its config.
        rules["edit"] = {"*": "allow", ".git": unsafe, ".git/*": unsafe, "*/.git/*": unsafe}
    for tool in request.tools:
        parts = _TOOL.fullmatch(tool)
        assert parts
        name = parts[1]
        pattern = parts[2] or "*"
        known = ALIASES.get(name.lower(), name.lower())
        patterns = rules.setdefault(known if known in rules else name, {})
        patterns.pop(pattern, None)
        patterns[pattern] = "allow"
    return rules


def restrictions(
    request: InvocationRequest, project: ProjectFiles, unsafe: str = "ask"
) -> dict[str, Any]:
    """Return the argument for `restrict` in `plugins/config.js`."""
    config: dict[str, Any] = {
        "permission": permission_rules(request, unsafe),
        "snapshot": False,
        "mcp": {},
    }
    if request.permission_mode != "full":
        config |= {"formatter": False, "lsp": False}  # Both run the project's programs.
    return {
        "agent": AGENT,
        "config": config,
        "instructions": [str(file) for file in project.instructions],
        "folders": [str(folder) for folder in project.folders],
        "project_configs": [read_restrictions(config) for config in project.configs],
        "instead_of_asking": unsafe,
        "allow_denials": request.allow_denials,
    }


def step_settings(
    request: InvocationRequest, project: ProjectFiles, subscriptions: Sequence[str] | None
) -> dict[str, Any]:
    """Return the settings for `plugins/step.js`, or fail if untrusted plugins would run.

    They are kept out of OpenCode's own config, which expands `{file:…}` in any text.
    """
    if request.permission_mode != "full" and project.plugins and "plugins" not in request.tools:
        raise StepFailureError(
            f"OpenCode would run the project's plugins ({project.plugins[0]}), which no "
            "permission holds back. If you trust them, add 'plugins' to the step's `tools`, "
            "or set permission_mode='full'.",
            FailureCode.PERMISSION_DENIED,
        )
    of_step = {"subscriptions": subscriptions, "system_prompt": request.system_prompt}
    return restrictions(request, project) | of_step


def step_variables(settings_file: str) -> dict[str, str]:
    """Return the variables that load the plugin. Its settings are in a file, to exceed 128 KiB."""
    # Only the plugin defines this agent, so without the plugin no model is called.
    start = {"plugin": [STEP_PLUGIN.as_uri()], "default_agent": AGENT}
    return {
        "RELAY_OPENCODE_STEP": settings_file,
        "OPENCODE_CONFIG_CONTENT": jsontext.dump(start),
    }
