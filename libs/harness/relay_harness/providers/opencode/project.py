"""What OpenCode would load from the working directory and the folders above it."""

import re
from dataclasses import dataclass
from pathlib import Path

from relay_harness.providers.base import Host

CONFIGS = ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc")
_PLUGIN_KEY = re.compile(r'"plugins?"(?!\s*:\s*\[\s*\])')
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


@dataclass(frozen=True)
class Project:
    instructions: list[Path]
    """OpenCode drops these when told to ignore the project's config."""
    plugins: list[Path]
    """OpenCode runs these even when told to ignore the project's config, and with `--pure`."""


def read_project(host: Host) -> Project:
    folders = _up_to_the_repository(host.cwd.resolve())
    home = Path(host.env.get("HOME") or Path.home()).resolve()
    plugins = [file for folder in folders if folder != home for file in _plugins_in(folder)]
    return Project([folder / "AGENTS.md" for folder in reversed(folders)], plugins)


def _up_to_the_repository(cwd: Path) -> list[Path]:
    folders = []
    for folder in (cwd, *cwd.parents):
        folders.append(folder)
        if (folder / ".git").exists():
            break
    return folders


def _plugins_in(folder: Path) -> list[Path]:
    scripts = [
        script
        for name in ("plugin", "plugins")
        for script in sorted((folder / ".opencode" / name).glob("*.[jt]s"))
    ]
    return scripts + [folder / name for name in CONFIGS if _names_a_plugin(folder / name)]


def _names_a_plugin(config: Path) -> bool:
    try:
        text = config.read_text("utf-8", errors="replace")
    except OSError:
        return False  # OpenCode cannot read it either.
    return bool(_PLUGIN_KEY.search(_ESCAPE.sub(lambda code: chr(int(code[1], 16)), text)))
