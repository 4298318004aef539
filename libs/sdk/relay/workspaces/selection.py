"""Which workspace a caller is in."""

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
    name: str
    """Empty leaves the choice to the stack, which takes the token's."""
    project: str | None = None
    """The folder after which it is named, unless it was named outright."""


def choose_workspace(named: str | None, remote: bool = False) -> Workspace:
    if name := named or os.environ.get("RELAY_WORKSPACE"):
        if not re.fullmatch(SLUG_PATTERN, name):
            raise InvalidRequest(f"{name!r} cannot name a workspace. Try {slugify(name)!r}.")
        return Workspace(name)
    if remote or is_remote():
        return Workspace("")
    root = project_root(current_folder())
    return Workspace(slugify(root.name), clean(str(root)))


def workspace_name(named: str | None, otherwise: str | None = None) -> str:
    """For a caller that cannot leave the choice to the stack. `otherwise` outranks the folder."""
    asked_for = choose_workspace(named, remote=True).name or TargetStack.of().token_workspace
    return asked_for or otherwise or choose_workspace(None).name or DEFAULT_WORKSPACE


@lru_cache(maxsize=64)
def project_root(folder: Path) -> Path:
    """The root of the main git repository, from a subfolder or a worktree too; else `folder`."""
    ask = ["git", "rev-parse", "--path-format=absolute", "--git-common-dir", "--show-toplevel"]
    try:
        answer = subprocess.run(ask, cwd=folder, capture_output=True, check=True).stdout
        common, top = (Path(os.fsdecode(line)) for line in answer.splitlines())
    except (OSError, subprocess.CalledProcessError, ValueError):
        return folder
    return common.parent if common.name == ".git" else top


def slugify(name: str) -> str:
    folded = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    words = re.sub(r"[^a-z0-9_]+", "-", folded).strip("-_")[:64]
    return words or f"workspace-{sha256(os.fsencode(name)).hexdigest()[:8]}"
