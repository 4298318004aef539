"""Finds the folders in which a project keeps its settings and instructions.

Every vendor's CLI looks in the folders from the top of a git checkout down to its working
directory. Providers, and the lookup of subagents, use this module to look in the same places.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class GitCheckout:
    """The git checkout around a working directory."""

    cwd: Path
    root: Path
    """The top of the git checkout. Outside one, it is `cwd`."""
    main: Path
    """The repository's main checkout. A worktree lacks the untracked settings that are there."""

    @classmethod
    def around(cls, cwd: Path) -> Self:
        """Find the checkout from git's files, as the vendors' CLIs do. Git is not run."""
        cwd = cwd.resolve()
        root = next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)
        return cls(cwd, root, _main_checkout(root))

    @property
    def folders(self) -> list[Path]:
        """The folders from the root down to `cwd`."""
        above = [folder for folder in self.cwd.parents if folder.is_relative_to(self.root)]
        return [*reversed(above), self.cwd]

    @property
    def settings_folders(self) -> list[Path]:
        """The folders that may hold settings: those of the main checkout, then `folders`."""
        return list(dict.fromkeys([*map(self.in_main, self.folders), *self.folders]))

    def in_main(self, folder: Path) -> Path:
        """Return the folder of the main checkout that corresponds to `folder`."""
        return self.main / folder.relative_to(self.root)

    def counterparts(self, folder: Path) -> list[Path]:
        """Return the paths of one of `settings_folders` in this checkout and in the main one."""
        pairs = ([own, self.in_main(own)] for own in self.folders)
        return list(dict.fromkeys(next(pair for pair in pairs if folder in pair)))


def _main_checkout(root: Path) -> Path:
    try:
        git_dir = root / (root / ".git").read_text().removeprefix("gitdir:").strip()
        common = (git_dir / (git_dir / "commondir").read_text().strip()).resolve()
    except (OSError, ValueError):
        return root  # `root` is not a linked worktree, so it is the main checkout.
    return common.parent if common.name == ".git" else root
