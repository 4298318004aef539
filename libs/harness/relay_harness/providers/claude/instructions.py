"""Loads the instruction files, such as `CLAUDE.md` and `AGENTS.md`, in Claude's place.

Claude loads them only together with its settings, which Relay turns off. The files of the working
directory and the folders above it go in the system prompt. The files of a subfolder follow when
Claude first touches a file there: for that, Claude runs this script as a hook. To start quickly,
the script imports nothing of Relay's.

The files are `CLAUDE.md` and `rules/` in `~/.claude`, and each folder's `CLAUDE.md`,
`.claude/CLAUDE.md`, `.claude/rules/` and `CLAUDE.local.md`. `AGENTS.md` stands in for a folder's
missing `CLAUDE.md`.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from pathspec import GitIgnoreSpec

MAX_IMPORT_DEPTH = 5
MAX_FILE_BYTES = 4 * 1024 * 1024
"""Claude skips a larger file too."""
HEADING = (
    "Follow these instructions of the user and the project. A later file outranks an earlier one. "
    "A file whose frontmatter lists `paths` applies only to those paths."
)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")


@dataclass(frozen=True)
class InstructionLoader:
    """Finds and reads instruction files. Its fields are plain, so the hook gets them as JSON."""

    cwd: str
    root: str
    home: str
    user_folder: str
    excluded: list[str]
    """Gitignore patterns for the files that the user's `claudeMdExcludes` leaves out."""
    unreadable: list[str]
    """Gitignore patterns for the files that no import and no link may bring in."""
    allows_external: bool
    """The user has let this project's files import others from outside it."""

    def at_start(self) -> dict[Path, str]:
        """Return the user's files, and those of the working directory and the folders above."""
        user = Path(self.user_folder)
        cwd = Path(self.cwd)
        found: dict[Path, str] = {}
        for file in (user / "CLAUDE.md", *_rules_in(user)):
            self._load(file, Path("/"), found)
        self._load_folders([*reversed(cwd.parents), cwd], found)
        return found

    def on_touching(self, file: Path) -> dict[Path, str]:
        """Return the files of the folders between the working directory and `file`."""
        cwd = Path(self.cwd)
        folders = [folder for folder in (cwd / file).resolve().parents if cwd in folder.parents]
        found: dict[Path, str] = {}
        self._load_folders(reversed(folders), found)
        return found

    def _load_folders(self, folders: Iterable[Path], found: dict[Path, str]) -> None:
        for folder in folders:
            project = Path(self.root) if folder.is_relative_to(self.root) else folder
            for file in self._files_in(folder):
                self._load(file, Path("/") if self.allows_external else project, found)

    def _files_in(self, folder: Path) -> Iterator[Path]:
        main = [folder / "CLAUDE.md", folder / ".claude/CLAUDE.md"]
        if not any(map(os.path.isfile, main)):
            main = [folder / "AGENTS.md", folder / ".claude/AGENTS.md"]
        for file in (*main, *_rules_in(folder / ".claude"), folder / "CLAUDE.local.md"):
            if os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises without permission)
                yield file

    def _load(self, file: Path, within: Path, found: dict[Path, str], depth: int = 0) -> None:
        """Add `file` to `found`, and then the files that it imports with `@path`."""
        if not os.path.isfile(file):  # noqa: PTH113
            return
        real = file.resolve()
        is_indirect = depth > 0 or real != file
        if real in found or not real.is_relative_to(within) or _matches(self.excluded, file, real):
            return
        if is_indirect and _matches(self.unreadable, file, real):
            return
        text = _read_instructions(real)
        if not text:
            return
        found[real] = text
        if depth >= MAX_IMPORT_DEPTH:
            return
        for name in _IMPORT.findall(_CODE.sub("", text)):
            path = name.replace("\\ ", " ")
            imported = Path(self.home, path[2:]) if path.startswith("~/") else real.parent / path
            self._load(Path(os.path.normpath(imported)), within, found, depth + 1)


def format_instructions(files: dict[Path, str]) -> str:
    """Return the files as one text for the model, or an empty text if there are none."""
    parts = [f"Contents of {path}:\n\n{text}" for path, text in files.items()]
    return "\n\n".join([HEADING, *parts]) if parts else ""


def hook_output(event: str, text: str) -> str:
    """Return what a hook prints to add `text` to the model's context."""
    return json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})


def _rules_in(claude_folder: Path) -> list[Path]:
    rules = claude_folder / "rules"
    names = glob("**/*.md", root_dir=rules, recursive=True)  # noqa: PTH207 (it follows links)
    return [rules / name for name in sorted(names)]


def _matches(patterns: list[str], *paths: Path) -> bool:
    return any(map(GitIgnoreSpec.from_lines(patterns).match_file, paths))


def _read_instructions(file: Path) -> str | None:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            return None
        text = file.read_text("utf-8-sig", errors="replace").strip()
    except OSError:
        return None
    return None if "\0" in text else text


def _is_first_time(state: Path, *key: object) -> bool:
    """Return whether `key` is new, and remember it.

    Hooks run at the same time in separate processes, so each key is kept as a file in `state`.
    """
    try:
        (state / hashlib.sha256(repr(key).encode()).hexdigest()).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _run_as_hook(state: Path) -> None:
    loader = InstructionLoader(**json.loads((state / "instructions.json").read_bytes()))
    event = json.load(sys.stdin.buffer)
    touched = event["tool_input"].get("file_path") or event["tool_input"].get("notebook_path", "")
    reader = (event.get("session_id"), event.get("agent_id"))
    unseen = {
        path: text
        for path, text in loader.on_touching(Path(touched)).items()
        if _is_first_time(state, reader, path)
    }
    if unseen:
        sys.stdout.write(hook_output("PostToolUse", format_instructions(unseen)))


if __name__ == "__main__":
    _run_as_hook(Path(sys.argv[1]))
