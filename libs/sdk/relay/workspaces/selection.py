"""Works out which workspace a caller is in.

A name that the caller gives comes first, and then `RELAY_WORKSPACE`. Otherwise a remote stack
chooses, and on the local stack the workspace is named after the current project's folder.
"""

import os
import re
import subprocess
import unicodedata
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from relay.arguments import current_folder
from relay.stack import TargetStack, is_remote
from relay_proto.errors import InvalidRequest
from relay_proto.jsontext import clean
from relay_proto.model import SLUG_PATTERN
from relay_proto.workspaces.commands import DEFAULT_WORKSPACE


class Workspace(NamedTuple):
    """The workspace that a caller's requests name."""

    name: str
    """An empty name leaves the choice to the stack, which takes the token's workspace."""
    project: str | None = None
    """The folder after which the workspace is named, or None if it was named outright."""


def choose_workspace(named: str | None, remote: bool = False) -> Workspace:
    """Return the workspace for a caller's requests. Refuse a name that is malformed."""
    name = named or os.environ.get("RELAY_WORKSPACE")
    if name:
        if not re.fullmatch(SLUG_PATTERN, name):
            raise InvalidRequest(f"{name!r} cannot name a workspace. Try {slugify(name)!r}.")
        return Workspace(name)
    if remote or is_remote():
        return Workspace("")
    root = project_root(current_folder())
    return Workspace(slugify(root.name), clean(str(root)))


def workspace_name(named: str | None, otherwise: str | None = None) -> str:
    """Return a definite name, for a caller that cannot leave the choice to the stack.

    `otherwise` is used in preference to the name of the project's folder.
    """
    explicit = choose_workspace(named, remote=True).name or TargetStack.of().token_workspace
    return explicit or otherwise or choose_workspace(None).name or DEFAULT_WORKSPACE


@lru_cache(maxsize=64)
def project_root(folder: Path) -> Path:
    """Return the root of the main git repository, even from a worktree, or else `folder`."""
    argv = ["git", "rev-parse", "--path-format=absolute", "--git-common-dir", "--show-toplevel"]
    try:
        output = subprocess.run(argv, cwd=folder, capture_output=True, check=True).stdout
        git_dir, top_level = (Path(os.fsdecode(line)) for line in output.splitlines())
    except (OSError, subprocess.CalledProcessError, ValueError):
        return folder
    return git_dir.parent if git_dir.name == ".git" else top_level


def slugify(name: str) -> str:
    """Turn any name into a valid name for a workspace."""
    folded = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    words = re.sub(r"[^a-z0-9_]+", "-", folded).strip("-_")[:64]
    return words or f"workspace-{sha256(os.fsencode(name)).hexdigest()[:8]}"
