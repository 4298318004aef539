"""Expresses a `permission_mode` as Codex's settings, keeping what user and project forbid.

Codex loads a trusted project's config and rules by itself. The settings here outrank those, and
take back whatever could run a program or leave the sandbox. The sandbox is described by what Codex
calls a permission profile.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from relay_harness.providers.codex.settings import ConfigFiles, TomlTable, table_at
from relay_harness.providers.environment import holds_no_secret
from relay_proto.fields import PermissionMode

NO_LOGIN_SHELL = {"allow_login_shell": False}
"""A login shell reads /etc/profile, which replaces the PATH that leads to the user's toolchains."""
PROJECT_MAY_SET = (
    *("web_search", "model_instructions_file"),
    *("project_doc_fallback_filenames", "project_doc_max_bytes"),
)
"""Settings that a step takes from the user's config, unless a trusted project sets them."""
GUARD_HOOK = ":pre_tool_use:"
"""Appears in the key of a hook that can refuse a call."""
FLAGS_SOURCE = "/<session-flags>/config.toml"
"""Codex's name, in the key of a hook, for the settings on its command line."""


PROFILES = {"read-only": ":read-only", "edit": ":workspace", "full": ":danger-full-access"}
"""Codex's built-in permission profile for each of Relay's modes."""
NEVER_UNSANDBOXED = {"/nonexistent/relay": "deny"}
"""A command that a `.rules` file allows runs outside the sandbox, unless some path is denied."""
WORKSPACE = ":workspace_roots"
ROOT = ":root"
DENIED = ("deny", "none")
TEMPORARY = {"exclude_slash_tmp": ":slash_tmp", "exclude_tmpdir_env_var": ":tmpdir"}


def confinement_settings(configs: ConfigFiles, mode: PermissionMode) -> dict[str, Any]:
    """Return the settings that hold a step or an agent to `mode`."""
    hooks = table_at(configs.user, "hooks", "state")
    has_guards = any(GUARD_HOOK in key for key in hooks)
    turned_off = {
        name: False
        for config in configs.loaded
        for name, is_on in table_at(config, "features").items()
        if is_on is False
    }
    # Plugins, apps, hooks and MCP servers run outside the sandbox, so they are turned off.
    settings: dict[str, Any] = {
        "approval_policy": "never",
        "features": {"plugins": False, "apps": False, "hooks": has_guards} | turned_off,
        "mcp_servers": dict(_disabled_servers(configs)),
    }
    if has_guards:
        state = {key: hooks[key] if GUARD_HOOK in key else {"enabled": False} for key in hooks}
        settings["hooks"] = {"state": state}
    return settings | NO_LOGIN_SHELL | _sandbox_settings(configs, mode)


def step_settings(configs: ConfigFiles, mode: PermissionMode) -> dict[str, Any]:
    """Return `confinement_settings`, plus the limits and instructions of the user's config.

    A step does not load that config, so these parts of it have to be passed as flags.
    """
    user = configs.user
    settings = confinement_settings(configs, mode)
    overridden = {key for config in configs.loaded_project for key in config}
    settings |= {key: user[key] for key in PROJECT_MAY_SET if key in user.keys() - overridden}
    if file := settings.get("model_instructions_file"):
        is_relative = not str(file).startswith("~")
        if is_relative:
            settings["model_instructions_file"] = str(configs.user_file.parent / file)
    if "hooks" in settings and (guards := table_at(user, "hooks").get("PreToolUse")):
        state = {
            key.replace(str(configs.user_file), FLAGS_SOURCE): value
            for key, value in settings["hooks"]["state"].items()
        }
        settings["hooks"] = {"PreToolUse": guards, "state": state}
    return settings | {"projects": configs.trust}


def shell_environment(configs: ConfigFiles, hidden: str, own: Mapping[str, str]) -> dict[str, Any]:
    """Return the configs' policy for the variables of commands, without `hidden`, with `own`."""
    layers = [table_at(config, "shell_environment_policy") for config in configs.loaded]
    policy = {key: value for layer in layers for key, value in layer.items()}
    filters, values = (
        {name: value for layer in layers for name, value in table_at(layer, key).items()}
        for key in ("filters", "set")
    )
    if "filters" in policy:
        policy["filters"] = filters | {hidden: "exclude"}
    else:
        policy["exclude"] = [*policy.get("exclude", ()), hidden]
    # Every user can read a command line, so a value that may be a secret is left out.
    public = {name: value for name, value in values.items() if not value or holds_no_secret(name)}
    return policy | {"set": {**public, **own}}


