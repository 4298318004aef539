"""The folders in which a project keeps its settings and instructions, as seen from a `cwd`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class GitCheckout:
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
        """From the root down to `cwd`."""
        above = [folder for folder in self.cwd.parents if folder.is_relative_to(self.root)]
        return [*reversed(above), self.cwd]

    @property
    def settings_folders(self) -> list[Path]:
        """`folders`, after their counterparts in the main checkout."""
        return list(dict.fromkeys([*map(self.in_main, self.folders), *self.folders]))

    def in_main(self, folder: Path) -> Path:
        return self.main / folder.relative_to(self.root)

    def counterparts(self, folder: Path) -> list[Path]:
        """One of `settings_folders`, in this checkout and in the main one."""
        pairs = ([own, self.in_main(own)] for own in self.folders)
        return list(dict.fromkeys(next(pair for pair in pairs if folder in pair)))


def _main_checkout(root: Path) -> Path:
    try:
        git_dir = root / (root / ".git").read_text().removeprefix("gitdir:").strip()
        common = (git_dir / (git_dir / "commondir").read_text().strip()).resolve()
    except (OSError, ValueError):
        return root  # `root` is not a linked worktree, so it is the main checkout.
    return common.parent if common.name == ".git" else root
