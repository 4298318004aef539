"""Deletes a spawner's working folders, without losing any work in a git repository.

The spawner uses this for the folders that it no longer needs, and the CLI before it deletes a local
stack. These calls block.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from relay_host.git.repository import Repository
from relay_host.git.worktree import MAKING_SUFFIX, WorktreeBranch
from relay_proto.runs.failures import StepFailureError

COMMIT_MESSAGE = "Save the uncommitted work of a deleted worktree"
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_ANONYMOUS = ("-c", "user.name=Relay", "-c", "user.email=relay@localhost")


def save_work(work_dir: Path, kept_dir: Path, env: Mapping[str, str]) -> Iterator[str]:
    """Make a stopped spawner's folders safe to delete, and yield a sentence for each thing saved.

    A worktree's changes are committed on its branch, and git removes it. A folder whose work
    cannot be saved that way is moved to `kept_dir`.
    """
    for folder in sorted(filter(Path.is_dir, work_dir.glob("worktrees/*/*/*"))):
        try:
            if branch := _remove_worktree(folder, env):
                yield f"The uncommitted work of a worktree is committed on the branch {branch}."
        except StepFailureError:
            moved = _move(folder, kept_dir, env)
            yield f"A worktree has work that cannot be committed. It is kept in {moved}."
    for folder in sorted(work_dir.glob("folders/*")):
        if has_unsaved_work(folder, env):
            moved = _move(folder, kept_dir, env)
            yield f"A working folder has work that is not pushed. It is kept in {moved}."


def has_unsaved_work(folder: Path, env: Mapping[str, str]) -> bool:
    """Return whether a repository in the folder has changes or commits that no remote has."""
    return any(_has_unsaved_work(checkout, env) for checkout in _checkouts_in(folder))


def delete_folder(folder: Path) -> None:
    """Delete a folder and all that it holds, even if parts of it are read-only."""
    _make_writable(folder)
    shutil.rmtree(folder)


def _remove_worktree(folder: Path, env: Mapping[str, str]) -> str | None:
    """Commit a worktree's changes and remove it. Return the branch, if anything was saved.

    Raise `StepFailureError` if work would be lost.
    """
    is_half_made = folder.with_name(folder.name + MAKING_SUFFIX).exists()
    if not (folder / ".git").exists():
        if is_half_made or not any(folder.iterdir()):
            return None
        raise StepFailureError("It is no longer a worktree.")
    repository = Repository.around(folder, env)
    _make_writable(folder)
    branch = None if is_half_made else _commit_changes(repository)
    repository.git("worktree", "remove", "--force", "--force", str(folder))
    WorktreeBranch(repository, folder).forget()
    return branch


def _commit_changes(repository: Repository) -> str | None:
    """Put all of a worktree's work on a branch. Return the branch, if anything needed saving."""
    inner = (path for path in _checkouts_in(repository.folder) if path != repository.folder)
    if any(_has_unsaved_work(path, repository.env) for path in inner):
        raise StepFailureError("A commit would leave out the work of a repository inside it.")
    branch = None
    if _has_changes(repository):
        identities = ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT")
        author = () if all(repository.succeeds("var", name) for name in identities) else _ANONYMOUS
        repository.git(*_NO_HOOKS, "add", "--all")
        commit = ("commit", "--no-gpg-sign", "--allow-empty", "-m", COMMIT_MESSAGE)
        repository.git(*_NO_HOOKS, *author, *commit)
        branch = repository.current_branch()
    head = repository.head()
    if not repository.has_on_any_ref(head):
        branch = f"relay-{repository.folder.name}-{head[:8]}"
        repository.git(*_NO_HOOKS, "branch", branch)
    return branch


def _checkouts_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        if ".git" in folders or ".git" in files:
            yield Path(parent)
        folders[:] = [name for name in folders if name != ".git"]


def _has_unsaved_work(checkout: Path, env: Mapping[str, str]) -> bool:
    """Check one checkout. It counts as unsaved if git cannot read it, or if it has worktrees."""
    try:
        repository = Repository.around(checkout, env)
        unpushed = repository.git(
            "rev-list", "--max-count=1", "--exclude=refs/tags/*", "--all", "--not", "--remotes"
        )
        has_worktrees = any(repository.own_git_dir.glob("worktrees/*"))
        return bool(unpushed) or has_worktrees or _has_changes(repository)
    except StepFailureError:
        return True


def _has_changes(repository: Repository) -> bool:
    return bool(repository.git(*_NO_HOOKS, "status", "--porcelain", "--untracked-files=normal"))


def _move(folder: Path, kept_dir: Path, env: Mapping[str, str]) -> Path:
    kept_dir.mkdir(exist_ok=True)
    target = Path(tempfile.mkdtemp(prefix=f"{folder.name}.", dir=kept_dir))
    folder.replace(target)
    if (target / ".git").is_file():
        with suppress(StepFailureError):  # Its repository may be gone.
            Repository.around(target, env).git("worktree", "repair")
    return target


def _make_writable(folder: Path) -> None:
    """Open up the read-only folders that a step may have left, since they cannot be emptied."""
    for parent, names, _ in os.walk(folder):
        for child in (Path(parent, name) for name in names):
            if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                child.chmod(0o700)
