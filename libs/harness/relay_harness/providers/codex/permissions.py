"""Codex's settings under a `permission_mode`, with what the user and the project forbid.

Codex loads a trusted project's config and rules by itself. The settings here outrank those, and
take back whatever could run a program or leave the sandbox.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from relay_harness.providers.codex.sandbox import sandbox
from relay_harness.providers.codex.settings import Configs, Table, table
from relay_harness.providers.environment import holds_no_secret
from relay_proto.runs.flow import PermissionMode

OWN_PATH = {"allow_login_shell": False}
"""A login shell reads /etc/profile, which replaces the PATH that leads to the user's toolchains."""
PROJECT_MAY_SET = (
    *("web_search", "model_instructions_file"),
    *("project_doc_fallback_filenames", "project_doc_max_bytes"),
)
GUARD = ":pre_tool_use:"
"""In the key of a hook that can refuse a call."""
FLAGS_SOURCE = "/<session-flags>/config.toml"
"""Codex's name, in the key of a hook, for the settings on its command line."""


def confined(configs: Configs, mode: PermissionMode) -> dict[str, Any]:
    """The settings that hold a step or an agent to `mode`."""
    hooks = table(configs.user, "hooks", "state")
    has_guards = any(GUARD in key for key in hooks)
    turned_off = {
        name: False
        for config in (configs.user, *configs.loaded_project)
        for name, is_on in table(config, "features").items()
        if is_on is False
    }
    # No sandbox holds plugins, apps, hooks or MCP servers.
    settings: dict[str, Any] = {
        "approval_policy": "never",
        "features": {"plugins": False, "apps": False, "hooks": has_guards} | turned_off,
        "mcp_servers": dict(_disabled_servers(configs)),
    }
    if has_guards:
        state = {key: hooks[key] if GUARD in key else {"enabled": False} for key in hooks}
        settings["hooks"] = {"state": state}
    return settings | OWN_PATH | sandbox(configs, mode)


def for_a_step(configs: Configs, mode: PermissionMode) -> dict[str, Any]:
    """`confined`, with what restricts or instructs in the user's file, which no step loads."""
    user, settings = configs.user, confined(configs, mode)
    overridden = {key for config in configs.loaded_project for key in config}
    settings |= {key: user[key] for key in PROJECT_MAY_SET if key in user.keys() - overridden}
    if file := settings.get("model_instructions_file"):
        is_relative = not str(file).startswith("~")
        settings["model_instructions_file"] = (
            configs.user_file.parent / file if is_relative else file
        )
    if "hooks" in settings and (guards := table(user, "hooks").get("PreToolUse")):
        state = {
            key.replace(str(configs.user_file), FLAGS_SOURCE): value
            for key, value in settings["hooks"]["state"].items()
        }
        settings["hooks"] = {"PreToolUse": guards, "state": state}
    return settings | {"projects": configs.trust}


def shell_environment(configs: Configs, hidden: str, own: Mapping[str, str]) -> dict[str, Any]:
    """The variables that commands get: the policy of the configs, without `hidden`, with `own`."""
    layers = [
        table(each, "shell_environment_policy") for each in (configs.user, *configs.loaded_project)
    ]
    policy = {key: value for layer in layers for key, value in layer.items()}
    filters, values = (
        {name: value for layer in layers for name, value in table(layer, key).items()}
        for key in ("filters", "set")
    )
    if "filters" in policy:
        policy["filters"] = filters | {hidden: "exclude"}
    else:
        policy["exclude"] = [*policy.get("exclude", ()), hidden]
    # Every user can read a command line, so a value that may be a secret is left out.
    public = {name: value for name, value in values.items() if not value or holds_no_secret(name)}
    return policy | {"set": {**public, **own}}


def _disabled_servers(configs: Configs) -> Iterator[tuple[str, Table]]:
    """Each has a stand-in for its address, which Codex needs if it does not load that config."""
    for config in configs.all:
        for name, server in table(config, "mcp_servers").items():
            if "url" in table(server):
                yield name, {"enabled": False, "url": "http://localhost"}
            elif "command" in table(server):
                yield name, {"enabled": False, "command": "false"}