def _disabled_servers(configs: ConfigFiles) -> Iterator[tuple[str, TomlTable]]:
    """Yield a disabled entry for each MCP server of the configs.

    Each has a placeholder address, which Codex requires if it does not load that config.
    """
    for config in configs.all:
        for name, server in table_at(config, "mcp_servers").items():
            if "url" in table_at(server):
                yield name, {"enabled": False, "url": "http://localhost"}
            elif "command" in table_at(server):
                yield name, {"enabled": False, "command": "false"}


def _sandbox_settings(configs: ConfigFiles, mode: PermissionMode) -> dict[str, Any]:
    """Return the settings that define Relay's permission profile, and select it."""
    paths = _withheld_paths(configs, mode)
    if mode == "full" and not paths:
        return {"default_permissions": PROFILES[mode]}
    profile: dict[str, Any] = {"network": {"enabled": mode == "full"}}
    if mode == "full":
        profile["filesystem"] = {ROOT: "write", **paths}
    else:
        if configs.has_rules:
            paths |= NEVER_UNSANDBOXED
        profile |= {"extends": PROFILES[mode], "filesystem": paths}
    name = "relay"
    while any(name in table_at(config, "permissions") for config in configs.all):
        name += "-"  # Codex would merge two profiles of the same name.
    return {"default_permissions": name, "permissions": {name: profile}} | _root_marker(configs)


def _root_marker(configs: ConfigFiles) -> dict[str, Any]:
    """Mark the repository's root with a path that a subfolder cannot have.

    If a path is denied, Codex looks for AGENTS.md from inside its sandbox. That puts an empty
    `.git` in a writable working directory, so Codex would stop there and miss the root's file.
    """
    checkout = configs.checkout
    if checkout.cwd == checkout.root or "project_root_markers" in configs.user:
        return {}
    return {"project_root_markers": [f"../{checkout.root.name}/.git"]}


def _withheld_paths(configs: ConfigFiles, mode: PermissionMode) -> dict[str, Any]:
    """Return the paths to which the loaded configs restrict access."""
    paths: dict[str, Any] = {}
    for config in configs.loaded:
        if name := config.get("default_permissions"):
            listed = _profile_paths(configs, str(name))
            limits = _restricting_paths(listed, mode, is_an_allowlist=listed.get(ROOT) in DENIED)
            paths = _merge_paths(paths, limits)
        if mode == "edit":
            excluded = table_at(config, "sandbox_workspace_write")
            paths |= {path: "read" for key, path in TEMPORARY.items() if excluded.get(key)}
    return paths


def _profile_paths(configs: ConfigFiles, name: str | None) -> dict[str, Any]:
    """Return the paths of a profile, and of the profiles that it extends."""
    paths: dict[str, Any] = {}
    seen = set()
    while name and name not in seen and not name.startswith(":"):
        seen.add(name)
        profiles = [table_at(config, "permissions", name) for config in configs.loaded]
        for profile in profiles:
            paths = _merge_paths(paths, table_at(profile, "filesystem"))
        parents = [str(profile["extends"]) for profile in profiles if "extends" in profile]
        name = parents[-1] if parents else None
    # A profile that extends none of Codex's own can read only what it lists.
    return paths if name else {ROOT: "deny"} | paths


def _restricting_paths(
    paths: TomlTable, mode: PermissionMode, *, is_an_allowlist: bool
) -> dict[str, Any]:
    """Return those of a profile's paths that take access away. The mode says where to write."""
    limits: dict[str, Any] = {}
    for path, access in paths.items():
        is_set_by_mode = path in (".", WORKSPACE, ROOT, *TEMPORARY.values())
        if isinstance(access, dict):
            if below := _restricting_paths(access, mode, is_an_allowlist=is_an_allowlist):
                limits[path] = below
        elif access not in ("read", "write") or (access == "read" and not is_set_by_mode):
            limits[path] = access
        elif is_an_allowlist and path != ROOT:
            may_write = mode == "full" or (mode == "edit" and is_set_by_mode)
            limits[path] = access if may_write else "read"
    return limits


def _merge_paths(first: TomlTable, second: TomlTable) -> dict[str, Any]:
    """Merge two tables of paths. A denial in either one holds, and otherwise `first` wins."""
    merged = {**second, **first}
    for path in first.keys() & second.keys():
        if isinstance(first[path], dict) and isinstance(second[path], dict):
            merged[path] = _merge_paths(first[path], second[path])
        elif second[path] in DENIED:
            merged[path] = second[path]
    return merged
