"""A `permission_mode` as a permission profile of Codex's, which keeps the user's denied paths."""

from typing import Any

from relay_harness.providers.codex.settings import Configs, Table, table
from relay_proto.runs.flow import PermissionMode

PROFILES = {"read-only": ":read-only", "edit": ":workspace", "full": ":danger-full-access"}
NEVER_UNSANDBOXED = {"/nonexistent/relay": "deny"}
"""A command that a `.rules` file allows runs outside the sandbox, unless some path is denied."""
WORKSPACE, ROOT = ":workspace_roots", ":root"
DENIED = ("deny", "none")
TEMPORARY = {"exclude_slash_tmp": ":slash_tmp", "exclude_tmpdir_env_var": ":tmpdir"}


def sandbox(configs: Configs, mode: PermissionMode) -> dict[str, Any]:
    """The settings that define the profile and select it."""
    paths = _withheld_paths(configs, mode)
    if mode == "full" and not paths:
        return {"default_permissions": PROFILES[mode]}
    profile: dict[str, Any] = {"network": {"enabled": mode == "full"}}
    if mode == "full":
        profile["filesystem"] = {ROOT: "write", **paths}
    else:
        paths |= NEVER_UNSANDBOXED if configs.has_rules else {}
        profile |= {"extends": PROFILES[mode], "filesystem": paths}
    name = "relay"
    while any(name in table(config, "permissions") for config in configs.all):
        name += "-"  # Codex would merge the two.
    return {"default_permissions": name, "permissions": {name: profile}} | _root_marker(configs)


def _root_marker(configs: Configs) -> dict[str, Any]:
    """Mark the repository's root with a path that a subfolder cannot have.

    If a path is denied, Codex looks for AGENTS.md from inside its sandbox. That puts an empty
    `.git` in a writable working directory, so Codex would stop there and miss the root's file.
    """
    checkout = configs.checkout
    if checkout.cwd == checkout.root or "project_root_markers" in configs.user:
        return {}
    return {"project_root_markers": [f"../{checkout.root.name}/.git"]}


def _withheld_paths(configs: Configs, mode: PermissionMode) -> dict[str, Any]:
    paths: dict[str, Any] = {}
    for config in (configs.user, *configs.loaded_project):
        if name := config.get("default_permissions"):
            own = _filesystem(configs, str(name))
            paths = _stricter(paths, _limits(own, mode, is_an_allowlist=own.get(ROOT) in DENIED))
        if mode == "edit":
            excluded = table(config, "sandbox_workspace_write")
            paths |= {path: "read" for key, path in TEMPORARY.items() if excluded.get(key)}
    return paths


def _filesystem(configs: Configs, name: str | None) -> dict[str, Any]:
    """The paths of a profile and of those that it extends."""
    paths: dict[str, Any] = {}
    seen = set()
    while name and name not in seen and not name.startswith(":"):
        seen.add(name)
        layers = (configs.user, *configs.loaded_project)
        profiles = [table(config, "permissions", name) for config in layers]
        for profile in profiles:
            paths = _stricter(paths, table(profile, "filesystem"))
        name = next((str(p["extends"]) for p in reversed(profiles) if "extends" in p), None)
    # A profile that extends none of Codex's own can read only what it lists.
    return paths if name else {ROOT: "deny"} | paths


def _limits(paths: Table, mode: PermissionMode, *, is_an_allowlist: bool) -> dict[str, Any]:
    """Of a profile's paths, what takes access away. Where to write is for the mode to say."""
    limits: dict[str, Any] = {}
    for path, access in paths.items():
        is_the_modes = path in (".", WORKSPACE, ROOT, *TEMPORARY.values())
        if isinstance(access, dict):
            if below := _limits(access, mode, is_an_allowlist=is_an_allowlist):
                limits[path] = below
        elif access not in ("read", "write") or (access == "read" and not is_the_modes):
            limits[path] = access
        elif is_an_allowlist and path != ROOT:
            may_write = mode == "full" or (mode == "edit" and is_the_modes)
            limits[path] = access if may_write else "read"
    return limits


def _stricter(one: Table, other: Table) -> dict[str, Any]:
    """Merge two tables of paths. A denial in either holds, and otherwise `one` does."""
    merged = {**other, **one}
    for path in one.keys() & other.keys():
        if isinstance(one[path], dict) and isinstance(other[path], dict):
            merged[path] = _stricter(one[path], other[path])
        elif other[path] in DENIED:
            merged[path] = other[path]
    return merged
